// Where a window takes any canonical point: model/lattice.py, model/breaks.py and runs/anchoring.py, for one point.

const WITHOUT_LATTICE = 4; // nodes that a point is blended from, where each Gaussian is its own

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
    const { nodes, corrections, deviations } = model.coded;
    return (model.carrier ??= Object.assign(new Carrier(), {
      model,
      origin: new Vector3(...nodes.origin),
      lattice: nodes.lattice && { ...nodes.lattice, nodeAt: await Carrier.nodesByCell(nodes.lattice.cells) },
      breaks: await withSeries(nodes.breaks, "markers", "courses", "shares"),
      corrections: await withSeries(corrections, "places", "values"),
      deviations: await withSeries(deviations, "places", "octaves"),
    }));
  }

  static async nodesByCell(coded) {
    const cells = summedUp(await integers(coded));
    const count = cells.length / 3;
    return new Map(
      Array.from({ length: count }, (_, node) => [[0, 1, 2].map((axis) => cells[axis * count + node]).join(), node]),
    );
  }

  /** The nodes that move a canonical point, with their weights. */
  bind(point) {
    const own = point.clone().sub(this.origin);
    const ofBreaks = this.breaks ? this.bindToBreaks(own) : [];
    const left = 1 - sumOf(ofBreaks, ([, weight]) => weight);
    const ofField = this.lattice
      ? this.bindToLattice(point, own)
      : this.breaks?.first === 0
        ? []
        : this.bindToNearest(own);
    return [...ofField.map(([node, weight]) => [node, left * weight]), ...ofBreaks];
  }

  bindToLattice(point, own) {
    const { toCells, origin, nodeAt } = this.lattice;
    const offset = point.toArray().map((value, k) => value - origin[k]);
    const scaled = [0, 1, 2].map((axis) => sumOf([0, 1, 2], (k) => offset[k] * toCells[k][axis]));
    const cell = scaled.map(Math.floor);
    const parts = scaled
      .map((value, axis) => ({ axis, part: value - cell[axis] }))
      .sort((one, other) => other.part - one.part);
    let before = 1;
    const corners = [...parts, { axis: 0, part: 0 }].map(({ axis, part }) => {
      const corner = [nodeAt.get(cell.join()), before - part];
      [before, cell[axis]] = [part, cell[axis] + 1];
      return corner;
    });
    const standIns = corners.some(([node]) => node === undefined) && this.bindToNearest(own);
    return corners.flatMap(([node, weight]) =>
      node === undefined ? standIns.map(([other, share]) => [other, share * weight]) : [[node, weight]],
    );
  }

  bindToNearest(own) {
    const near = nearest(
      this.model.nodes.subarray(0, this.breaks ? 3 * this.breaks.first : Infinity),
      own,
      WITHOUT_LATTICE,
    );
    const closeness = ({ distance }) => 1 / (distance ** 2 + 1e-20);
    return near.map((each) => [each.item, closeness(each) / sumOf(near, closeness)]);
  }

  bindToBreaks(own) {
    const { first, spacing, markers, courses, shares, asked, taps, parted, levelling, reach } = this.breaks;
    const all = nearest(this.model.nodes, own, asked, 3 * first);
    const gap = all[0].distance;
    if (gap > reach * spacing || nearest(markers.at(0), own, 1)[0]?.distance < gap) return [];
    const courseOf = ({ item }) =>
      courses.at(0).subarray((item - first) * courses.channels, (item - first + 1) * courses.channels);
    for (const node of all) {
      node.place = vectorAt(this.model.nodes, node.item);
      const apart = Math.hypot(...courseOf(node).map((value, k) => value - courseOf(all[0])[k]));
      const parting = apart / (parted * (node.place.distanceTo(all[0].place) + spacing / 2));
      node.share = Math.exp(-(node.distance ** 2 - gap ** 2) / (spacing + gap) ** 2 - parting ** 4);
    }
    const near = all.sort((one, other) => other.share - one.share).slice(0, taps);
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
    const lever = own.clone().sub(centre).divideScalar(spacing).clampLength(0, 1.5).applyMatrix4(moments.invert());
    const whole =
      sumOf(near, ({ item, share }) => share * shares.at(0)[item - first]) *
      clamp(3 - (3 * gap) / (reach * spacing), 0, 1);
    return near.map(({ item, share, arm }) => [item, share * (1 + arm.dot(lever)) * whole]);
  }

  /** A function from a slot to where the nodes and the tracks' corrections take a canonical point. */
  pathOf(point, corrected = true) {
    const nodes = this.bind(point);
    const { places, values, sigma, neighbours } = (corrected && this.corrections) || {};
    const near = places ? nearest(places.at(0), point, neighbours) : [];
    const closeness = ({ distance }) => Math.exp(-0.5 * (distance / sigma) ** 2);
    const tracks = near.map((each) => [each.item, closeness(each) / (sumOf(near, closeness) + 1e-4)]);
    return (slot) =>
      blend(nodes, this.model.motion.at(slot))
        .add(blend(tracks, values?.at(slot)))
        .add(point);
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
