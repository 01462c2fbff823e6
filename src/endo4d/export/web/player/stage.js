// The picture: a viewpoint that travels with the endoscope, the layers drawn from it, and what lies under a click.

const SPAN_SLACK = 0.25; // of its width; the depth scale holds still until the tissue has moved this far

class Stage {
  /** `element` takes the mouse and fingers, and `changed` is called when they move the viewpoint. */
  constructor(canvas, element, changed) {
    this.painter = new Painter(canvas);
    this.viewpoint = new Viewpoint(
      element,
      (2 * Math.atan(RUN.grid.height / 2 / RUN.grid.fy) * 180) / Math.PI,
      changed,
    );
  }

  pose(frame, part = frame.parts[0]) {
    return new Matrix4().fromArray(part.pose).multiply(this.viewpoint.pose(frame.pivot));
  }

  /** Projects one window of a frame, less the passed tissue close to the viewpoint, as geometry/cutaway.py does. */
  project(model, frame, part) {
    if (!(this.splats?.capacity >= model.count)) this.splats = new Splats(model.count);
    const [pose, endoscope] = [this.pose(frame, part), new Matrix4().fromArray(part.pose)];
    const [eye, tip] = [pose, endoscope].map((each) => new Vector3().setFromMatrixPosition(each));
    const cutDepth = Math.min(eye.distanceTo(tip), RUN.maxCutaway * frame.pivot);
    return this.splats.project(model.rowsFrom(part.slot, eye), pose, cutDepth, endoscope.invert());
  }

  /** Returns the layer's scale, and for strain its reference frame; a shot without that frame has neither. */
  async draw(index, layer, isMarked) {
    const frame = RUN.frames[index];
    const parts = layer === "colour" ? frame.parts : [{ ...frame.parts[0], share: 1 }];
    const drawn = await Promise.all(parts.map(({ window }) => modelOf(window)));
    const { strain } = drawn[0].coded;
    const strains = layer === "strain" && strain && (await drawn[0].strains(parts[0].slot));
    this.painter.clear();
    $("backdrop").hidden = true;
    if (layer === "strain" && !strain) return {};
    const blended = parts.map((part, k) => {
      const [model, pose] = [drawn[k], this.pose(frame, part)];
      const splats = this.project(model, frame, part);
      const eye = new Vector3().setFromMatrixPosition(pose);
      const features = strains || (layer === "colour" ? model.colors(part.slot, eye) : model.evidence(part.slot));
      if (k === 0) {
        const [axis, endoscope] = [pose, poseOf(index)].map((each) => new Vector3().setFromMatrixColumn(each, 2));
        const isTurned = axis.angleTo(endoscope) > RUN.mark.minTurn;
        $("backdrop").hidden = !(layer === "colour" && isMarked && !frame.gap && isTurned);
        if (!$("backdrop").hidden) drawBackdrop($("backdrop"), splats, features);
      }
      if (layer === "colour" && isMarked) model.greyNeverSeen(features);
      if (layer === "depth") this.addDepths(features, splats);
      const span = strains ? RUN.strainSpan : [0, 1];
      const { coverageFloor } = model.coded;
      return this.painter.blend(k, splats, features, {
        layer,
        span,
        coverageFloor,
        share: part.share,
        hasBackdrop: !$("backdrop").hidden,
        isGap: !!frame.gap,
        hasErrors: RUN.hasErrors,
      });
    });
    this.painter.show(blended);
    return { span: { depth: this.depthSpan, strain: RUN.strainSpan }[layer], reference: strain?.reference };
  }

  /** Writes depths into `features` as fractions of the colour scale, since the GPU's sums have only 16 bits. */
  addDepths(features, splats) {
    const now = splats.depthSpan();
    const holds = this.depthSpan?.every((end, k) => Math.abs(end - now[k]) < SPAN_SLACK * (now[1] - now[0]));
    const [near, far] = (this.depthSpan = holds ? this.depthSpan : now);
    for (const i of splats.order.subarray(0, splats.count)) {
      features[3 * i + 1] = clamp((splats.values[i * SPLAT + DEPTH] - near) / (far - near), -100, 100);
    }
  }

  /** The tissue at fractions of the picture's width and height, or null. */
  async tissueAt(index, across, down) {
    const { width, height, fx, fy, cx, cy } = RUN.grid;
    const frame = RUN.frames[index];
    const [part, pose] = [frame.parts[0], this.pose(frame)];
    const [x, y] = [across * width - 0.5, down * height - 0.5];
    const depth = this.project(await modelOf(part.window), frame, part).depthAt(x, y);
    return depth && new Vector3((x - cx) / fx, (y - cy) / fy, 1).multiplyScalar(depth).applyMatrix4(pose);
  }

  /** Projects a 3D position to fractions of the picture's size, or null behind the viewpoint. */
  sharesOf(place, index, pose = this.pose(RUN.frames[index])) {
    const { width, height, fx, fy, cx, cy } = RUN.grid;
    const { x, y, z } = inCamera(place, pose);
    return z > 0 ? [((fx * x) / z + cx + 0.5) / width, ((fy * y) / z + cy + 0.5) / height] : null;
  }
}
