// Shows the server's pictures and their captions on a plain canvas, and leaves viser's own for the mouse alone.
// viser turns each into a texture, and discards it if another arrives meanwhile: without a GPU, most of them.
// Should this script not run, viser shows them itself.
(() => {
  if (window.endo4d) return window.endo4d.end("");
  const [captions, ending] = ["endo4d-captions", "endo4d-ending"].map((id) =>
    Object.assign(document.createElement("div"), { id }),
  );
  const sheet = document.head.appendChild(document.createElement("style"));
  document.body.append(ending);
  window.endo4d = {
    shown: 0,
    captions: "",
    style: (css) => (sheet.textContent = css),
    end: (words) => (ending.textContent = words),
  };
  const screen = document.createElement("canvas");
  screen.style.cssText = "position: absolute; inset: 0; width: 100%; height: 100%; pointer-events: none";
  const painter = screen.getContext("2d", { alpha: false });
  let newest = null;
  let busy = false;

  async function show(blob) {
    newest = [blob, window.endo4d.captions];
    if (busy) return;
    busy = true;
    try {
      while (newest) {
        const [decoding, words] = [createImageBitmap(newest[0]), newest[1]];
        newest = null;
        const picture = await decoding;
        if (screen.width !== picture.width || screen.height !== picture.height) {
          [screen.width, screen.height] = [picture.width, picture.height];
        }
        painter.drawImage(picture, 0, 0);
        picture.close();
        captions.innerHTML = words;
        window.endo4d.shown++;
      }
    } finally {
      busy = false;
    }
  }

  // The arrow keys press the buttons that step. viser would turn the camera, or move the slider by a tenth.
  const STEPS = { ArrowLeft: "Previous", ArrowDown: "Previous", ArrowRight: "Next", ArrowUp: "Next" };
  function step(event) {
    const isList = event.target.matches("[aria-haspopup=listbox]");
    const isTyping = event.target.matches("textarea, input:not([type=checkbox])") && !isList;
    if (isTyping || (isList && /Up|Down/.test(event.key)) || event.altKey || event.metaKey) return;
    const button = [...document.querySelectorAll("button")].find((each) => each.textContent === STEPS[event.key]);
    if (!button) return;
    event.preventDefault();
    event.stopPropagation();
    button.click();
  }
  window.addEventListener("keydown", step, { capture: true });

  const createObjectURL = URL.createObjectURL;
  URL.createObjectURL = (blob) => {
    const scene = document.querySelector("canvas[data-engine]");
    if (blob.type !== "image/jpeg" || !scene) return createObjectURL(blob);
    if (!screen.isConnected) {
      scene.after(screen, captions);
      scene.style.opacity = 0;
      const gl = scene.getContext("webgl2");
      gl.drawElements = gl.clear = gl.blitFramebuffer = () => {};
    }
    show(blob);
    return "data:,";
  };
})();
