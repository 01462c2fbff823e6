// The viewer's picture: the server's images with their markers, and the gestures that are made on them.

const GRAB = { mouse: 10, touch: 20, pen: 14 }; // CSS pixels within which a press takes a marker

class Panes {
  /** The one on the screen. A gesture names it, since the tissue may have moved by the time that it arrives. */
  picture = null;
  chosen = null;

  /** `host` has `send`, `changed`, `turned`, `hold`, `choose` and `pointer`. */
  constructor(host) {
    this.host = host;
    const box = $("panes");
    box.addEventListener("pointerdown", (event) => this.press(event), { capture: true });
    box.addEventListener("pointermove", (event) => this.slide(event));
    onTap(box, (event) => this.tap(event));
    for (const ending of ["pointerup", "pointercancel"]) box.addEventListener(ending, (event) => this.release(event));
    this.viewpoint = new Viewpoint(box, 50, () => host.turned());
    for (const pane of ["model", "source"]) new ResizeObserver(() => host.changed()).observe($(pane));
  }

  async show(picture) {
    const decode = ({ image }) => createImageBitmap(new Blob([Uint8Array.from(atob(image), (c) => c.charCodeAt(0))]));
    const images = await Promise.all(Object.values(picture.panes).map(decode));
    Object.entries(picture.panes).forEach(([name, { label }], k) => {
      const canvas = Object.assign($(name).querySelector("canvas"), {
        width: images[k].width,
        height: images[k].height,
      });
      canvas.getContext("2d").drawImage(images[k], 0, 0);
      images[k].close();
      $(name).querySelector(".label").textContent = label;
    });
    this.picture = picture;
    this.showMarkers();
  }

  showMarkers() {
    for (const [pane, { markers }] of Object.entries(this.picture.panes)) {
      const drawn = markers.flatMap(({ name, place, color, is_seen, is_named, kind }) => {
        const isChosen = name === this.chosen?.name && kind === this.chosen.kind;
        if (isChosen && this.gesture?.isDrag && this.gesture.pane === pane) place = this.gesture.places.at(-1);
        const classes = [kind, is_seen || "unseen", is_named || "small", !isChosen || "chosen"];
        const marker = markerAt(place, is_named ? name : "", classes.filter((each) => each !== true).join(" "));
        marker.style.setProperty("--fill", rgb(color));
        marker.dataset.name = name;
        return isInside(place) ? [marker] : [];
      });
      $(pane)
        .querySelector(".layer")
        .replaceChildren(...drawn);
    }
  }

  press(event) {
    const pane = Object.keys(this.picture?.panes ?? {}).find((name) => isInside(sharesIn($(name), event)));
    if (!event.isPrimary) this.cancel();
    if (!pane || !event.isPrimary || event.button) return (this.gesture = null);
    const [place, { clientWidth, clientHeight }] = [sharesIn($(pane), event), $(pane)];
    const away = ({ place: [x, y] }) => Math.hypot((x - place[0]) * clientWidth, (y - place[1]) * clientHeight);
    const isDrawing = ["line", "region"].includes(this.host.pointer);
    const [marker] = this.picture.panes[pane].markers
      .filter((each) => !isDrawing && each.kind === (this.host.pointer === "point" ? "point" : "click"))
      .filter((each) => away(each) < (GRAB[event.pointerType] ?? GRAB.mouse))
      .sort((one, other) => away(one) - away(other));
    const offset = marker ? marker.place.map((share, k) => share - place[k]) : [0, 0];
    this.gesture = { picture: this.picture.number, pane, places: [place], marker, offset, isDrawing, start: event };
    if (!isDrawing && marker?.kind !== "point") return;
    this.viewpoint.controls.enabled = false;
    $("panes").setPointerCapture(event.pointerId);
    this.host.hold(this.picture.frame);
  }

  slide(event) {
    const { gesture } = this;
    if (!gesture || this.viewpoint.controls.enabled || !event.isPrimary) return;
    const { clientX, clientY } = gesture.start;
    gesture.hasSlid ||= Math.hypot(event.clientX - clientX, event.clientY - clientY) >= CLICK_SLOP;
    gesture.places.push(sharesIn($(gesture.pane), event).map((share, k) => share + gesture.offset[k]));
    if (gesture.isDrawing)
      return $(gesture.pane).querySelector("polyline").setAttribute("points", gesture.places.join(" "));
    gesture.isDrag = gesture.hasSlid;
    this.choose(gesture.marker);
  }

  tap() {
    const { gesture } = this;
    if (!gesture || gesture.isDrawing) return;
    this.choose(gesture.marker ?? null);
    if (!gesture.marker) this.send(this.host.pointer, gesture.places.slice(0, 1));
  }

  release({ type }) {
    const { gesture } = this;
    if (gesture?.hasSlid && type === "pointerup") {
      if (gesture.isDrawing) this.send(this.host.pointer, gesture.places.slice(-10000));
      else this.send("move", gesture.places.slice(-1), gesture.marker.name);
    }
    this.cancel();
  }

  cancel() {
    this.gesture = null;
    this.viewpoint.controls.enabled = true;
    for (const line of document.querySelectorAll("polyline")) line.removeAttribute("points");
  }

  send(type, places, name = "") {
    this.host.send({ type, picture: this.gesture.picture, pane: this.gesture.pane, places, name });
  }

  choose(marker) {
    this.chosen = marker;
    this.host.choose(marker);
    if (this.picture) this.showMarkers();
  }
}
