// The viewer's controls, and its talk with the server. viewer/messages.py describes what it sends.

const BUSY_MS = 400; // a picture that takes longer is said to be on its way
const LISTED_GAPS = 4;
const HINTS = {
  point: "Drag a point that has slipped back to its tissue in the video. Drag elsewhere to turn the model.",
  line: "Drag along the line.",
  region: "Drag once round the region.",
  tool: "Click each tool that has no blue mask.",
  tissue: "Click tissue that has a blue mask.",
};
const say = (id, lines) => $(id).replaceChildren(...lines.filter(Boolean).map((line) => element("p", {}, line)));

class Viewer {
  reference = null;
  /** How many pictures have been shown. */
  shown = 0;

  constructor() {
    const key = (sessionStorage.tab ??= crypto.getRandomValues(new Uint32Array(3)).join("-"));
    this.socket = new WebSocket(`${location.origin.replace(/^http/, "ws")}${location.pathname}?${key}`);
    this.clock = new Clock(() => this.changed());
    this.panes = new Panes(this);
    $("show").value = innerWidth > 640 ? "model source" : "model";
    let received = Promise.resolve();
    const inTurn = (work) => (received = received.then(work).catch(reportError));
    this.socket.onopen = () => this.changed();
    this.socket.onmessage = ({ data }) => inTurn(() => this.receive(JSON.parse(data)));
    this.socket.onclose = () =>
      inTurn(() =>
        this.end(
          "The connection to the viewer is lost. Reload this page to go on; your points are kept while it runs.",
        ),
      );
    this.listen();
    setInterval(() => this.showWork(), 100);
  }

  get pointer() {
    return document.body.dataset.kind === "run" ? $("pointer").value : "point";
  }

  listen() {
    for (const id of ["show", "layer", "what", "mark", "masks", "tools", "meshes"])
      $(id).onchange = () => this.changed();
    for (const type of ["undo", "clear", "group", "download"]) $(type).onclick = () => this.command(type);
    $("save").onclick = () => this.handlers.download(["points.csv", this.files["points.csv"]]);
    $("save-clicks").onclick = () => this.handlers.download(["tool-points.csv", this.files["tool-points.csv"]]);
    $("remove").onclick = () =>
      this.command(this.panes.chosen.kind === "click" ? "remove click" : "remove", this.panes.chosen.name);
    $("home").onclick = () => this.panes.viewpoint.turnTo(0);
    $("load").onclick = () => $("file").click();
    $("file").onchange = () => {
      this.load($("file").files[0]);
      $("file").value = ""; // or the same file could not be loaded again
    };
    $("reference").oninput = () => this.refer($("reference").value ? $("reference").valueAsNumber : null);
    $("this-frame").onclick = () => this.refer(($("reference").value = Math.round(this.clock.frame)));
    $("shot-start").onclick = () => this.refer(null);
    $("pointer").onchange = () => this.usePointer();
    this.usePointer();
    addEventListener("keydown", (event) => {
      if (event.target.matches("input[type=number]")) return;
      if (event.key === "Delete" || event.key === "Backspace") $("remove").click();
      if (event.key === "z" && (event.ctrlKey || event.metaKey)) $("undo").click();
    });
  }

  usePointer() {
    $("hint").textContent = HINTS[$("pointer").value];
    if (["tool", "tissue"].includes($("pointer").value)) {
      $("masks").checked = true;
      if ($("show").value === "model") $("show").value = "source";
    }
    this.changed();
  }

  refer(frame) {
    this.reference = frame;
    if (frame === null && document.activeElement !== $("reference")) $("reference").value = this.shotStart;
    this.changed();
  }

  load(file) {
    if (file.size > MAX_UPLOAD_MB * 1e6)
      return ($("refusal").textContent = `${file.name} is past the limit of ${MAX_UPLOAD_MB} MB.`);
    const reader = new FileReader();
    reader.onload = () => this.send({ type: "load", name: file.name, content: reader.result.split(",")[1] ?? "" });
    reader.readAsDataURL(file);
  }

  command(type, name = "") {
    this.send({ type, name });
    this.panes.choose(null);
  }

  /** A refusal stays only until the next thing is tried. */
  send(message) {
    if (message.type !== "shown") $("refusal").textContent = "";
    if (this.socket.readyState === WebSocket.OPEN) this.socket.send(JSON.stringify(message));
  }

  /** A live run opens on the video alone, which cannot be turned. */
  turned() {
    if (document.body.dataset.kind === "live" && $("show").value === "source") $("show").value = "model";
    this.changed();
  }

  hold(frame) {
    if (this.clock.started) this.clock.goToFrame(frame);
  }

  choose(marker) {
    Object.assign($("remove"), { disabled: !marker, textContent: marker ? `Remove ${marker.name}` : "Remove" });
  }

  /** Tells the server all that the picture depends on, if any of it has changed. */
  changed() {
    if (!this.panes || this.socket.readyState !== WebSocket.OPEN) return;
    const panes = $("show").value.split(" ");
    for (const pane of ["model", "source"]) $(pane).hidden = !panes.includes(pane);
    const view = {
      type: "view",
      frame: this.clock.frame,
      layer: $("layer").value,
      panes,
      canvas: [$(panes[0]).clientWidth || 1, $(panes[0]).clientHeight || 1],
      pose: this.panes.viewpoint
        .pose(1)
        .transpose()
        .elements.map((value) => +value.toFixed(5) + 0),
      reference: this.reference,
      what: $("what").value,
      is_marked: $("mark").checked,
      shows_tools: $("tools").checked,
      shows_meshes: $("meshes").checked,
      shows_masks: $("masks").checked,
    };
    if (JSON.stringify(view) === JSON.stringify(this.view)) return;
    const isResized = JSON.stringify({ ...this.view, canvas: view.canvas }) === JSON.stringify(view);
    this.view = view;
    this.waitingSince ??= performance.now();
    if (isResized) this.socket.send(JSON.stringify(view));
    else this.send(view);
    this.showWork();
  }

  /** A picture of another layer is dimmed, so it is never taken for the one that was asked for. */
  showWork() {
    const { picture } = this.panes;
    const isRunning = document.body.dataset.kind === "run" && $("ended").hidden;
    const isStale = isRunning && !!picture?.panes.model && picture.view.layer !== this.view.layer;
    $("model").classList.toggle("stale", isStale);
    $("captions").style.visibility = isStale ? "hidden" : "";
    $("busy").hidden = !(isStale || (isRunning && performance.now() - (this.waitingSince ?? Infinity) > BUSY_MS));
    $("busy").textContent = `Drawing ${$("layer").value}…`;
  }

  async receive(parts) {
    for (const [name, part] of Object.entries(parts)) {
      if (["about", "notes", "reading", "warnings"].includes(name)) say(name, part);
      else if (["caveat", "refusal"].includes(name)) $(name).textContent = part;
      else await this.handlers[name](part);
    }
  }

  handlers = {
    kind: (kind) => {
      if (kind === "live") $("show").value = "source";
      else if (innerWidth > 640) $("show").value = "model source";
      document.body.dataset.kind = kind;
      this.changed();
    },
    run: (run) => {
      const more = run.gaps.length - LISTED_GAPS;
      say("unfitted", [...run.gaps.slice(0, LISTED_GAPS).map(([, , words]) => words), more > 0 && `and ${more} more`]);
      this.clock.use(run);
    },
    offers: ({ source, mending, tools, meshes }) => {
      for (const option of document.querySelectorAll("option.source")) option.disabled = !source;
      for (const option of document.querySelectorAll("option.mending")) {
        option.disabled = !mending;
        option.textContent = option.textContent.split(" (")[0] + (source && !mending ? " (not with given masks)" : "");
      }
      document.body.classList.toggle("sourceless", !source);
      if (!source) $("show").value = "model";
      [$("tools").parentElement.hidden, $("meshes").parentElement.hidden] = [!tools, !meshes];
      this.changed();
    },
    has: ({ rows, clicks, history }) => {
      $("save").disabled = $("group").disabled = !rows;
      [$("clear").disabled, $("undo").disabled, $("mending").hidden] = [!rows && !clicks, !history, !clicks];
    },
    files: (files) => (this.files = files),
    hasNumbers: (has) => ($("download").disabled = !has),
    hasBars: (has) => ($("bars").hidden = !has),
    plot: (svg) => ($("plot").innerHTML = svg),
    shotStart: (frame) => {
      this.shotStart = frame;
      if (this.reference === null) this.refer(null);
    },
    what: (what) => {
      $("what").value = what;
      this.changed();
    },
    download: ([name, text]) => {
      const href = URL.createObjectURL(new Blob([text], { type: "text/csv" }));
      element("a", { href, download: name }).click();
      setTimeout(() => URL.revokeObjectURL(href), 60_000);
    },
    picture: (picture) => this.show(picture),
    ended: (words) => this.end(words),
  };

  async show(picture) {
    await this.panes.show(picture);
    this.shown++;
    this.send({ type: "shown", picture: picture.number });
    this.waitingSince = JSON.stringify(picture.view) === JSON.stringify(this.view) ? null : performance.now();
    const { title, span, palette, colors, is_hatched } = picture.legend ?? {};
    const swatch = (background, className = "") => element("i", { className, style: `background: ${background}` });
    const keys = Object.entries(colors ?? {}).map(([name, color]) => [swatch(rgb(color)), name]);
    if (is_hatched) keys.push([swatch("var(--hatching)"), "hatched: filled in"]);
    const [low, high] = span?.map((end) => +end.toPrecision(3)) ?? [];
    const bar = span && swatch(`linear-gradient(90deg, ${palette.map(rgb)})`, "bar");
    $("captions").replaceChildren(
      element("b", { className: "frame" }, `frame ${picture.frame}`),
      ...(span ? [element("span", {}, title), element("span", { className: "scale" }, `${low} `, bar, `${high}`)] : []),
      ...keys.map((parts) => element("span", {}, ...parts)),
    );
    $("alert").textContent = picture.alert;
    this.showWork();
  }

  /** The last picture and its points stay. */
  end(words) {
    if (!$("ended").hidden) return;
    Object.assign($("ended"), { hidden: false, textContent: words });
    this.clock.play(false);
    $("transport").inert = $("panes").inert = $("load").inert = $("download").inert = true;
    for (const controls of document.querySelectorAll("fieldset")) controls.disabled = true;
  }
}

window.viewer = new Viewer();
