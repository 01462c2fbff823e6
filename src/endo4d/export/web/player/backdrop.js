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

/** Draws the backdrop. `colors` has three numbers for each Gaussian. */
function drawBackdrop(canvas, splats, colors) {
  const { width, height } = RUN.grid;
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
  const isBetween = (cell, along, across) =>
    [-1, 1].every((side) =>
      drawn.some((other) => other[across] === cell[across] && side * (other[along] - cell[along]) >= 0),
    );
  const enclosed = cells.map((cell) => isBetween(cell, "x", "y") || isBetween(cell, "y", "x"));
  for (const cell of cells.filter((each) => isSparse(each) || isInFront(each)))
    Object.assign(cell, { weight: 0, values: [0, 0, 0, 0] });
  fillCells(cells);

  const pixels = cells.flatMap(({ x, y, values: [red, green, blue] }) => {
    let around = 0;
    for (const row of [y - 1, y, y + 1])
      for (const column of [x - 1, x, x + 1])
        around += enclosed[clamp(row, 0, rows - 1) * columns + clamp(column, 0, columns - 1)];
    return [
      ...[red, green, blue].map((value) => 255 * (value + greyness * ((red + green + blue) / 3 - value))),
      255 * ((2 * around) / 9 - 1), // without stair steps
    ];
  });
  Object.assign(canvas, { width: columns, height: rows });
  canvas.getContext("2d").putImageData(new ImageData(Uint8ClampedArray.from(pixels), columns), 0, 0);
}
