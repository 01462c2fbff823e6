// Reads what coding.py wrote.

const readJson = (id) => JSON.parse(document.getElementById(id).textContent);
const RUN = readJson("run");

async function inflated(text) {
  const bytes = Uint8Array.fromBase64?.(text) ?? Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new Uint8Array(await new Response(stream).arrayBuffer());
}

async function integers({ length, signed, planes }) {
  const values = new Int32Array(length);
  (await Promise.all(planes.map(inflated))).forEach((plane, k) => {
    for (let i = 0; i < length; i++) values[i] |= plane[i] << (8 * k);
  });
  if (signed) for (let i = 0; i < length; i++) values[i] = (values[i] >>> 1) ^ -(values[i] & 1);
  return values;
}

function summedUp(values) {
  for (let i = 1; i < values.length; i++) values[i] += values[i - 1];
  return values;
}

/** Gives a function from a time and an item to 0 or 1. */
async function bits({ stride, changes }) {
  const bytes = new Uint8Array(await integers(changes));
  for (let i = stride; i < bytes.length; i++) bytes[i] ^= bytes[i - stride];
  return (time, item) => (bytes[time * stride + (item >> 3)] >> (7 - (item & 7))) & 1;
}

/** Values over time. They stay sparse, and only the time that is asked for is worked out. */
class Series {
  static async read(coded) {
    if (!coded) return null;
    const [basis, skips, levels] = await Promise.all([coded.basis, coded.skips, coded.levels].map(integers));
    const { items, counts, unmix, finer } = coded;
    return Object.assign(new Series(), { items, counts, unmix, finer, basis, skips, levels, channels: unmix.length });
  }

  /** The values at one time, item by item, with channels last. The next call overwrites the array. */
  at(time) {
    const { items, channels, counts, basis, skips, levels } = this;
    if (time === this.time) return this.values;
    this.time = time;
    const mixed = (this.mixed ??= new Float32Array(items * channels)).fill(0);
    const values = (this.values ??= new Float32Array(items * channels)).fill(0);
    for (let component = 0, k = 0; component < counts.length; component++) {
      const weight = basis[time * counts.length + component];
      for (let end = k + counts[component], place = -1; k < end; k++)
        mixed[(place += skips[k] + 1)] += weight * levels[k];
    }
    for (let from = 0; from < channels; from++) {
      const plane = mixed.subarray(from * items, (from + 1) * items);
      fromWavelets(plane, items, (this.spare ??= new Float32Array(items)));
      this.finer.forEach(([start, factor], k) => {
        if (factor !== 1) for (let i = start, end = this.finer[k + 1]?.[0] ?? items; i < end; i++) plane[i] /= factor;
      });
      for (let to = 0; to < channels; to++) {
        const weight = this.unmix[from][to];
        for (let i = 0; i < items; i++) values[i * channels + to] += weight * plane[i];
      }
    }
    return values;
  }
}

function fromWavelets(values, count, spare) {
  if (count < 2) return;
  const pairs = count >> 1;
  const sums = count - pairs;
  fromWavelets(values, sums, spare);
  spare.set(values.subarray(0, count));
  for (let i = 0; i < pairs; i++) {
    values[2 * i] = (spare[i] + spare[sums + i]) * Math.SQRT1_2;
    values[2 * i + 1] = (spare[i] - spare[sums + i]) * Math.SQRT1_2;
  }
  if (sums > pairs) values[count - 1] = spare[pairs];
}
