// Shows the server's pictures on a plain canvas, and leaves viser's own for the mouse alone.
// viser turns each into a texture, and discards it if another arrives meanwhile: without a GPU, most of them.
// Should this script not run, viser shows them itself.
(() => {
  if (window.endo4d) return;
  window.endo4d = { shown: 0 };
  const screen = document.createElement("canvas");
  screen.style.cssText = "position: absolute; inset: 0; width: 100%; height: 100%; pointer-events: none";
  const painter = screen.getContext("2d", { alpha: false });
  let newest = null;
  let busy = false;

  async function show(blob) {
    newest = blob;
    if (busy) return;
    busy = true;
    try {
      while (newest) {
        const decoding = createImageBitmap(newest);
        newest = null;
        const picture = await decoding;
        if (screen.width !== picture.width || screen.height !== picture.height) {
          [screen.width, screen.height] = [picture.width, picture.height];
        }
        painter.drawImage(picture, 0, 0);
        picture.close();
        window.endo4d.shown++;
      }
    } finally {
      busy = false;
    }
  }

  const createObjectURL = URL.createObjectURL;
  URL.createObjectURL = (blob) => {
    const scene = document.querySelector("canvas[data-engine]");
    if (blob.type !== "image/jpeg" || !scene) return createObjectURL(blob);
    if (!screen.isConnected) {
      scene.after(screen);
      scene.style.opacity = 0;
      const gl = scene.getContext("webgl2");
      gl.drawElements = gl.clear = gl.blitFramebuffer = () => {};
    }
    show(blob);
    return "data:,";
  };
})();
