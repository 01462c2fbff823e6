// Follows a clicked piece of tissue through the frames and windows, as measurement/material.py does.

const [SEEN_NOW, SEEN_ONCE, NEVER_SEEN] = [0, 1, 2];

const poseOf = (index) => new Matrix4().fromArray(RUN.frames[index].parts[0].pose);
const inCamera = (place, pose) => place.clone().applyMatrix4(pose.clone().invert());

/** The length of one of the source's pixels at a place. */
const pixelAt = (place, index) => Math.abs(inCamera(place, poseOf(index)).z) / RUN.lens.fx;

/** A point in one window. Its `at` takes a slot. One that is handed on far from any tissue stays where it is. */
async function anchorIn(window, slot, place, isPicked = false) {
  const model = await modelOf(window);
  const { path, variances } = (await Carrier.of(model)).tie(place, slot);
  const [{ item, distance }] = nearest(model.rowsAt(slot), place, 1, MEAN, COLUMNS);
  const isNear = distance < model.coded.reach;
  const at = (now) => ({
    place: isPicked || isNear ? path(now) : place.clone(),
    seen: isNear && !!model.seen(now, item),
    variances: variances(now),
  });
  return { window, at, coded: model.coded, ever: isNear && !!model.ever(0, item), seams: [0, 0] };
}

/** Hands a point over to the next or previous window. Returns null at the end of its shot. */
async function handedOn(giver, way) {
  const handover = giver.coded.handovers[way > 0 ? "next" : "previous"];
  if (!handover) return null;
  const last = giver.at(giver.coded.frames.indexOf(handover.frame));
  const place = last.place.applyMatrix4(new Matrix4().fromArray(handover.step));
  const wanted = handover.ratios ? await ontoSurface(place, handover) : place;
  const slot = (await modelOf(giver.window + way)).coded.frames.indexOf(handover.frame);
  const taker = await anchorIn(giver.window + way, slot, wanted);
  const [settled, unsettled] = [taker.at, place.clone().sub(wanted)];
  taker.at = (now) => {
    const sample = settled(now);
    sample.place.addScaledVector(
      unsettled,
      Math.max(1 - Math.abs(taker.coded.frames[now] - handover.frame) / RUN.rules.settling, 0),
    );
    return sample;
  };
  const first = settled(slot).variances;
  if (first && last.variances)
    taker.seams = giver.seams.map((sum, k) => sum + RUN.rules.atASeam * (last.variances[k] + first[k]));
  return taker;
}

async function ontoSurface(place, { ratios, lens, pose, holdsOutside }) {
  const toWorld = new Matrix4().fromArray(pose);
  const local = inCamera(place, toWorld);
  const [x, y] = [(lens.fx * local.x) / local.z + lens.cx, (lens.fy * local.y) / local.z + lens.cy];
  const inside = local.z > 0 && x >= -0.5 && y >= -0.5 && x <= lens.width - 0.5 && y <= lens.height - 0.5;
  const image = (await Series.read(ratios)).at(0);
  const ratio = sumOf(bilinear(x, y, lens), ([column, row, weight]) => weight * image[row * lens.width + column]);
  return local.multiplyScalar(inside || holdsOutside ? ratio : 1).applyMatrix4(toWorld);
}

/** For each frame: the point's place, its evidence, whether it lies in another shot, and its two deviations. */
async function follow(place, picked) {
  const { window: home, slot: homeSlot } = RUN.frames[picked].parts[0];
  const start = await anchorIn(home, homeSlot, place, true);
  const samples = [];
  let ever = false;
  for (const way of [1, -1]) {
    for (let index = picked, anchor = start; RUN.frames[index]; index += way) {
      const { window, slot } = RUN.frames[index].parts[0];
      while (anchor && anchor.window !== window) anchor = await handedOn(anchor, way);
      if (!anchor) break;
      samples[index] = { ...anchor.at(slot), seams: anchor.seams };
      ever ||= anchor.ever;
    }
  }
  return RUN.frames.map(({ number }, index) => {
    if (!samples[index]) return { place, evidence: NEVER_SEEN, isLost: true };
    const { variances, seams, seen } = samples[index];
    const [across, along] = variances?.map((now, k) => now + samples[picked].variances[k] + seams[k]) ?? [];
    const since = Math.abs(number - RUN.frames[picked].number);
    const deviations = variances && [Math.sqrt(across * (1 - Math.exp(-since))), Math.sqrt(along)];
    return { place: samples[index].place, evidence: !ever ? NEVER_SEEN : seen ? SEEN_NOW : SEEN_ONCE, deviations };
  });
}

/** The track of a point of the --points file, which the export has followed already, in the form `follow` gives. */
function trackOf({ path, evidence, lost, deviations }) {
  return path.map((place, k) => ({
    place: new Vector3(...place),
    evidence: evidence[k],
    isLost: !!lost[k],
    deviations: deviations?.[k],
  }));
}
