// The page's controls.

const SNAP = 12; // CSS pixels within which a click takes a point that is there already

/** Shows that the model cannot be drawn. The notice stays, since only reloading can mend that. */
function fail(error) {
  fail.notice ??= `The model cannot be shown: ${error.message}. Try a recent Chrome, Edge, Firefox or Safari.`;
  $("status").textContent = fail.notice;
  console.error(error);
}

class Player {
  index = 0;
  notice = "";
  /** Points in the order of their clicks. Each consecutive two form a measured pair. */
  chosen = [];
  pairs = [];
  named = RUN.points.map((point) => ({ ...point, track: trackOf(point) }));
  footage = readJson("footage");

  constructor() {
    this.stage = new Stage($("canvas"), $("picture"), () => this.redraw());
    this.chart = new Chart($("chart"), (index) => this.goTo(index));
    this.listen();
    $("gaps").style.background = gapStripes(RUN.frames.map(({ gap }) => !!gap));
    const [first] = this.named;
    const partner = this.named.find((point) => point !== first && point.group === first.group);
    this.choose(partner ? [first, partner] : []);
    this.followAddress();
  }

  listen() {
    $("play").onclick = () => this.play(!this.clock);
    $("frame").oninput = () => this.goTo($("frame").valueAsNumber);
    $("frame").onpointerdown = () => this.goTo(this.index); // a press on the thumb changes no value, and must pause too
    $("speed").onchange = () => this.play(!!this.clock);
    $("home").onclick = () => this.stage.viewpoint.turnTo(0);
    $("layers").onchange = () => this.tell("");
    for (const id of ["mark", "tools", "meshes"]) $(id)?.addEventListener("change", () => this.redraw());
    $("undo").onclick = () => this.choose(this.chosen.slice(0, -1));
    $("clear").onclick = () => this.choose([]);
    onTap($("picture"), (event) => this.pick(event).catch(fail));
    if (this.footage.length) onTap($("video"), () => this.tell("Points are picked on the model, not on the video."));
    onArrowKeys((step) => this.goTo(clamp(this.index + step, 0, RUN.frames.length - 1)));
    $("canvas").addEventListener("webglcontextlost", () =>
      fail(new Error("the graphics were reset, so reload the page")),
    );
    addEventListener("hashchange", () => this.followAddress());
  }

  /** Applies the URL's fragment, such as #frame=12&orbit=20&layer=depth, and names any part that is not valid. */
  followAddress() {
    const [first, last] = [RUN.frames[0].number, RUN.frames.at(-1).number];
    const within = (low, high) => (text) => text !== "" && Number(text) >= low && Number(text) <= high;
    const rules = new Map([
      ["frame", [within(first, last), `a frame from ${first} to ${last}`]],
      ["orbit", [within(-180, 180), "degrees from -180 to 180"]],
      ["layer", [(text) => LAYERS.includes(text), `one of ${LAYERS.join(", ")}`]],
    ]);
    const [asked, faults] = [{}, []];
    for (const [key, text] of new URLSearchParams(location.hash.slice(1).toLowerCase().replace("=color", "=colour"))) {
      const [isValid, wanted] = rules.get(key) ?? [() => false, "frame, orbit or layer"];
      if (isValid(text)) asked[key] = text;
      else faults.push(`The address's "${key}=${text}" is left out; give ${wanted}.`);
    }
    $("layers").elements.layer.value = asked.layer ?? "colour";
    this.stage.viewpoint.turnTo(Number(asked.orbit ?? 0));
    const isWanted = ({ number, gap }) => (asked.frame ? number >= Number(asked.frame) : !gap);
    this.goTo(Math.max(RUN.frames.findIndex(isWanted), 0));
    this.tell(faults.join(" "));
  }

  /** Shows a notice on the picture, until the next step. */
  tell(notice) {
    this.notice = notice;
    this.redraw();
  }

  goTo(index) {
    this.index = index;
    this.play(false);
  }

  /** Starts or stops playback. It follows the clock, so that a slow machine drops frames and does not fall behind. */
  play(on) {
    this.clock = on && { started: performance.now(), from: RUN.seconds[this.index] - RUN.seconds[0] };
    $("play").textContent = on ? "Pause" : "Play";
    this.tell("");
  }

  tick() {
    const { seconds } = RUN;
    const whole = ((seconds.at(-1) - seconds[0]) * seconds.length) / (seconds.length - 1);
    const now = (this.clock.from + ((performance.now() - this.clock.started) / 1000) * $("speed").value) % whole;
    const index = Math.max(
      seconds.findLastIndex((time) => time - seconds[0] <= now),
      0,
    );
    this.isStale ||= index !== this.index;
    this.index = index;
  }

  async redraw() {
    this.isStale = true;
    if (this.isDrawing) return;
    this.isDrawing = true;
    $("picture").setAttribute("aria-busy", true);
    try {
      while (this.isStale || this.clock) {
        await new Promise(requestAnimationFrame);
        if (this.clock) this.tick();
        if (this.isStale) await this.draw();
      }
    } catch (error) {
      fail(error);
    }
    this.isDrawing = false;
    $("picture").setAttribute("aria-busy", false);
  }

  /** Draws the current frame. Its labels change with the image, never ahead of it. */
  async draw() {
    const [index, layer] = [this.index, $("layers").elements.layer.value];
    const { number, gap } = RUN.frames[index];
    this.isStale = false;
    this.showLegend(layer, await this.stage.draw(index, layer, $("mark").checked));
    this.shown = index;
    $("frame").value = this.index;
    $("number").textContent = `frame ${number}${RUN.isTimed ? `, ${RUN.seconds[index].toFixed(2)} s` : ""}`;
    $("status").textContent =
      fail.notice ?? [gap && `Not fitted, never seen: ${gap}.`, this.notice].filter(Boolean).join(" ");
    if (this.footage.length) $("source").src = this.footage[index];
    $("shafts").replaceChildren(
      ...($("tools")?.checked
        ? RUN.tools[index].flatMap((tool) => shaftOf(tool, this.stage.pose(RUN.frames[index])))
        : []),
    );
    drawFigures($("figures"), index, this.stage.pose(RUN.frames[index]), $("meshes")?.checked);
    this.showPoints(index);
    this.showReading(index);
  }

  showLegend(layer, { span, reference }) {
    const swatch = (words, background) =>
      element("span", {}, element("i", { style: `background: ${background}` }), words);
    const keys = [];
    const scale = (title, [low, high]) => {
      const colors = Array.from({ length: 16 }, (_, k) => rgb(RUN.palette.slice(51 * k, 51 * k + 3)));
      const bar = element("i", { className: "bar", style: `background: linear-gradient(to right, ${colors.join()})` });
      return element("span", {}, `${title} ${+low.toPrecision(3)} `, bar, `${+high.toPrecision(3)}`);
    };
    if ($("meshes")?.checked) keys.push(scale(`${RUN.meshes.title}:`, RUN.meshes.span));
    if (span) {
      const title = layer === "depth" ? `depth, ${RUN.unit}:` : `largest strain since frame ${reference}, %:`;
      keys.push(
        scale(
          title,
          span.map((end) => (layer === "strain" ? 100 * end : end)),
        ),
      );
      keys.push(swatch("filled in, not seen", "var(--hatching)"));
      if (layer === "strain")
        keys.push(RUN.hasErrors ? swatch("within its error", rgb(WITHIN_ERROR)) : "its error is not known");
    } else if (layer === "strain") keys.push("There is no strain here: no frame to compare with lies in this shot.");
    else if (layer === "evidence") keys.push(...RUN.evidence.map(({ name, color }) => swatch(name, rgb(color))));
    else if ($("mark").checked) keys.push(swatch(RUN.mark.words, "#9a8482"));
    else keys.push("Tissue that the endoscope does not see is filled in; the evidence layer marks it.");
    $("legend").replaceChildren(...keys);
  }

  async pick(event) {
    const [index, [across, down]] = [this.shown, sharesIn($("canvas"), event)];
    if (index === undefined) return;
    const away = ({ track }) => {
      const shares = !track[index].isLost && this.stage.sharesOf(track[index].place, index);
      const { clientWidth, clientHeight } = $("canvas");
      return shares ? Math.hypot((shares[0] - across) * clientWidth, (shares[1] - down) * clientHeight) : Infinity;
    };
    const known = [...this.named, ...this.chosen];
    let [point] = known.filter((each) => away(each) < SNAP).sort((one, other) => away(one) - away(other));
    if (point && point === this.chosen.at(-1) && this.chosen.length % 2)
      return this.tell("Click another place for the second point.");
    if (!point) {
      if (RUN.frames[index].gap) return this.tell("Pick points in another frame.");
      const tissue = await this.stage.tissueAt(index, across, down);
      if (!tissue) return this.tell("The model has no tissue there.");
      const track = await follow(tissue, index);
      const name = this.freeName();
      point = { name, cell: name, frame: RUN.frames[index].number, pixel: videoPixel(tissue, index), track };
    }
    this.choose([...this.chosen, point]);
  }

  freeName() {
    const taken = new Set([...this.named, ...this.chosen].map(({ name }) => name));
    for (let k = 0; ; k++) {
      const name = k < 26 ? String.fromCharCode(65 + k) : `P${k + 1}`;
      if (!taken.has(name)) return name;
    }
  }

  choose(chosen) {
    this.chosen = chosen;
    this.pairs = Array.from({ length: chosen.length >> 1 }, (_, k) => {
      const ends = chosen.slice(2 * k, 2 * k + 2);
      return { ends, readings: distances(ends[0].track, ends[1].track) };
    });
    $("measured").hidden = $("caveat").hidden = !this.pairs.length;
    $("editing").hidden = !chosen.length;
    if (this.pairs.length) {
      this.chart.show(this.pairs.at(-1).readings);
      $("plotted").textContent = this.pairs
        .at(-1)
        .ends.map(({ name }) => name)
        .join(" to ");
      $("save").href = `data:text/csv;charset=utf-8,${encodeURIComponent(distanceTable(this.pairs))}`;
    }
    this.tell("");
  }

  showPoints(index) {
    const at = ({ track }, pose) => !track[index].isLost && this.stage.sharesOf(track[index].place, index, pose);
    const markers = (pose) =>
      [...new Set([...this.named, ...this.chosen])].flatMap((point) => {
        const className = `${this.chosen.includes(point) ? "chosen" : ""} ${point.track[index].evidence === SEEN_NOW ? "" : "unseen"}`;
        return isInside(at(point, pose) || null) ? [markerAt(at(point, pose), point.name, className)] : [];
      });
    $("marks").replaceChildren(...markers());
    $("video-marks")?.replaceChildren(...markers(poseOf(index)));
    const lines = this.pairs.map(({ ends }) => ends.map((point) => at(point))).filter((ends) => ends.every(Boolean));
    $("lines").setAttribute("d", lines.map(([from, to]) => `M${from}L${to}`).join(""));
  }

  showReading(index) {
    const lines = this.pairs.map((pair) => describePair(pair, index)).reverse();
    if (this.chosen.length % 2) lines.push(`Click a second point, to measure from ${this.chosen.at(-1).name}.`);
    if (!lines.length) lines.push("Click two points on the tissue for their distance over time.");
    if (this.pairs.length) this.chart.placeMark(index);
    $("reading").replaceChildren(...lines.map((line) => element("p", {}, line)));
  }
}

try {
  window.player = new Player();
} catch (error) {
  fail(error);
}
