// Meshes under the surface and closed lines on it, drawn over the picture.

/** Projects quantised 3D positions to pixels of the picture, with their depth. */
function pixelsOf(places, step, pose) {
  const { fx, fy, cx, cy } = RUN.grid;
  return Array.from({ length: places.length / 3 }, (_, k) => {
    const { x, y, z } = inCamera(new Vector3().fromArray(places, 3 * k).multiplyScalar(step), pose);
    return [(fx * x) / z + cx + 0.5, (fy * y) / z + cy + 0.5, z];
  });
}

/** Paints a mesh opaque, from far to near, so that it can then be made faint as a whole. */
function paintMesh({ places, shades }, triangles, pose) {
  const layer = new OffscreenCanvas(RUN.grid.width, RUN.grid.height);
  const [pen, pixels] = [layer.getContext("2d"), pixelsOf(places, 0.1, pose)];
  const mean = (corners, of) => (of(corners[0]) + of(corners[1]) + of(corners[2])) / 3;
  const depth = (corners) => mean(corners, (k) => pixels[k][2]);
  const ahead = triangles.filter((corners) => corners.every((k) => pixels[k][2] > 1));
  pen.lineJoin = "round";
  for (const corners of ahead.sort((one, other) => depth(other) - depth(one))) {
    const shade = 3 * Math.round(mean(corners, (k) => shades[k]));
    pen.fillStyle = pen.strokeStyle = `rgb(${RUN.palette.slice(shade, shade + 3).join()})`;
    pen.beginPath();
    for (const k of corners) pen.lineTo(pixels[k][0], pixels[k][1]);
    pen.closePath();
    pen.fill();
    pen.stroke();
  }
  return layer;
}

function drawFigures(canvas, index, pose, showsMeshes) {
  const pen = canvas.getContext("2d");
  pen.reset();
  for (const [k, mesh] of showsMeshes ? RUN.meshes.frames[index].entries() : []) {
    pen.globalAlpha = mesh.opacity;
    pen.drawImage(paintMesh(mesh, RUN.meshes.triangles[k], pose), 0, 0);
  }
  Object.assign(pen, { globalAlpha: 1, strokeStyle: "cyan", lineWidth: 1.5 });
  for (const { places, pieces } of RUN.lines?.frames[index] ?? []) {
    pixelsOf(places, RUN.lines.step, pose).forEach(([x, y, z], k, all) =>
      pieces[k - 1] === "1" && Math.min(z, all[k - 1][2]) > 0 ? pen.lineTo(x, y) : pen.moveTo(x, y),
    );
  }
  pen.stroke();
}
