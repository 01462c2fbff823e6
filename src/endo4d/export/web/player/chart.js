// The plot of a distance over time.

const [INK, LINE, BAND, GRID] = ["#c9d1d9", "#56b4e9", "#56b4e933", "#ffffff18"];

class Chart {
  /** `goTo` takes the index of a frame that is clicked. */
  constructor(element, goTo) {
    const axis = {
      stroke: INK,
      grid: { stroke: GRID },
      ticks: { show: false },
      labelSize: 20,
      labelFont: "12px sans-serif",
    };
    const line = { stroke: LINE, width: 2, points: { show: RUN.frames.length === 1 } };
    const edge = { width: 0, points: { show: false } };
    const options = {
      width: 300,
      height: 200,
      legend: { show: false },
      cursor: { y: false, points: { show: false }, drag: { x: false } },
      scales: { x: { time: false }, y: { range: () => this.range ?? [0, 1] } },
      axes: [
        { ...axis, size: 26, label: RUN.isTimed ? "seconds" : "frame" },
        { ...axis, label: `distance, ${RUN.unit}` },
      ],
      series: [{}, { ...line, width: 1, dash: [4, 4] }, line, edge, edge],
      bands: [{ series: [3, 4], fill: BAND }],
      hooks: { draw: [() => this.placeMark()] },
    };
    this.times = RUN.isTimed ? RUN.seconds : RUN.frames.map(({ number }) => number);
    this.mark = Object.assign(document.createElement("div"), { className: "now" });
    this.index = 0;
    this.plot = new vendor.uPlot(options, [this.times, [], [], [], []], element);
    this.plot.over.append(this.mark);
    this.plot.over.addEventListener("click", (event) => goTo(this.plot.posToIdx(event.offsetX)));
    new ResizeObserver(
      () => element.clientWidth && this.plot.setSize({ width: element.clientWidth, height: 200 }),
    ).observe(element);
  }

  /** Solid where both points are seen and followed, dashed elsewhere, and missing where there is no reading. */
  show(readings) {
    const curve = (value) => readings.map((reading) => (reading ? value(reading) : null));
    const known = readings.filter(Boolean);
    const seen = known.filter(({ evidence, isAstray }) => evidence === SEEN_NOW && !isAstray);
    // A lost point's band would flatten the line, so the scale covers only bands of the usual width.
    const errors = (seen.length ? seen : known).map(({ error }) => error ?? 0).sort((one, other) => one - other);
    const values = known.map(({ distance }) => distance);
    const margin = Math.max(1.1 * errors[Math.floor((seen.length ? 0.9 : 0.5) * errors.length)], 0.01 * values[0]);
    this.range = margin ? [Math.max(Math.min(...values) - margin, 0), Math.max(...values) + margin] : null;
    this.plot.setData([
      this.times,
      curve(({ distance }) => distance),
      curve(({ distance, evidence, isAstray }) => (evidence === SEEN_NOW && !isAstray ? distance : null)),
      ...[1, -1].map((sign) =>
        curve(({ distance, error }) => (error === undefined ? null : Math.max(distance + sign * error, 0))),
      ),
    ]);
  }

  placeMark(index = this.index) {
    this.index = index;
    this.mark.style.left = `${this.plot.valToPos(this.times[index], "x")}px`;
  }
}
