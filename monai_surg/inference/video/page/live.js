/** The live page: it asks for the newest picture whenever it has shown the last, and says how old that is. */

/** @typedef {{name: string, colour: number[], drawn: boolean}} ClassLook */
/** @typedef {{style: string, opacity: number, classes: ClassLook[]}} Look */

const LATE_MS = 250;
const STALE_MS = 2500;
const REPORT_MS = 1000;

const element = (/** @type {string} */ id) => /** @type {HTMLElement} */ (document.getElementById(id));
const canvas = /** @type {HTMLCanvasElement} */ (element("picture"));
const screen = /** @type {ImageBitmapRenderingContext} */ (canvas.getContext("bitmaprenderer"));
const style = /** @type {HTMLSelectElement} */ (element("style"));
const opacity = /** @type {HTMLInputElement} */ (element("opacity"));

/** @type {number[]} The delay of each picture since the last report. */
let delays = [];
let reported = performance.now();

/** @param {string} text What to say over the picture; nothing if it is empty. */
function say(text) {
  const notice = element("notice");
  if (notice.textContent !== text) notice.textContent = text;
  notice.hidden = !text;
}

/** A frozen picture could be taken for a live one, so it is removed. @param {string} why */
function blank(why) {
  canvas.hidden = true;
  element("delay").textContent = element("rate").textContent = "";
  delays = [];
  reported = performance.now();
  say(why);
}

/** @param {Look} look */
function showLook(look) {
  style.value = look.style;
  opacity.value = String(look.opacity);
  const buttons = look.classes.map(({ name, colour, drawn }) => {
    const button = document.createElement("button");
    const swatch = document.createElement("span");
    swatch.className = "swatch";
    swatch.style.background = `rgb(${colour.join(" ")})`;
    button.append(swatch, name.replaceAll("_", " "));
    button.value = name;
    button.ariaPressed = String(drawn);
    button.addEventListener("click", () => {
      button.ariaPressed = String(button.ariaPressed !== "true");
      changeLook(opacity.valueAsNumber);
    });
    return button;
  });
  element("classes").replaceChildren(...buttons);
}

/** @param {number | null} wanted The opacity, or null for the style's usual one. */
async function changeLook(wanted) {
  const pressed = [...element("classes").querySelectorAll("button")].filter((button) => button.ariaPressed === "true");
  const body = JSON.stringify({ style: style.value, opacity: wanted, classes: pressed.map((button) => button.value) });
  const headers = { "Content-Type": "application/json" };
  const response = await fetch("look", { method: "PUT", headers, body }).catch(() => null);
  if (response?.ok && wanted === null) opacity.value = String((await response.json()).opacity);
}

/** @param {number} delay @param {number} dropped */
function report(delay, dropped) {
  const now = performance.now();
  delays.push(delay);
  if (now - reported < REPORT_MS) return;
  const usual = delays.sort((a, b) => a - b)[delays.length >> 1] ?? delay;
  element("delay").textContent = `Delay ${Math.round(usual)} ms`;
  element("delay").classList.toggle("late", usual > LATE_MS);
  const rate = Math.round((1000 * delays.length) / (now - reported));
  element("rate").textContent = `${rate} frames/s, ${dropped} dropped`;
  delays = [];
  reported = now;
}

/** Show the picture after number `after`, and return its number. @param {number} after */
async function showNext(after) {
  const asked = performance.now();
  const response = await fetch(`frame?after=${after}`, { signal: AbortSignal.timeout(STALE_MS) });
  if (response.status === 204) {
    blank("No picture from the source. Waiting for it.");
    return after;
  }
  if (!response.ok) throw new Error(response.statusText);
  const number = (/** @type {string} */ name) => Number(response.headers.get(name));
  const bitmap = await createImageBitmap(await response.blob());
  [canvas.width, canvas.height] = [bitmap.width, bitmap.height];
  screen.transferFromImageBitmap(bitmap);
  canvas.hidden = false;
  const mark = response.headers.get("X-Mark");
  const reason = response.headers.get("X-Reason");
  say(!mark || mark === "familiar" ? "" : mark === "unusual" ? `${reason}: take more care.` : `${reason}.`);
  report(number("X-Age") + performance.now() - asked - number("X-Waited"), number("X-Dropped"));
  return number("X-Number");
}

style.addEventListener("change", () => changeLook(null));
opacity.addEventListener("input", () => changeLook(opacity.valueAsNumber));
element("full-screen").addEventListener("click", () =>
  document.fullscreenElement ? document.exitFullscreen() : document.documentElement.requestFullscreen(),
);

for (;;) {
  try {
    showLook(await (await fetch("look")).json());
    for (let shown = 0; ; ) shown = await showNext(shown);
  } catch {
    blank("monai-surg live is not answering. Trying again.");
    await new Promise((resolve) => setTimeout(resolve, REPORT_MS));
  }
}
