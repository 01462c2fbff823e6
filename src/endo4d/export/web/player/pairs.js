// The pairs of points that have been measured, in words and as a CSV file.

/** Formats a value and its error, with as many digits as the error justifies. */
function figure(value, error) {
  const digits = clamp(1 - Math.floor(Math.log10(error || value / 100 || 1)), 0, 8);
  return value.toFixed(digits) + (error === undefined ? "" : ` ± ${error.toFixed(digits)}`);
}

function evidenceWords({ evidence, isAstray }) {
  return RUN.evidence[evidence].name + (isAstray ? "; tracking was lost" : "");
}

function describePair({ ends, readings }, index) {
  const [names, reading] = [ends.map(({ name }) => name).join(" to "), readings[index]];
  if (!reading)
    return `${names}: no distance in this frame, which ${RUN.frames[index].gap ? "is not fitted" : "lies in another shot"}`;
  const unit = RUN.unit === "relative" ? "in relative units, not mm" : RUN.unit;
  const error = reading.error === undefined ? ", error not known" : "";
  return `${names}: ${figure(reading.distance, reading.error)} ${unit}${error} (${evidenceWords(reading)})`;
}

/** Projects a 3D position to the stored video's pixel in a frame. Point files hold such pixels. */
function videoPixel(place, index) {
  const { width, height, fx, fy, cx, cy } = RUN.lens;
  const { x, y, z } = inCamera(place, poseOf(index));
  const pixel = [(fx * x) / z + cx, (fy * y) / z + cy];
  if (!RUN.toStored) return pixel;
  const side = RUN.toStored.length;
  const taps = bilinear((pixel[0] / (width - 1)) * (side - 1), (pixel[1] / (height - 1)) * (side - 1), {
    width: side,
    height: side,
  });
  return pixel.map(
    (value, axis) => value + sumOf(taps, ([column, row, weight]) => weight * RUN.toStored[row][column][axis]),
  );
}

function distanceTable(pairs) {
  const picks = ["from", "to"].flatMap((end) => [end, `${end}_frame`, `${end}_x`, `${end}_y`]);
  const rows = pairs.flatMap(({ ends, readings }) =>
    RUN.frames.map(({ number, gap }, index) => {
      const reading = readings[index];
      const figures = [reading?.distance, reading?.error].map((value) => value?.toPrecision(6) ?? "");
      const evidence = reading ? evidenceWords(reading) : gap ? "not fitted" : "another shot";
      const picked = ends.flatMap(({ cell, frame, pixel }) => [cell, frame, ...pixel.map((value) => value.toFixed(2))]);
      return [number, RUN.isTimed ? RUN.seconds[index] : "", ...figures, RUN.unit, evidence, ...picked, RUN.trust];
    }),
  );
  const header = ["frame", "seconds", "distance", "distance_error", "unit", "evidence", ...picks, "trust"];
  return [header, ...rows].join("\n") + "\n";
}
