// Tools, drawn over the picture as plain cylinders.

const SHAFT_BANDS = [
  [1, "#5c6066"],
  [0.7, "#8d9299"],
  [0.3, "#c3c8ce"],
]; // fractions of the radius, and their shades
const SHAFT_LENGTH = 25; // in radii

/** The SVG shapes of a tool, seen from `pose`. */
function shaftOf({ start, axis, radius }, pose) {
  const { fx, fy, cx, cy } = RUN.grid;
  const tip = inCamera(new Vector3(...start), pose);
  const way = new Vector3(...axis).transformDirection(pose.clone().invert());
  if (tip.z < 2 * radius) return [];
  const length = Math.min(SHAFT_LENGTH * radius, way.z < 0 ? (2 * radius - tip.z) / way.z : Infinity);
  const [end, side] = [tip.clone().addScaledVector(way, length), way.clone().cross(tip).setLength(radius)];
  return SHAFT_BANDS.map(([share, fill]) => {
    const beside = (place, sign) => place.clone().addScaledVector(side, sign * share);
    const corners = [
      beside(tip, 1),
      tip.clone().addScaledVector(way, -radius * share),
      beside(tip, -1),
      beside(end, -1),
      beside(end, 1),
    ];
    const band = document.createElementNS("http://www.w3.org/2000/svg", "polygon");
    band.setAttribute(
      "points",
      corners.map(({ x, y, z }) => [(fx * x) / z + cx + 0.5, (fy * y) / z + cy + 0.5]).join(" "),
    );
    band.setAttribute("fill", fill);
    return band;
  });
}
