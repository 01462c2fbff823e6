// The viewer's time, and the controls that move it. It runs by the clock, so a slow picture drops frames.

class Clock {
  frames = [0];
  seconds = [0];
  /** An index into the frames. In playback it has a fraction. */
  place = 0;

  constructor(changed) {
    this.changed = changed;
    $("play").onclick = () => this.play(!this.started);
    $("speed").onchange = () => this.play(!!this.started);
    $("frame").oninput = () => this.goTo($("frame").valueAsNumber);
    // A press on the thumb itself changes no value, and must pause too.
    $("frame").onpointerdown = () => this.play(false);
    $("number").oninput = () => $("number").value && this.goToFrame($("number").valueAsNumber);
    $("number").onfocus = () => this.play(false);
    $("number").onblur = () => this.showControls();
    onArrowKeys((step) => this.goTo(Math.round(this.place) + step));
  }

  /** To a tenth of a frame. */
  get frame() {
    const [before, after] = [Math.floor, Math.ceil].map((round) => this.frames[round(this.place)]);
    return Math.round(10 * (before + (this.place % 1) * (after - before))) / 10;
  }

  use({ frames, seconds, gaps }) {
    const { frame } = this;
    Object.assign(this, { frames, seconds });
    $("frame").max = frames.length - 1;
    $("gaps").style.background = gapStripes(
      frames.map((each) => gaps.some(([start, stop]) => each >= start && each < stop)),
    );
    this.goToFrame(frame);
  }

  goToFrame(frame) {
    const index = this.frames.findIndex((each) => each >= frame - 0.5);
    this.goTo(index < 0 ? this.frames.length : index);
  }

  goTo(index) {
    this.place = clamp(index, 0, this.frames.length - 1);
    this.play(false);
  }

  /** A pause lands on a whole frame. */
  play(on) {
    this.place = Math.round(this.place);
    this.started = on && this.frames.length > 1 && { at: performance.now(), from: this.seconds[this.place] };
    $("play").textContent = this.started ? "Pause" : "Play";
    this.tick(this.started);
  }

  tick(started) {
    if (started !== this.started) return;
    if (started) {
      const { seconds } = this;
      const passed = started.from - seconds[0] + ((performance.now() - started.at) / 1000) * $("speed").value;
      const now = seconds[0] + (passed % (seconds.at(-1) - seconds[0] || 1));
      const index = Math.min(
        seconds.findLastIndex((time) => time <= now),
        seconds.length - 2,
      );
      this.place = index + clamp((now - seconds[index]) / (seconds[index + 1] - seconds[index] || 1), 0, 1);
      requestAnimationFrame(() => this.tick(started));
    }
    this.showControls();
    this.changed();
  }

  showControls() {
    $("frame").value = this.place;
    if (document.activeElement !== $("number")) $("number").value = this.frames[Math.round(this.place)];
  }
}
