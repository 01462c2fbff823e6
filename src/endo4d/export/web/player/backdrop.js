// The grey that fills the gaps of a side view, as export/marked.py draws it. It lies under the model's canvas.

/** Gives each cell without a weight the mean of the others, of which the nearest count most. */
function fillCells(cells) {
  const known = cells.filter(({ weight }, k) => weight && k % 3 === 0);
  for (const cell of cells.filter(({ weight }) => !weight)) {
    let total = 0;
    for (const other of known) {
      const share = 1 / ((other.x - cell.x) ** 2 + (other.y - cell.y) ** 2) ** 2;
      for (let c = 0; c < 4; c++) cell.values[c] += share * other.values[c];
      total += share;
    }
    cell.values = cell.values.map((value) => value / total);
  }
}

/** Draws the backdrop. `pose` is the viewpoint's, and `colors` has three numbers for each Gaussian. */
function drawBackdrop(canvas, splats, colors, pose, index) {
  const { width, height, fx, fy, cx, cy } = RUN.grid;
  const { backdropSide, backShare, greyness } = RUN.mark;
  const step = (2 * Math.max(width, height)) / backdropSide;
  const [columns, rows] = [width, height].map((side) => Math.ceil(side / step));
  const cells = Array.from({ length: columns * rows }, (_, k) => ({
    x: k % columns,
    y: Math.floor(k / columns),
    weight: 0,
    values: [0, 0, 0, 0],
  }));
  for (const i of splats.order.subarray(0, splats.count)) {
    const [x, y] = [splats.values[i * SPLAT] / width, splats.values[i * SPLAT + 1] / height];
    if (!(x >= 0 && x < 1 && y >= 0 && y < 1)) continue;
    const cell = cells[Math.floor(y * rows) * columns + Math.floor(x * columns)];
    for (let c = 0; c < 3; c++) cell.values[c] += colors[3 * i + c];
    cell.values[3] += splats.values[i * SPLAT + DEPTH];
    cell.weight++;
  }
  for (const cell of cells) cell.values = cell.values.map((value) => value / (cell.weight || 1));
  const reach = Math.max(columns, rows) / 6;
  const isNear = (one, other) => Math.abs(one.x - other.x) <= reach && Math.abs(one.y - other.y) <= reach;
  const isSparse = ({ weight }) => weight < (0.2 * splats.count) / cells.length;
  const isInFront = (cell) =>
    cells.some((other) => backShare * other.values[3] > cell.values[3] && isNear(cell, other) && !isSparse(other));
  const drawn = cells.filter((cell) => !isSparse(cell));
  const isEnclosed = (x, y) =>
    [-1, 1].every(
      (side) =>
        drawn.some((cell) => cell.y === y && side * (cell.x - x) > 0) &&
        drawn.some((cell) => cell.x === x && side * (cell.y - y) > 0),
    );
  for (const cell of cells.filter((each) => isSparse(each) || isInFront(each)))
    Object.assign(cell, { weight: 0, values: [0, 0, 0, 0] });
  fillCells(cells);

  const toEndoscope = poseOf(index).invert().multiply(pose);
  const pixels = cells.flatMap(({ x, y, values: [red, green, blue, depth] }) => {
    const ray = new Vector3((((x + 0.5) * width) / columns - cx) / fx, (((y + 0.5) * height) / rows - cy) / fy, 1);
    const place = ray.multiplyScalar(depth).applyMatrix4(toEndoscope);
    const isHidden =
      place.z > 0 && isInside([((fx * place.x) / place.z + cx) / width, ((fy * place.y) / place.z + cy) / height]);
    return [
      ...[red, green, blue].map((value) => 255 * (value + greyness * ((red + green + blue) / 3 - value))),
      255 * (isHidden || isEnclosed(x, y)),
    ];
  });
  Object.assign(canvas, { width: columns, height: rows });
  canvas.getContext("2d").putImageData(new ImageData(Uint8ClampedArray.from(pixels), columns), 0, 0);
}
