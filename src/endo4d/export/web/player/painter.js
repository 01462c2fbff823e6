// Blends splats in WebGL2, and turns the sums into a layer's colours.

const LAYERS = ["colour", "depth", "strain", "evidence"];
const SPLATS_A_ROW = 512;
const WITHIN_ERROR = [110, 110, 110];
const PRECISION = "#version 300 es\nprecision highp float; precision highp int; precision highp sampler2D;\n";

// One triangle round each splat. Instances would be far slower where WebGL runs without a GPU.
const SPLAT_VERTEX = `${PRECISION}
uniform sampler2D splats;
uniform vec2 size;
flat out vec3 centreAndAlpha, factor, features;
const vec2 CORNERS[3] = vec2[](vec2(0, 2), vec2(-1.7321, -1), vec2(1.7321, -1));
void main() {
  int splat = gl_VertexID / 3;
  ivec2 at = ivec2(splat % ${SPLATS_A_ROW} * 3, splat / ${SPLATS_A_ROW});
  vec4 shape = texelFetch(splats, at + ivec2(1, 0), 0);
  centreAndAlpha = texelFetch(splats, at, 0).xyz;
  factor = shape.xyz;
  features = texelFetch(splats, at + ivec2(2, 0), 0).xyz;
  vec2 corner = shape.w * CORNERS[gl_VertexID % 3];
  vec2 pixel = centreAndAlpha.xy + vec2(factor.x * corner.x, dot(factor.yz, corner));
  gl_Position = vec4(2.0 * (pixel + 0.5) / size - 1.0, 0, 1);
}`;

const SPLAT_FRAGMENT = `${PRECISION}
uniform float minAlpha, maxAlpha;
flat in vec3 centreAndAlpha, factor, features;
out vec4 sums;
void main() {
  vec2 offset = gl_FragCoord.xy - 0.5 - centreAndAlpha.xy;
  float u = offset.x / factor.x, v = (offset.y - u * factor.y) / factor.z;
  float alpha = centreAndAlpha.z * exp(-0.5 * (u * u + v * v));
  sums = vec4(features, 1) * min(alpha, maxAlpha) * step(minAlpha, alpha);
}`;

const SCREEN_VERTEX = `${PRECISION}
void main() { gl_Position = vec4(gl_VertexID == 1 ? 3 : -1, gl_VertexID == 2 ? 3 : -1, 0, 1); }`;

// Outside the colour layer, red says whether the tissue is seen, and green is the layer's value.
const LAYER_FRAGMENT = `${PRECISION}
uniform sampler2D sums, otherSums, palette;
uniform vec2 size, span;
uniform vec3 evidenceColors[3], withinError, outline;
uniform float coverageFloor, share;
uniform int layer;
uniform bool isGap, hasErrors, hasBackdrop;
out vec4 color;

// The model's opacity over the backdrop, as export/marked.py rounds its outline.
float roundOutline(ivec2 pixel) {
  float drawn = 0.0, spacing = outline.x * max(size.x, size.y) / 5.0;
  for (int k = 0; k < 25; k++) {
    vec2 tap = clamp(vec2(pixel) + spacing * vec2(k % 5 - 2, k / 5 - 2), vec2(0), size - 1.0);
    drawn += step(1e-3, texelFetch(sums, ivec2(round(tap)), 0).a) / 25.0;
  }
  return clamp((drawn - outline.y) / (outline.z - outline.y), 0.0, 1.0);
}

void main() {
  ivec2 pixel = ivec2(gl_FragCoord.x, size.y - gl_FragCoord.y);
  vec4 sum = texelFetch(sums, pixel, 0);
  vec3 mean = sum.rgb / max(sum.a, 1e-3);
  vec3 shown = texelFetch(palette, ivec2(round(255.0 * clamp((mean.g - span.x) / (span.y - span.x), 0.0, 1.0)), 0), 0).rgb;
  bool hatched = mean.r < 0.5;
  if (layer == ${LAYERS.indexOf("strain")} && hasErrors && abs(mean.g) <= mean.b) shown = withinError;
  if (layer == ${LAYERS.indexOf("evidence")}) {
    shown = evidenceColors[isGap ? 2 : mean.r > 0.5 ? 0 : mean.g > 0.5 ? 1 : 2];
    hatched = false;
  }
  if (sum.a < 1e-3) { shown = vec3(0); hatched = false; }
  if (layer == ${LAYERS.indexOf("colour")}) {
    shown = min(sum.rgb / (coverageFloor < 1.0 ? max(sum.a, max(coverageFloor, 1e-3)) : 1.0), 1.0);
    hatched = false;
  }
  if (isGap && layer != ${LAYERS.indexOf("evidence")}) shown = vec3(dot(shown, vec3(0.299, 0.587, 0.114)) / 2.0);
  if ((hatched || isGap) && (pixel.x + pixel.y) % 8 == 0) shown = vec3(dot(shown, vec3(85)) < 128.0 ? 190 : 30) / 255.0;
  // In a cross-fade, tissue that the other window lacks keeps its whole colour.
  color = vec4(shown, 1) * (texelFetch(otherSums, pixel, 0).a < 1e-3 ? 1.0 : share);
  if (hasBackdrop) color *= roundOutline(pixel) * vec4(1, 1, 1, min(sum.a / coverageFloor, 1.0));
}`;

class Painter {
  constructor(canvas) {
    const { width, height } = RUN.grid;
    Object.assign(canvas, { width, height });
    const gl = (this.gl = canvas.getContext("webgl2", { antialias: false, depth: false, preserveDrawingBuffer: true }));
    if (!gl?.getExtension("EXT_color_buffer_float") && !gl?.getExtension("EXT_color_buffer_half_float")) {
      throw new Error("this browser has no WebGL2 with floating-point images");
    }
    const nearest = { minMag: gl.NEAREST, wrap: gl.CLAMP_TO_EDGE };
    this.splatProgram = vendor.createProgramInfo(gl, [SPLAT_VERTEX, SPLAT_FRAGMENT]);
    this.layerProgram = vendor.createProgramInfo(gl, [SCREEN_VERTEX, LAYER_FRAGMENT]);
    const attachments = [{ internalFormat: gl.RGBA16F, ...nearest }];
    this.sums = [0, 1].map(() => vendor.createFramebufferInfo(gl, attachments, width, height));
    this.uniforms = {
      ...RUN.renderer,
      size: [width, height],
      outline: RUN.mark.outline,
      splats: vendor.createTexture(gl, { internalFormat: gl.RGBA32F, width: 1, height: 1, ...nearest }),
      palette: vendor.createTexture(gl, { format: gl.RGB, src: RUN.palette, width: 256, height: 1, ...nearest }),
      evidenceColors: RUN.evidence.flatMap(({ color }) => color).map((level) => level / 255),
      withinError: WITHIN_ERROR.map((level) => level / 255),
    };
    gl.enable(gl.BLEND);
  }

  clear(target = null) {
    vendor.bindFramebufferInfo(this.gl, target);
    this.gl.clear(this.gl.COLOR_BUFFER_BIT);
  }

  /** Blends the splats of window 0 or 1 of a frame, with three `features` each, and returns what `show` needs. */
  blend(window, splats, features, settings) {
    const { gl } = this;
    const uniforms = { ...this.uniforms, ...settings, layer: LAYERS.indexOf(settings.layer) };
    this.upload(splats, features, settings.layer === "colour" ? 0 : -Infinity);
    this.clear(this.sums[window]);
    gl.blendFunc(gl.ONE, gl.ONE_MINUS_SRC_ALPHA);
    this.draw(this.splatProgram, uniforms, splats.count);
    return { ...uniforms, sums: this.sums[window].attachments[0] };
  }

  /** Adds the weighted images of one or two blended windows to the canvas. */
  show(windows) {
    const { gl } = this;
    vendor.bindFramebufferInfo(gl, null);
    gl.blendFunc(gl.ONE, gl.ONE);
    windows.forEach((own, k) => this.draw(this.layerProgram, { ...own, otherSums: windows.at(k - 1).sums }, 1));
  }

  /** Uploads the splats to the GPU, in order from back to front. */
  upload({ values, order, count }, features, least) {
    const { gl } = this;
    const rows = Math.floor(count / SPLATS_A_ROW) + 1;
    if (!(this.texels?.length >= rows * SPLATS_A_ROW * SPLAT))
      this.texels = new Float32Array(rows * SPLATS_A_ROW * SPLAT);
    const { texels } = this;
    for (let k = count - 1, to = 0; k >= 0; k--, to += SPLAT) {
      const i = order[k];
      for (let c = 0; c < FEATURES; c++) texels[to + c] = values[i * SPLAT + c];
      for (let c = 0; c < 3; c++) texels[to + FEATURES + c] = Math.max(features[3 * i + c], least);
    }
    gl.bindTexture(gl.TEXTURE_2D, this.uniforms.splats);
    gl.texImage2D(gl.TEXTURE_2D, 0, gl.RGBA32F, 3 * SPLATS_A_ROW, rows, 0, gl.RGBA, gl.FLOAT, texels);
  }

  draw(program, uniforms, triangles) {
    this.gl.useProgram(program.program);
    vendor.setUniforms(program, uniforms);
    this.gl.drawArrays(this.gl.TRIANGLES, 0, 3 * triangles);
  }
}
