// The blind ranking page. Answers are read from storage whenever they are needed, so a second tab loses nothing.

/** @typedef {{id: string, frame: string, aspect: number, options: {id: string, src: string}[]}} Item */
/** @typedef {{id: string, order: string[], picks: string[][]}} Answer `picks` holds groups of equals, the best first. */
/** @typedef {{position: number, frames: Answer[]}} Sheet A rater's own order of frames and of overlays. */

const IDLE_MILLISECONDS = 10 * 60 * 1000;
const GAP_PIXELS = 8;

/** @param {string} id */
const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));
const nameField = /** @type {HTMLInputElement} */ (byId("name"));
const unfinished = /** @type {HTMLDialogElement} */ (byId("unfinished"));
/** @type {{format_version: number, study: string, items: Item[]}} */
const content = JSON.parse(byId("content").textContent ?? "");
const items = Object.fromEntries(content.items.map((item) => [item.id, item]));
/** @type {Map<string, string>} */
const unsaved = new Map();
let rater = "";
let position = 0;
let plain = false;
let lastActive = 0;

/** @param {string[]} key */
function load(...key) {
  const name = JSON.stringify([content.study, ...key]);
  try {
    return JSON.parse(unsaved.get(name) ?? localStorage.getItem(name) ?? "null");
  } catch {
    return null;
  }
}

/** @param {unknown} value @param {string[]} key */
function store(value, ...key) {
  const name = JSON.stringify([content.study, ...key]);
  try {
    localStorage.setItem(name, JSON.stringify(value));
    unsaved.delete(name);
  } catch {
    unsaved.set(name, JSON.stringify(value));
    byId("warning").hidden = false;
  }
}

/** @template T @param {T[]} list */
function shuffled(list) {
  const keyed = list.map((value) => ({ value, key: Math.random() }));
  return keyed.sort((a, b) => a.key - b.key).map(({ value }) => value);
}

/** @returns {Sheet} */
function newSheet() {
  const frames = content.items.map(({ id, options }) => ({ id, order: shuffled(options.map((o) => o.id)), picks: [] }));
  return { position: 0, frames: shuffled(frames) };
}

/** @returns {Sheet} */
const sheet = (name = rater) => load("sheet", name.toLowerCase());
/** @returns {string[]} */
const raters = () => load("raters") ?? [];
/** @param {Answer} frame */
const unpicked = (frame) => frame.order.filter((id) => !frame.picks.flat().includes(id));
/** @param {Answer} frame */
const isRanked = (frame) => unpicked(frame).length === 0;
/** @param {Answer} frame @param {string} id */
const place = (frame, id) => frame.picks.findIndex((group) => group.includes(id)) + 1;
const unranked = () => sheet().frames.flatMap((frame, index) => (isRanked(frame) ? [] : [index]));

/** Such as "Frames 2 and 5 are not ranked yet." @param {number[]} indices */
function nameFrames(indices) {
  const names = indices.slice(0, 4).map((index) => `${index + 1}`);
  if (indices.length > names.length) names.push(`${indices.length - names.length} more`);
  const list = new Intl.ListFormat("en-GB").format(names);
  return `${indices.length > 1 ? `Frames ${list} are` : `Frame ${list} is`} not ranked yet.`;
}

/** @param {(frame: Answer) => void} edit */
function change(edit) {
  const current = sheet();
  edit(current.frames[position]);
  store({ ...current, position }, "sheet", rater.toLowerCase());
  show();
}

/** An overlay without a place takes the next one. Picking one that has a place starts again, with it as the best.
 * @param {number} index */
function pick(index) {
  change((frame) => {
    const id = frame.order[index];
    if (!id) return;
    if (place(frame, id)) frame.picks = [];
    frame.picks.push([id]);
    if (unpicked(frame).length === 1) frame.picks.push(unpicked(frame));
  });
}

/** @param {number} index */
function goTo(index) {
  plain = false;
  position = Math.min(Math.max(index, 0), content.items.length - 1);
  change(() => {});
}

function save() {
  const ranked = sheet().frames.filter(isRanked);
  const rankings = Object.fromEntries(
    ranked.map((frame) => [frame.id, Object.fromEntries(frame.order.map((id) => [id, place(frame, id)]))]),
  );
  const answers = { format_version: content.format_version, study: content.study, rater, rankings };
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([JSON.stringify(answers, null, 2)], { type: "application/json" }));
  link.download = `ranking-${rater.replace(/[^\p{L}\p{N}]+/gu, "-")}.json`;
  link.click();
  askWho(`Saved ${link.download}, with ${ranked.length} of ${content.items.length} frames. Please send it back.`);
}

/** The buttons' actions, by their ids. @type {Record<string, () => void>} */
const actions = {
  previous: () => goTo(position - 1),
  next: () => goTo(position + 1),
  back: () => goTo(unranked()[0]),
  tie: () =>
    change((frame) => {
      if (isRanked(frame)) frame.picks = [];
      frame.picks.push(unpicked(frame));
    }),
  // A last group of one was placed without a pick, so it goes with the pick before it.
  undo: () => change((frame) => frame.picks.splice(isRanked(frame) && frame.picks.at(-1)?.length === 1 ? -2 : -1)),
  plain() {
    plain = !plain;
    show();
  },
  download() {
    const missing = unranked();
    if (!missing.length) return save();
    byId("missing").textContent = nameFrames(missing);
    byId("finish").textContent = `Go to frame ${missing[0] + 1}`;
    byId("anyway").hidden = missing.length === content.items.length;
    unfinished.showModal();
  },
  finish() {
    unfinished.close();
    actions.back();
  },
  anyway: save,
  leave: () => askWho(),
};

/** @param {Answer} frame @param {string} id */
function placeName(frame, id) {
  const rank = place(frame, id);
  const tied = frame.picks[rank - 1].length > 1;
  if (rank === 1) return tied ? "Equal" : "✓ Best";
  return `${tied ? "Joint " : ""}${rank}${["nd", "rd"][rank - 2] ?? "th"}`;
}

/** @param {Answer} frame @param {string} id @param {number} index */
function optionButton(frame, id, index) {
  const item = items[frame.id];
  const button = document.createElement("button");
  const src = plain ? item.frame : item.options.find((option) => option.id === id)?.src;
  button.append(
    Object.assign(document.createElement("img"), { src, alt: `Overlay ${index + 1}`, draggable: false }),
    Object.assign(document.createElement("kbd"), { textContent: `${index + 1}` }),
  );
  if (place(frame, id)) {
    button.append(
      Object.assign(document.createElement("span"), { className: "place", textContent: placeName(frame, id) }),
    );
  }
  button.classList.toggle("best", place(frame, id) === 1 && frame.picks[0].length === 1);
  button.onclick = (event) => {
    button.blur(); // so that Enter still means "next"
    if (event.detail < 2) pick(index); // the second click of a double one would start the ranking again
    if (!event.detail) byId("options").querySelectorAll("button")[index].focus();
  };
  return button;
}

/** Take the number of columns that makes the pictures largest. */
function fitPictures() {
  if (!rater) return;
  const { aspect, options } = items[sheet().frames[position].id];
  const { clientWidth, clientHeight } = byId("stage");
  /** @param {number} length @param {number} count */
  const share = (length, count) => (length - GAP_PIXELS * (count - 1)) / count;
  const widths = options.map((_, index) =>
    Math.min(share(clientWidth, index + 1), aspect * share(clientHeight, Math.ceil(options.length / (index + 1)))),
  );
  const width = Math.max(...widths);
  const columns = widths.indexOf(width) + 1;
  byId("options").style.cssText = `--columns: ${columns}; --width: ${Math.floor(width)}px; --aspect: ${aspect}`;
}

function show() {
  const { frames } = sheet();
  const frame = frames[position];
  const missing = unranked();
  const skipped = missing.filter((index) => index < position);
  const last = position === frames.length - 1;
  const ask = isRanked(frame) ? "" : frame.picks.length ? "Pick the next best." : "Pick the best.";
  const progress = `Frame ${position + 1} of ${frames.length}, ${frames.length - missing.length} ranked.`;
  byId("options").replaceChildren(...frame.order.map((id, index) => optionButton(frame, id, index)));
  byId("status").textContent = `${progress} ${ask}`;
  byId("leave").textContent = `Not ${rater}?`;
  byId("tied").textContent = frame.picks.length && !isRanked(frame) ? "The rest are equal" : "All are equal";
  byId("done").hidden = missing.length > 0;
  byId("skipped").hidden = byId("back").hidden = !skipped.length;
  byId("skipped").textContent = skipped.length ? nameFrames(skipped) : "";
  byId("back").textContent = skipped.length ? `Go to frame ${skipped[0] + 1}` : "";
  byId("plain").setAttribute("aria-pressed", `${plain}`);
  byId("previous").toggleAttribute("disabled", position === 0);
  byId("next").toggleAttribute("disabled", last);
  byId("undo").toggleAttribute("disabled", !frame.picks.length);
  const wanted = !missing.length ? "download" : !isRanked(frame) ? "" : last ? "back" : "next";
  for (const id of ["download", "back", "next"]) byId(id).classList.toggle("primary", id === wanted);
  fitPictures();
}

/** @param {string} name */
function begin(name) {
  rater = raters().find((known) => known.toLowerCase() === name.toLowerCase()) ?? name;
  if (!sheet()) store(newSheet(), "sheet", rater.toLowerCase());
  store([...new Set([...raters(), rater])], "raters");
  byId("start").hidden = true;
  byId("ranking").hidden = false;
  lastActive = Date.now();
  goTo(sheet().position);
}

/** Nobody is assumed: the page asks on every load, after a download, and after it has lain idle. */
function askWho(message = "") {
  rater = nameField.value = "";
  unfinished.close();
  byId("start").hidden = false;
  byId("ranking").hidden = true;
  byId("thanks").hidden = !message;
  byId("thanks").textContent = message;
  const buttons = raters().map((name) => {
    const ranked = sheet(name).frames.filter(isRanked).length;
    const textContent = `I am ${name} (${ranked} of ${content.items.length} ranked)`;
    return Object.assign(document.createElement("button"), { type: "button", textContent, onclick: () => begin(name) });
  });
  byId("returning").replaceChildren(...buttons);
  if (matchMedia("(pointer: fine)").matches) nameField.focus();
}

/** @type {Record<string, string>} */
const keys = {
  arrowleft: "previous",
  arrowright: "next",
  enter: "next",
  backspace: "undo",
  "=": "tie",
  h: "plain",
  d: "download",
};
for (const [id, action] of Object.entries(actions)) {
  byId(id).onclick = (event) => {
    if (event.detail) byId(id).blur(); // after a mouse click, Enter still means "next"
    action();
  };
}
byId("start").onsubmit = (event) => {
  event.preventDefault();
  nameField.blur();
  begin(nameField.value.trim().replace(/\s+/g, " "));
};
document.onkeydown = (event) => {
  const key = event.key.toLowerCase();
  if (!rater || unfinished.open || event.ctrlKey || event.metaKey || event.altKey) return;
  if (key === "enter" && event.target instanceof HTMLButtonElement) return;
  if (/^[1-9]$/.test(key)) pick(Number(key) - 1);
  else if (Object.hasOwn(keys, key)) actions[keys[key]]();
  else return;
  event.preventDefault();
};
for (const kind of ["click", "keydown"]) document.addEventListener(kind, () => (lastActive = Date.now()));
setInterval(() => rater && Date.now() - lastActive > IDLE_MILLISECONDS && askWho(), 1000);
new ResizeObserver(fitPictures).observe(byId("stage"));
askWho();
