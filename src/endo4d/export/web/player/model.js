// A window's Gaussians at an instant, as model/scene.py has them.

const [OPACITY, COLOR, MEAN, LOG_SCALE, ROTATION, COLUMNS] = [0, 1, 4, 7, 10, 14];
const FORM = [OPACITY, ...Array.from({ length: COLUMNS - LOG_SCALE }, (_, k) => LOG_SCALE + k)];
const KEPT_MODELS = 3;
const { Matrix4, Vector3 } = vendor;

const models = new Map();

/** A window's decoded model. The few that were used last are cached. */
function modelOf(window) {
  const model = models.get(window) ?? Model.read(readJson(`window-${window}`));
  models.delete(window);
  models.set(window, model);
  if (models.size > KEPT_MODELS) models.delete(models.keys().next().value);
  return model;
}

class Model {
  static async read(coded) {
    const model = Object.assign(new Model(), { coded });
    const { origin, places, motion } = coded.nodes;
    const still = [places, coded.beside, coded.colors, coded.forms, coded.harmonics];
    const [nodes, beside, colors, forms, harmonics] = (await Promise.all(still.map(Series.read))).map((series) =>
      series.at(0),
    );
    [model.motion, model.shapes, ...model.curves] = await Promise.all(
      [motion, coded.shapes, ...coded.curves].map(Series.read),
    );
    const count = coded.colors.items;
    const [rest, rows] = [0, 1].map(() => new Float32Array(count * COLUMNS));
    Object.assign(model, { count, nodes, harmonics, rest, rows });
    model.bind(await integers(coded.corners), await integers(coded.weights));
    for (let i = 0; i < count; i++) {
      for (let c = 0; c < FORM.length; c++) rest[i * COLUMNS + FORM[c]] = forms[i * FORM.length + c];
      for (let c = 0; c < 3; c++) {
        rest[i * COLUMNS + COLOR + c] = colors[3 * i + c];
        rest[i * COLUMNS + MEAN + c] = origin[c] + beside[3 * i + c];
      }
    }
    model.addBlend(rest, COLUMNS, [MEAN, MEAN + 1, MEAN + 2], nodes);
    [model.seen, model.ever] = await Promise.all([coded.seen, coded.ever].map(bits));
    model.sideLooks = {};
    for (const [name, look] of Object.entries(coded.sideLooks)) {
      const [gaussians, matte] = [summedUp(await integers(look.gaussians)), (await Series.read(look.matte)).at(0)];
      model.sideLooks[name] = { ...look, gaussians, matte, lit: await bits(look.lit) };
    }
    return model;
  }

  /** Each Gaussian's nodes and their weights, one Gaussian after another, without the weights that are 0. */
  bind(cornerChanges, levels) {
    const {
      count,
      coded: { taps, weightSteps },
    } = this;
    for (let tap = 0; tap < taps; tap++) summedUp(cornerChanges.subarray(tap * count, (tap + 1) * count));
    [this.ends, this.corners, this.weights] = [
      new Int32Array(count),
      new Int32Array(count * taps),
      new Float32Array(count * taps),
    ];
    for (let i = 0, k = 0; i < count; this.ends[i++] = k) {
      for (let tap = taps - 1, left = weightSteps; tap >= 0; tap--) {
        const level = tap ? levels[(tap - 1) * count + i] : left;
        left -= level;
        if (!level) continue;
        this.corners[k] = cornerChanges[tap * count + i];
        this.weights[k++] = level / weightSteps;
      }
    }
  }

  /** Adds the blend of the nodes' values to these columns of each Gaussian's row. */
  addBlend(rows, stride, columns, atNodes) {
    const { count, ends, corners, weights } = this;
    const channels = columns.length;
    for (let i = 0, first = 0; i < count; first = ends[i++]) {
      for (let c = 0; c < channels; c++) {
        let sum = 0;
        for (let k = first; k < ends[i]; k++) sum += weights[k] * atNodes[corners[k] * channels + c];
        rows[i * stride + columns[c]] += sum;
      }
    }
  }

  rowsAt(slot) {
    const { rows, count, coded } = this;
    if (slot === this.slot) return rows;
    this.slot = slot;
    rows.set(this.rest);
    this.addBlend(rows, COLUMNS, [MEAN, MEAN + 1, MEAN + 2], this.motion.at(slot));
    if (this.shapes.counts.length) this.addBlend(rows, COLUMNS, coded.shapeColumns, this.shapes.at(slot));
    this.curves.forEach((curve, k) => {
      const [tints, first, { channels }] = [curve.at(slot), [OPACITY, COLOR][k], curve];
      for (let i = 0; i < count; i++)
        for (let c = 0; c < channels; c++) rows[i * COLUMNS + first + c] += tints[i * channels + c];
    });
    if (coded.light) this.addLight(coded.light, coded.light.states[slot]);
    return rows;
  }

  addLight({ falloff, beam, mostGain }, [px, py, pz, ax, ay, az, exposure]) {
    const { rows, rest } = this;
    for (let at = 0; at < rows.length; at += COLUMNS) {
      const x = rows[at + MEAN] - px,
        y = rows[at + MEAN + 1] - py,
        z = rows[at + MEAN + 2] - pz;
      const fallen = ((falloff + beam) / 2) * Math.log(x * x + y * y + z * z + 1e-30);
      const log = exposure - fallen + beam * Math.log(Math.max(x * ax + y * ay + z * az, 1e-30));
      const gain = Math.exp(clamp(log, -mostGain, mostGain)) - 1;
      for (let c = COLOR; c < MEAN; c++) rows[at + c] += gain * rest[at + c];
    }
  }

  /** Three numbers for each Gaussian: its colour as seen from `eye`. */
  colors(slot, eye) {
    const rows = this.rowsAt(slot);
    const colors = this.blank();
    for (let i = 0; i < this.count; i++) for (let c = 0; c < 3; c++) colors[3 * i + c] = rows[i * COLUMNS + COLOR + c];
    this.applySideLook("highlights", colors, 3, slot, eye);
    if (this.harmonics.length) this.addHarmonics(colors, eye);
    return colors;
  }

  greyNeverSeen(colors) {
    for (let i = 0; i < this.count; i++) {
      if (this.ever(0, i)) continue;
      const grey = (colors[3 * i] + colors[3 * i + 1] + colors[3 * i + 2]) / 3;
      for (let c = 3 * i; c < 3 * i + 3; c++) colors[c] += RUN.mark.greyness * (grey - colors[c]);
    }
  }

  /** How strongly the Gaussians' side-view appearance of this name applies from `eye`, from 0 to 1. */
  sideShare(name, slot, eye) {
    if (!this.sideLooks[name]) return 0;
    const {
      sights,
      degrees: [kept, gone],
    } = this.sideLooks[name];
    const [endoscope, tissue] = sights[slot].map((place) => new Vector3(...place));
    const degrees = (endoscope.sub(tissue).angleTo(eye.clone().sub(tissue)) * 180) / Math.PI;
    return clamp((degrees - kept) / (gone - kept), 0, 1);
  }

  /** Blends a side-view appearance into the first columns of `values`, which has `stride` numbers a Gaussian. */
  applySideLook(name, values, stride, slot, eye) {
    const share = this.sideShare(name, slot, eye);
    if (!share) return;
    const { gaussians, matte, lit } = this.sideLooks[name];
    const columns = matte.length / gaussians.length;
    for (let k = 0; k < gaussians.length; k++) {
      const at = stride * gaussians[k];
      if (lit(slot, k))
        for (let c = 0; c < columns; c++) values[at + c] += share * (matte[columns * k + c] - values[at + c]);
    }
  }

  /** The rows as they are seen from `eye`, without the stray Gaussians ("shreds") behind a lifted organ. */
  rowsFrom(slot, eye) {
    if (!this.sideShare("shreds", slot, eye)) return this.rowsAt(slot);
    (this.sideRows ??= this.rows.slice()).set(this.rowsAt(slot));
    this.applySideLook("shreds", this.sideRows, COLUMNS, slot, eye);
    return this.sideRows;
  }

  addHarmonics(colors, eye) {
    const { rows, harmonics, count } = this;
    const terms = harmonics.length / count / 3;
    const way = new Vector3();
    for (let i = 0; i < count; i++) {
      const { x, y, z } = way
        .fromArray(rows, i * COLUMNS + MEAN)
        .sub(eye)
        .normalize();
      for (let term = 0; term < terms; term++) {
        const forms = RUN.harmonicForms[term];
        let basis = 1;
        for (let k = 0; k < 12; k += 4) basis *= forms[k] * x + forms[k + 1] * y + forms[k + 2] * z + forms[k + 3];
        for (let c = 0; c < 3; c++) colors[3 * i + c] += basis * harmonics[(3 * i + c) * terms + term];
      }
    }
  }

  /** For each Gaussian: whether it is seen in this slot, and whether it ever is. */
  evidence(slot) {
    const values = this.blank();
    for (let i = 0; i < this.count; i++) {
      values[3 * i] = this.seen(slot, i);
      values[3 * i + 1] = this.ever(0, i);
    }
    return values;
  }

  /** For each Gaussian: whether it is seen both now and in the reference frame, its strain, and the strain's error. */
  async strains(slot) {
    const { values, seenAtReference, firstSlot } = this.coded.strain;
    this.strain ??= await Promise.all([values, seenAtReference].map(Series.read));
    const found = this.blank();
    this.addBlend(found, 3, [1, 2], this.strain[0].at(slot - firstSlot));
    this.addBlend(found, 3, [0], this.strain[1].at(0));
    for (let i = 0; i < this.count; i++) found[3 * i] = (this.coded.taps ? found[3 * i] : 1) * this.seen(slot, i);
    return found;
  }

  blank() {
    return (this.features ??= new Float32Array(3 * this.count)).fill(0);
  }
}
