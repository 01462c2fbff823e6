// Binds a point to a window's nodes and moves it with them, as model/motion.py does.

const vectorAt = (values, item) => new Vector3().fromArray(values, 3 * item);
const sumOf = (items, value) => items.reduce((sum, item) => sum + value(item), 0);

/** The `count` points nearest to `place`, as { item, distance }. They lie `stride` apart, from `start` on. */
function nearest(points, place, count, start = 0, stride = 3) {
  const found = [];
  for (let at = start; at < points.length; at += stride) {
    const square = (points[at] - place.x) ** 2 + (points[at + 1] - place.y) ** 2 + (points[at + 2] - place.z) ** 2;
    if (found.length === count && square >= found.at(-1).square) continue;
    found.splice(found.findLastIndex((each) => each.square <= square) + 1, 0, {
      item: Math.floor(at / stride),
      square,
    });
    found.length = Math.min(found.length, count);
  }
  return found.map(({ item, square }) => ({ item, distance: Math.sqrt(square) }));
}

/** The weighted sum of some of the vectors in `values`. `weights` lists [item, weight]. */
function blend(weights, values) {
  return weights.reduce((sum, [item, weight]) => sum.addScaledVector(vectorAt(values, item), weight), new Vector3());
}

/** A copy of `coded` in which the series of these names are decoded. */
async function withSeries(coded, ...names) {
  const series = coded ? await Promise.all(names.map((name) => Series.read(coded[name]))) : [];
  return coded && { ...coded, ...Object.fromEntries(names.map((name, k) => [name, series[k]])) };
}

class Carrier {
  static async of(model) {
    const { nodes, deviations } = model.coded;
    return (model.carrier ??= Object.assign(new Carrier(), {
      model,
      origin: new Vector3(...nodes.origin),
      table: await withSeries(nodes.table, "courses"),
      deviations: await withSeries(deviations, "octaves"),
      gauges: deviations && summedUp(await integers(deviations.gauges)),
    }));
  }

  /** Binds the tissue at `place` in `slot`. Returns functions that give its position and two variances in any slot. */
  tie(place, slot) {
    const { weights, gap } = this.bind(place, slot);
    const moved = (now) => blend(weights, this.model.motion.at(now));
    const rest = place.clone().sub(moved(slot));
    return { path: (now) => moved(now).add(rest), variances: this.variancesOf(weights, gap) };
  }

  /** The nodes beside a place in a slot, with their weights, and the distance from the nearest. */
  bind(place, slot) {
    const { first, spacing, courses, asked, taps, parted, levelling, lever: longest, doubtful_px } = this.table;
    const own = place.clone().sub(this.origin);
    const nodes = this.model.motion.at(slot).map((offset, k) => offset + this.model.nodes[k]);
    const near = nearest(nodes, own, asked, 3 * first);
    const gap = near[0].distance;
    for (const node of near) {
      const doubt = this.deviations ? this.pixelsOf(node.item, slot)[0] / doubtful_px : 0;
      node.place = vectorAt(nodes, node.item);
      node.share = Math.exp(-(node.distance ** 2 - gap ** 2) / (spacing + gap) ** 2) / (1 + doubt ** 2);
    }
    const lead = near.reduce((best, node) => (node.share > best.share ? node : best));
    const courseOf = ({ item }) =>
      courses.at(0).subarray((item - first) * courses.channels, (item - first + 1) * courses.channels);
    for (const node of near) {
      const apart = Math.hypot(...courseOf(node).map((value, k) => value - courseOf(lead)[k]));
      node.share *= Math.exp(-((apart / (parted * (node.place.distanceTo(lead.place) + spacing / 2))) ** 4));
    }
    near.sort((one, other) => other.share - one.share).splice(taps);
    const total = sumOf(near, ({ share }) => share);
    const centre = new Vector3();
    for (const node of near) centre.addScaledVector(node.place, (node.share /= total));
    const moments = new Matrix4().makeScale(levelling, levelling, levelling);
    for (const node of near) {
      const arm = (node.arm = node.place.clone().sub(centre).divideScalar(spacing)).toArray();
      arm.forEach((one, row) =>
        arm.forEach((other, column) => (moments.elements[4 * column + row] += node.share * one * other)),
      );
    }
    const lever = own.sub(centre).divideScalar(spacing).clampLength(0, longest).applyMatrix4(moments.invert());
    return { weights: near.map(({ item, share, arm }) => [item, share * (1 + arm.dot(lever))]), gap };
  }

  /** A node's deviations across and along the endoscope's ray, in pixels. */
  pixelsOf(node, slot) {
    const gauge = this.gauges[node - this.table.first];
    return [0, 1].map((way) => 2 ** this.deviations.octaves.at(slot)[2 * gauge + way]);
  }

  /** A function from a slot to the variances of a point that lies `gap` from its nodes; null if they are not known. */
  variancesOf(weights, gap) {
    if (!this.deviations) return () => null;
    const { pixel } = this.deviations;
    const beyond = RUN.rules.beyondShare * Math.max(gap - RUN.rules.beyondPixels * pixel, 0);
    const total = sumOf(weights, ([, weight]) => Math.abs(weight));
    const blended = (slot, way) =>
      sumOf(weights, ([node, weight]) => Math.abs(weight) * this.pixelsOf(node, slot)[way]);
    return (slot) => [0, 1].map((way) => ((pixel * blended(slot, way)) / total) ** 2 + beyond ** 2);
  }
}
