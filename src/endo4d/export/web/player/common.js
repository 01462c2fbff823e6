// What the exported page and the viewer share: elements, named markers on a picture, and the viewpoint.

const CLICK_SLOP = 8; // CSS pixels that a finger may slide in a tap
const $ = (id) => document.getElementById(id);
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const rgb = (color) => `rgb(${color.join()})`;

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** A marker at fractions of the picture's size. Its name moves from its right to its left, so no edge cuts it off. */
function markerAt([across, down], name, className) {
  const label = element(
    "span",
    { style: `translate: ${-100 * across}% ${down < 0.2 ? "8px" : "calc(-100% - 8px)"}` },
    name,
  );
  return element(
    "div",
    { className: `marker ${className}`, style: `left: ${100 * across}%; top: ${100 * down}%` },
    label,
  );
}

const isInside = (shares) => !!shares?.every((share) => share >= 0 && share <= 1);

/** Where a pointer's event lies, as fractions of an element's width and height. */
function sharesIn(target, { clientX, clientY }) {
  const { left, top, width, height } = target.getBoundingClientRect();
  return [(clientX - left) / width, (clientY - top) / height];
}

/** Calls `tap` for a click or a tap. A drag does not count, nor does the second half of a double click. */
function onTap(target, tap) {
  const isNear = (one, other) =>
    other && Math.hypot(one.clientX - other.clientX, one.clientY - other.clientY) < CLICK_SLOP;
  let pressed, last;
  target.addEventListener("pointerdown", (event) => (pressed = event.isPrimary && !event.button ? event : null));
  target.addEventListener("pointermove", (event) => isNear(event, pressed) || (pressed = null));
  target.addEventListener("pointerup", (event) => {
    const isRepeat = isNear(event, last) && event.timeStamp - last.timeStamp < 500;
    if (pressed && !isRepeat) tap((last = event));
    pressed = null;
  });
}

/** Calls `step` with -1 or 1 for the arrow keys, whichever button or list was used last. */
function onArrowKeys(step) {
  addEventListener("keydown", (event) => {
    const way = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (!way || event.altKey || event.metaKey || event.target.matches("input[type=number]")) return;
    event.preventDefault();
    step(way);
  });
}

/** The background that marks frames below a slider, given whether each is not fitted. */
function gapStripes(areGaps) {
  const share = (index) => `${(100 * index) / areGaps.length}%`;
  const starts = [...areGaps.keys()].filter((index) => areGaps[index] && !areGaps[index - 1]);
  const stripes = starts.map((start) => {
    const stop = [...areGaps, false].indexOf(false, start);
    return `linear-gradient(90deg, #0000 ${share(start)}, var(--warning) 0 max(${share(stop)}, ${share(start)} + 2px), #0000 0)`;
  });
  return stripes.join();
}

/** The viewpoint, in the endoscope's frame with OpenGL's axes, and with the tissue ahead at a distance of 1. */
class Viewpoint {
  /** `target` takes the mouse and fingers, and `changed` is called when they move it. */
  constructor(target, degreesHigh, changed) {
    this.camera = new vendor.PerspectiveCamera(degreesHigh);
    this.controls = Object.assign(new vendor.OrbitControls(this.camera, target), {
      rotateSpeed: 0.3,
      minDistance: 0.05,
      maxDistance: 10,
    });
    this.turnTo(0);
    this.controls.addEventListener("change", changed);
  }

  /** Moves round the tissue by this angle, as `endo4d render --orbit` does. */
  turnTo(degrees) {
    const angle = (degrees * Math.PI) / 180;
    this.camera.position.set(Math.sin(angle), 0, Math.cos(angle) - 1);
    this.controls.target.set(0, 0, -1);
    this.controls.update();
  }

  /** Its pose in the endoscope's own axes, for tissue at this distance. */
  pose(distance) {
    const flip = new vendor.Matrix4().makeScale(1, -1, -1);
    const place = this.camera.position.clone().multiplyScalar(distance);
    const step = new vendor.Matrix4().compose(place, this.camera.quaternion, new vendor.Vector3(1, 1, 1));
    return flip.clone().multiply(step).multiply(flip);
  }
}
