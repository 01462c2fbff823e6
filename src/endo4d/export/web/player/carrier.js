// Where a window takes any canonical point: model/motion.py, for one point.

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

/** `weights` lists [item, weight]. */
function blend(weights, values) {
  return weights.reduce((sum, [item, weight]) => sum.addScaledVector(vectorAt(values, item), weight), new Vector3());
}

/** The same description, with these of its series read. */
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
      deviations: await withSeries(deviations, "places", "octaves"),
    }));
  }

  /** The nodes that move a canonical point, with their weights. */
  bind(point) {
    const { first, spacing, courses, asked, taps, parted, levelling, lever: longest } = this.table;
    const own = point.clone().sub(this.origin);
    const near = nearest(this.model.nodes, own, asked, 3 * first);
    const gap = near[0].distance;
    const courseOf = ({ item }) =>
      courses.at(0).subarray((item - first) * courses.channels, (item - first + 1) * courses.channels);
    for (const node of near) {
      node.place = vectorAt(this.model.nodes, node.item);
      const apart = Math.hypot(...courseOf(node).map((value, k) => value - courseOf(near[0])[k]));
      const parting = apart / (parted * (node.place.distanceTo(near[0].place) + spacing / 2));
      node.share = Math.exp(-(node.distance ** 2 - gap ** 2) / (spacing + gap) ** 2 - parting ** 4);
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
    return near.map(({ item, share, arm }) => [item, share * (1 + arm.dot(lever))]);
  }

  /** A function from a slot to where the nodes take a canonical point. */
  pathOf(point) {
    const nodes = this.bind(point);
    return (slot) => blend(nodes, this.model.motion.at(slot)).add(point);
  }

  /** The same for the variances across and along the endoscope's ray; null if they are not known. */
  variancesOf(point) {
    if (!this.deviations) return () => null;
    const { places, octaves, pixel } = this.deviations;
    const [{ item, distance }] = nearest(places.at(0), point, 1);
    const beyond = RUN.rules.beyondShare * Math.max(distance - RUN.rules.beyondPixels * pixel, 0);
    return (slot) => [0, 1].map((way) => (pixel * 2 ** octaves.at(slot)[2 * item + way]) ** 2 + beyond ** 2);
  }
}
