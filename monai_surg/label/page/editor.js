/** The labelling screen: opening a frame, its controls, and going on to the next. */

import { download, framePath, request, ServerError } from "./api.js";
import { askForClass, showClasses } from "./classes.js";
import { ask, attempt, play } from "./dialogs.js";
import { button, element, find } from "./dom.js";
import { Drawing, forgetUnsent, unsentFrame } from "./drawing.js";
import { listen } from "./gestures.js";
import { hint } from "./hint.js";
import { UNSURE } from "./mask.js";
import { refresh, state, watchers } from "./state.js";
import { Tools } from "./tools.js";
import { Viewport } from "./viewport.js";

/** @import {Area} from "./mask.js" */

const MILLISECONDS_TO_LOOK = 400; // so that a double click on Save does not also save the next frame
const ZOOM_STEP = 1.5;

const stage = find("stage", HTMLDivElement);
const size = find("size", HTMLInputElement);
const toolButtons = [...element("tools").querySelectorAll("button")].filter(({ dataset }) => dataset.tool);
/** @type {Viewport} */
const viewport = new Viewport(stage, () => tools.drawMarks(drawing));
const tools = new Tools(viewport, { paint, update, choose });

/** @type {Drawing | null} */
let drawing = null;
/** @type {string[]} The classes that the user has had before them on this frame. */
let shown = [];
let [busy, fresh, finished] = [false, false, false];

/** @param {string} [id] By default the frame that is open, or else the one to go on with. */
export function showEditor(id) {
  if (drawing && (!id || id === drawing.frame.id)) return remember();
  act(() => (id ? open(id) : next(true)));
}

/**
 * Do one thing with the frame as a whole, once its clicks are answered. Drawing pauses meanwhile.
 * @param {() => Promise<unknown>} action
 */
async function act(action) {
  if (busy) return;
  busy = true;
  update();
  await tools.answered;
  await attempt(action);
  busy = false;
  update();
}

/** @param {boolean} resume Whether an unfinished drawing comes first. */
async function next(resume = false) {
  const unsent = resume && unsentFrame();
  await open(unsent || (await request("POST", `next?resume=${resume}`)).id);
}

/** @param {string | null} id */
async function open(id) {
  try {
    const loading = id ? [request("GET", framePath(id)), download(`${framePath(id)}/image`)] : [];
    const [frame, picture] = await Promise.all(loading);
    const image = id ? await createImageBitmap(picture) : null;
    await drawing?.close();
    finished = !id;
    drawing = id ? new Drawing(frame, changed) : null;
    viewport.show(image, frame?.field);
  } catch (error) {
    if (!(id && error instanceof ServerError && error.status === 404)) throw error;
    forgetUnsent(id);
    return next();
  }
  shown = state.classes.map(({ name }) => name);
  tools.corners = [];
  const lacking = state.classes.find(({ name }) => drawing?.frame.missing.includes(name));
  choose((lacking ?? state.classes[0])?.value ?? 0);
  if (tools.tool === "remove" || tools.tool === "move") use("add");
  hideOutlines(false);
  fresh = true;
  setTimeout(() => {
    fresh = false;
    update();
  }, MILLISECONDS_TO_LOOK);
  drawing?.restore();
  changed();
  remember();
}

/** Put the frame in the address, so that a reload comes back to it. */
function remember() {
  if (!element("label").hidden) history.replaceState(null, "", `#label/${encodeURIComponent(drawing?.frame.id ?? "")}`);
}

async function save() {
  if (!drawing) return;
  tools.closePolygon(drawing);
  if ([...drawing.present].every((value) => value === 0)) {
    const text = "Saving it teaches the model that this frame shows none of your classes.";
    if ((await ask("Nothing is outlined", text, ["Go back", "Save it empty"])) !== 1) return;
  }
  const { present } = drawing;
  const covered = state.classes.filter(({ name, value }) => shown.includes(name) || present.has(value));
  if (await drawing.save(covered.map(({ name }) => name))) await Promise.all([next(), refresh()]);
}

/** @param {"skipped" | "not_surgery"} mark */
async function setAside(mark) {
  if (!drawing) return;
  await drawing.settled();
  await request("PUT", `${framePath(drawing.frame.id)}/mark`, { mark });
  await next();
}

/** @param {Area} [area] */
function paint(area) {
  const colours = new Map([[UNSURE, [220, 220, 220]]]);
  for (const { value, colour } of state.classes) colours.set(value, colour);
  if (drawing) viewport.paint(drawing.mask, colours, area);
}

function changed() {
  paint();
  update();
}

/** @param {number} value */
function choose(value) {
  tools.value = value;
  use(tools.tool);
}

/** @param {string} tool Where clicks cannot work, the brush takes their place. */
function use(tool) {
  if (drawing && tool !== "polygon" && tools.corners.length) tools.closePolygon(drawing);
  tools.tool = usable(tool) ? tool : "brush";
  update();
}

/** @param {string} tool */
function usable(tool) {
  const unsure = !state.classes.some(({ value }) => value === tools.value) && tools.value === UNSURE;
  return !((tool === "add" || tool === "remove") && (unsure || state.clicks.problem));
}

/** @param {boolean} hidden */
function hideOutlines(hidden) {
  button("hide").ariaPressed = String(hidden);
  viewport.showOutlines(!hidden);
}

/** @param {string} [remark] Said in place of the usual hint. */
function update(remark) {
  const ready = drawing !== null && !busy;
  for (const each of toolButtons) {
    each.ariaPressed = String(each.dataset.tool === tools.tool);
    each.disabled = !usable(each.dataset.tool ?? "");
  }
  showClasses(tools.value, drawing?.present ?? new Set(), pick);
  button("undo").disabled = !(ready && (drawing?.canUndo || tools.corners.length));
  button("redo").disabled = !(ready && drawing?.canRedo);
  button("clear").disabled = !(ready && tools.value && drawing?.present.has(tools.value));
  for (const id of ["skip", "not-surgery", "save"]) button(id).disabled = !ready || fresh;
  button("save").disabled ||= state.classes.length === 0;
  button("play").hidden = !drawing?.frame.video;
  button("close-polygon").hidden = tools.corners.length < 3;
  element("size-control").hidden = !tools.paints;
  element("waiting").hidden = !busy;
  element("finished").hidden = busy || !finished;
  element("hint").replaceChildren(...(remark ? [remark] : drawing ? hint(drawing, tools) : []));
  element("frame-name").textContent = drawing?.frame.id.replace("__", " · ") ?? "";
  const touched = drawing?.canUndo || drawing?.canRedo || drawing?.frame.origin === "draft";
  element("kept").textContent = drawing?.unsent ? "Not yet on the server" : touched ? "Kept as a draft" : "";
  stage.dataset.tool = tools.tool;
  stage.ariaBusy = String(busy || tools.waiting.length > 0);
  tools.drawMarks(drawing);
}

/**
 * The user chose a class. One who was removing, or has left Unsure, means to add to it.
 * @param {number} value
 */
function pick(value) {
  const back = tools.tool === "remove" || (tools.value === UNSURE && tools.tool === "brush");
  if (drawing && tools.corners.length > 2) tools.closePolygon(drawing);
  choose(value);
  if (back) use("add");
}

function undo() {
  if (tools.corners.pop()) update();
  else drawing?.move(-1);
}

/** @param {KeyboardEvent} event */
function press(event) {
  if (element("label").hidden || document.querySelector("dialog[open]") || event.altKey) return;
  const key = event.key === "=" ? "+" : event.key.toLowerCase();
  const command = event.ctrlKey || event.metaKey;
  const step = key === "y" || (key === "z" && event.shiftKey) ? "redo" : key === "z" ? "undo" : "";
  // Enter still presses a button that was reached with the Tab key.
  const focused = event.target instanceof HTMLElement && event.target.matches("button, a");
  /** @type {HTMLElement | null} */
  let target = command ? null : element("label").querySelector(`[data-key="${CSS.escape(key)}"]`);
  if (command && step) target = button(step);
  else if (key === "enter" && !focused) target = button(tools.corners.length > 2 ? "close-polygon" : "save");
  else if (key === "escape") {
    tools.corners = [];
    update();
  } else if (!command && (key === "[" || key === "]")) {
    size.stepUp(key === "[" ? -4 : 4);
    tools.size = size.valueAsNumber;
  }
  if (!target) return;
  event.preventDefault();
  if (!event.repeat || step) target.click();
}

async function addClass() {
  const value = await askForClass();
  if (value === null) return;
  shown.push(...state.classes.filter((each) => each.value === value).map(({ name }) => name));
  pick(value);
}

listen(
  viewport,
  (at, opposite) => {
    if (!drawing || busy || !tools.value) return null;
    if (tools.tool !== "move") hideOutlines(false);
    return tools.begin(drawing, at, opposite);
  },
  (at) => tools.hover(at),
);
for (const each of toolButtons) {
  each.onclick = () => use(each.dataset.tool ?? "");
  each.title = `Key: ${each.dataset.key?.toUpperCase()}`;
}
button("undo").onclick = undo;
button("redo").onclick = () => drawing?.move(1);
button("clear").onclick = () => {
  drawing?.mask.clear(tools.value);
  drawing?.commit(drawing.step.clicks.filter(({ value }) => value !== tools.value));
};
button("close-polygon").onclick = () => drawing && tools.closePolygon(drawing);
button("new-class").onclick = addClass;
button("save").onclick = () => act(save);
button("skip").onclick = () => act(() => setAside("skipped"));
button("not-surgery").onclick = () => act(() => setAside("not_surgery"));
button("hide").onclick = () => hideOutlines(button("hide").ariaPressed !== "true");
button("zoom-in").onclick = () => viewport.zoom(ZOOM_STEP);
button("zoom-out").onclick = () => viewport.zoom(1 / ZOOM_STEP);
button("zoom-fit").onclick = () => viewport.fit();
button("play").onclick = () =>
  attempt(
    async () => drawing && play(`${framePath(drawing.frame.id)}/clip`, "Around this frame", "Reading the video…"),
  );
size.oninput = () => {
  tools.size = size.valueAsNumber;
};
element("brightness").oninput = () => viewport.brighten(find("brightness", HTMLInputElement).valueAsNumber);
document.addEventListener("keydown", press);
document.addEventListener("click", (event) => {
  const pointed = event.detail > 0 && !document.querySelector("dialog[open]");
  if (pointed && document.activeElement instanceof HTMLElement && document.activeElement.matches("button, a")) {
    document.activeElement.blur();
  }
});

watchers.push((before) => {
  const untouched = drawing && !drawing.canUndo && !drawing.canRedo && !tools.waiting.length && !tools.corners.length;
  if (!before?.model && state.model && untouched && drawing?.frame.origin === "empty" && !tools.paints) {
    const { id } = drawing.frame;
    act(() => open(id));
  }
  const same = before?.classes.length === state.classes.length;
  if (!same || String(Object.values(before.clicks)) !== String(Object.values(state.clicks))) {
    choose(tools.value || (state.classes[0]?.value ?? 0));
  }
});
