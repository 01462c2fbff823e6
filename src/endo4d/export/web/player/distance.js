// The distance between two tracks. Its error is that of measurement/uncertainty.py, to first order.

/** For each frame: the distance, the half-width of its 90% interval, its evidence, and whether tracking was lost. */
function distances(one, other) {
  const { interval, lengths, shares, guessLength, lostPixels, focalStd } = RUN.rules;
  const start = one.findIndex(({ isLost }, index) => !isLost && !other[index].isLost);
  if (start < 0) return one.map(() => null);
  const side =
    (Math.max(RUN.lens.width, RUN.lens.height) *
      (pixelAt(one[start].place, start) + pixelAt(other[start].place, start))) /
    2;
  const likeness = (length) => Math.exp(-0.5 * (one[start].place.distanceTo(other[start].place) / side / length) ** 2);
  const alike = lengths.reduce((sum, length, k) => sum + shares[k] * likeness(length), 0);

  const byRuler = RUN.ruler && [one, other].map(rulerErrors);

  return RUN.frames.map(({ gap, depthError, parts: [{ window }] }, index) => {
    const ends = [one[index], other[index]];
    if (gap || ends.some(({ isLost }) => isLost)) return null;
    const line = ends[0].place.clone().sub(ends[1].place);
    const reading = { distance: line.length(), evidence: Math.max(...ends.map(({ evidence }) => evidence)) };
    if (!ends.every(({ deviations }) => deviations)) return reading;
    const axis = new Vector3().setFromMatrixColumn(poseOf(index), 2);
    const [wider, deeper] = [line.clone().projectOnPlane(axis).length(), line.dot(axis)];
    const byFocal = Math.hypot(wider * (1 + focalStd[0]), deeper * (1 + focalStd[1])) - reading.distance;
    line.normalize();
    const [a, b] = ends.map(({ place, deviations: [across, along] }) => {
      const ray = place.clone().sub(new Vector3().setFromMatrixPosition(poseOf(index)));
      const range = ray.length();
      const slant = ray.normalize().dot(line);
      const shift = line.clone().projectOnPlane(ray).multiplyScalar(across);
      return {
        shift,
        deeper: along * slant,
        range,
        reach: range * slant,
        isAstray: interval * across > lostPixels * pixelAt(place, index),
      };
    });
    const apart = (x, y, correlation) => x * x + y * y - 2 * correlation * x * y;
    const sideways = a.shift.lengthSq() + b.shift.lengthSq() - 2 * alike * a.shift.dot(b.shift);
    let guessed = depthError ** 2 * apart(a.reach, b.reach, likeness(guessLength));
    if (byRuler) {
      const [ours, theirs] = [byRuler[0](index, window, a.range), byRuler[1](index, window, b.range)];
      // Relief that guessed depth misses also lengthens a line across the view, which is a second-order effect.
      const relief =
        (a.range * b.range * sumOf([...ours.keys()], (k) => (ours[k] - theirs[k]) ** 2)) / (2 * reading.distance || 1);
      guessed =
        sumOf([...ours.keys()], (k) => (a.reach * ours[k] - b.reach * theirs[k]) ** 2) +
        3 * Math.min(relief, reading.distance) ** 2;
    }
    const variance = sideways + apart(a.deeper, b.deeper, alike) + guessed;
    const error = interval * Math.sqrt(Math.max(variance, 0) + byFocal ** 2);
    return { ...reading, error, isAstray: a.isAstray || b.isAstray };
  });
}

/** A function that gives what each independent error of runs/ruler.py adds to a track's depth, as a fraction of it. */
function rulerErrors(track) {
  const { frequencies, waves, windows, touches, unseenMotion } = RUN.ruler;
  const middle = track.reduce((sum, { place }) => sum.add(place), new Vector3()).divideScalar(track.length);
  const phases = frequencies.map((frequency) => middle.dot(new Vector3(...frequency)));
  const values = [...phases.map(Math.cos), ...phases.map(Math.sin)];
  const own = windows[0].map((_, k) => values.reduce((sum, value, wave) => sum + value * waves[wave][k], 0));
  return (index, window, range) => {
    const errors = own.map((error, k) => error + windows[window][k]);
    const moved = touches.length && Math.min(...touches.map((k) => track[k].place.distanceTo(track[index].place)));
    const growth = Math.hypot(1, (unseenMotion * moved) / range / Math.hypot(...errors));
    return errors.map((error) => growth * error);
  };
}
