// Gaussians on the screen, as backends/reference/render.py defines them.

// The covariance is held as its Cholesky factor, which both places a splat's triangle and gives its fall-off.
const [CENTRE, ALPHA, DEPTH, FACTOR, REACH, FEATURES, SPLAT] = [0, 2, 3, 4, 7, 8, 12];
const RADIX_BITS = 11;

class Splats {
  constructor(capacity) {
    this.capacity = capacity;
    this.values = new Float32Array(capacity * SPLAT);
    [this.order, this.keys, this.spareOrder, this.spareKeys] = [0, 1, 2, 3].map(() => new Uint32Array(capacity));
  }

  /**
   * `pose` takes the camera to the world. Splats keep their Gaussians' indices, and `order` lists the drawn ones.
   * Within `cutDepth`, only what lies in the endoscope's image is drawn.
   */
  project(rows, pose, cutDepth, endoscopeFromWorld) {
    const { values, order, keys } = this;
    const depthBits = new Uint32Array(values.buffer);
    const { width, height, fx, fy, cx, cy } = RUN.grid;
    const { minAlpha, blur, near } = RUN.renderer;
    const [left, right, top, bottom] = RUN.tangentLimits;
    const [rx, ry, rz, , dx, dy, dz, , ax, ay, az, , ex, ey, ez] = pose.elements;
    const place = new Vector3();
    let count = 0;
    for (let i = 0, at = 0, to = 0; at < rows.length; i++, at += COLUMNS, to += SPLAT) {
      const ox = rows[at + MEAN] - ex,
        oy = rows[at + MEAN + 1] - ey,
        oz = rows[at + MEAN + 2] - ez;
      const depth = ox * ax + oy * ay + oz * az;
      const opacity = 1 / (1 + Math.exp(-rows[at + OPACITY]));
      if (!(depth > near && opacity > minAlpha)) continue;
      if (depth < cutDepth && !isInImage(place.fromArray(rows, at + MEAN).applyMatrix4(endoscopeFromWorld))) continue;
      const u = (ox * rx + oy * ry + oz * rz) / depth,
        v = (ox * dx + oy * dy + oz * dz) / depth;
      // The two rows of the projection's Jacobian, in the world.
      const su = clamp(u, left, right),
        sv = clamp(v, top, bottom),
        ju = fx / depth,
        jv = fy / depth;
      const px = ju * (rx - su * ax),
        py = ju * (ry - su * ay),
        pz = ju * (rz - su * az);
      const qx = jv * (dx - sv * ax),
        qy = jv * (dy - sv * ay),
        qz = jv * (dz - sv * az);
      const w = rows[at + ROTATION],
        x = rows[at + ROTATION + 1],
        y = rows[at + ROTATION + 2],
        z = rows[at + ROTATION + 3];
      const n = 2 / (w * w + x * x + y * y + z * z);
      let xx = blur,
        xy = 0,
        yy = blur;
      for (let axis = 0; axis < 3; axis++) {
        const a = axis === 0 ? 1 - n * (y * y + z * z) : axis === 1 ? n * (x * y - w * z) : n * (x * z + w * y);
        const b = axis === 0 ? n * (x * y + w * z) : axis === 1 ? 1 - n * (x * x + z * z) : n * (y * z - w * x);
        const c = axis === 0 ? n * (x * z - w * y) : axis === 1 ? n * (y * z + w * x) : 1 - n * (x * x + y * y);
        const scale = Math.exp(rows[at + LOG_SCALE + axis]);
        const p = scale * (px * a + py * b + pz * c),
          q = scale * (qx * a + qy * b + qz * c);
        xx += p * p;
        xy += p * q;
        yy += q * q;
      }
      const reach = Math.sqrt(2 * Math.log(opacity / minAlpha)),
        wide = Math.sqrt(xx),
        high = Math.sqrt(yy);
      const column = fx * u + cx,
        row = fy * v + cy;
      const inView =
        Math.abs(column - width / 2) < width / 2 + 1 + reach * wide &&
        Math.abs(row - height / 2) < height / 2 + 1 + reach * high;
      if (!(inView && xx + yy < 1e12)) continue;
      values[to + CENTRE] = column;
      values[to + CENTRE + 1] = row;
      values[to + ALPHA] = opacity;
      values[to + DEPTH] = depth;
      values[to + FACTOR] = wide;
      values[to + FACTOR + 1] = xy / wide;
      values[to + FACTOR + 2] = Math.sqrt(Math.max(yy - (xy * xy) / xx, blur));
      values[to + REACH] = reach;
      keys[count] = depthBits[to + DEPTH]; // positive floats sort as their bits do
      order[count++] = i;
    }
    this.count = count;
    for (let shift = 0; shift < 32; shift += RADIX_BITS) this.sortBy(shift);
    return this;
  }

  sortBy(shift) {
    const { order, keys, spareOrder, spareKeys, count } = this;
    const starts = new Uint32Array((1 << RADIX_BITS) + 1),
      mask = (1 << RADIX_BITS) - 1;
    for (let k = 0; k < count; k++) starts[((keys[k] >>> shift) & mask) + 1]++;
    summedUp(starts);
    for (let k = 0; k < count; k++) {
      const to = starts[(keys[k] >>> shift) & mask]++;
      spareOrder[to] = order[k];
      spareKeys[to] = keys[k];
    }
    Object.assign(this, { order: spareOrder, keys: spareKeys, spareOrder: order, spareKeys: keys });
  }

  /** The depths within which most of what is drawn lies; wide enough that rounding does not look like shape. */
  depthSpan() {
    const [near, far] = [0.01, 0.99].map(
      (share) => this.values[this.order[Math.floor(share * this.count)] * SPLAT + DEPTH],
    );
    return this.count ? [near, Math.max(far, 1.02 * near)] : [0, 1];
  }

  /** The depth at (x, y), or null if nothing is drawn there. */
  depthAt(x, y) {
    let [sum, total] = [0, 0];
    for (const [column, row, weight] of bilinear(x, y, RUN.grid)) {
      const [coverage, depth] = this.blendAt(column, row);
      if (!coverage) continue;
      sum += (weight * depth) / coverage;
      total += weight;
    }
    return total ? sum / total : null;
  }

  /** A pixel's coverage and its sum of depths, in full precision, which the sums on the GPU lack. */
  blendAt(column, row) {
    const { values, order, count } = this;
    const sums = [0, 0];
    for (let k = 0; k < count; k++) {
      const at = order[k] * SPLAT;
      const u = (column - values[at + CENTRE]) / values[at + FACTOR];
      const v = (row - values[at + CENTRE + 1] - u * values[at + FACTOR + 1]) / values[at + FACTOR + 2];
      if (u * u + v * v > values[at + REACH] ** 2) continue;
      const weight =
        (1 - sums[0]) * Math.min(values[at + ALPHA] * Math.exp(-(u * u + v * v) / 2), RUN.renderer.maxAlpha);
      sums[0] += weight;
      sums[1] += weight * values[at + DEPTH];
    }
    return sums;
  }
}

/** Whether a point in a camera's own axes lies in its image. */
function isInImage({ x, y, z }) {
  const { width, height, fx, fy, cx, cy } = RUN.grid;
  const [column, row] = [(fx * x) / z + cx + 0.5, (fy * y) / z + cy + 0.5];
  return z > 0 && column >= 0 && column <= width && row >= 0 && row <= height;
}

/** The column, row and weight of the four pixels round (x, y). Outside the image they are clamped to its edge. */
function bilinear(x, y, { width, height }) {
  const [columns, rows] = [
    [x, width],
    [y, height],
  ].map(([place, size]) => {
    const inside = clamp(place, 0, size - 1);
    return [
      [Math.floor(inside), 1 - (inside % 1)],
      [Math.ceil(inside), inside % 1],
    ];
  });
  return columns.flatMap(([column, across]) => rows.map(([row, down]) => [column, row, across * down]));
}
