"use strict";
const byId = (id) => document.getElementById(id);
const content = JSON.parse(byId("content").textContent);
const items = new Map(content.items.map((item) => [item.id, item]));
const unsaved = new Map();
let rater = null;
let plain = false;

// Everything is read from storage when it is needed, so a reload or a second tab loses nothing.
function load(...key) {
  const name = JSON.stringify([content.study, ...key]);
  try {
    return JSON.parse(unsaved.get(name) ?? localStorage.getItem(name));
  } catch {
    return null;
  }
}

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

function shuffled(list) {
  return list.map((value) => [Math.random(), value]).sort((a, b) => a[0] - b[0]).map((pair) => pair[1]);
}

// A rater's own order of frames and of overlays. `picks` holds groups of equal overlays, the best first.
function newSheet() {
  const frames = content.items.map((item) => ({ id: item.id, order: shuffled(item.options.map((o) => o.id)), picks: [] }));
  return { position: 0, frames: shuffled(frames) };
}

const sheet = () => load("sheet", rater.toLowerCase());
const unpicked = (frame) => frame.order.filter((id) => !frame.picks.flat().includes(id));
const isRanked = (frame) => unpicked(frame).length === 0;
const place = (frame, id) => frame.picks.findIndex((group) => group.includes(id)) + 1;
let position = 0;

function change(edit) {
  const current = sheet();
  edit(current.frames[position], current);
  current.position = position;
  store(current, "sheet", rater.toLowerCase());
  show();
}

function pick(index) {
  change((frame) => {
    const id = frame.order[index];
    if (!unpicked(frame).includes(id)) return;
    frame.picks.push([id]);
    frame.lastWasAutomatic = unpicked(frame).length === 1;
    if (frame.lastWasAutomatic) frame.picks.push(unpicked(frame));
  });
}

function move(step) {
  plain = false;
  change((_, current) => (position = Math.min(Math.max(position + step, 0), current.frames.length - 1)));
}

const actions = {
  previous: () => move(-1),
  next: () => move(1),
  tie: () => change((frame) => isRanked(frame) || frame.picks.push(unpicked(frame))),
  undo: () =>
    change((frame) => {
      frame.picks.splice(frame.lastWasAutomatic ? -2 : -1);
      frame.lastWasAutomatic = false;
    }),
  plain() {
    plain = !plain;
    show();
  },
  download() {
    const rankings = {};
    for (const frame of sheet().frames.filter(isRanked)) {
      rankings[frame.id] = Object.fromEntries(frame.order.map((id) => [id, place(frame, id)]));
    }
    const answers = { format_version: content.format_version, study: content.study, rater, rankings };
    const link = document.createElement("a");
    link.href = URL.createObjectURL(new Blob([JSON.stringify(answers, null, 2)], { type: "application/json" }));
    link.download = `ranking-${rater.replace(/[^\p{L}\p{N}]+/gu, "-")}.json`;
    link.click();
  },
  leave() {
    store(null, "rater");
    begin(null);
  },
};

function optionButton(frame, id, index) {
  const item = items.get(frame.id);
  const button = document.createElement("button");
  const image = button.appendChild(document.createElement("img"));
  image.src = plain ? item.frame : item.options.find((option) => option.id === id).src;
  image.alt = `Overlay ${index + 1}`;
  for (const [className, text] of [["key", `Key ${index + 1}`], ["place", `Rank ${place(frame, id)}`]]) {
    const hidden = className === "place" && !place(frame, id);
    button.append(Object.assign(document.createElement("span"), { className, textContent: text, hidden }));
  }
  button.setAttribute("aria-pressed", place(frame, id) > 0);
  button.onclick = () => pick(index);
  return button;
}

function show() {
  const { frames } = sheet();
  const frame = frames[position];
  const ranked = frames.filter(isRanked).length;
  const columns = frame.order.length <= 4 ? 2 : 3;
  byId("options").style.cssText = `--columns: ${columns}; --rows: ${Math.ceil(frame.order.length / columns)}`;
  byId("options").replaceChildren(...frame.order.map((id, index) => optionButton(frame, id, index)));
  const ask = isRanked(frame) ? "Ranked." : frame.picks.length ? "Pick the next best." : "Pick the best overlay.";
  byId("status").textContent = `${rater}: frame ${position + 1} of ${frames.length}, ${ranked} ranked. ${ask}`;
  byId("done").hidden = ranked < frames.length;
  byId("previous").disabled = position === 0;
  byId("next").disabled = position === frames.length - 1;
  byId("undo").disabled = frame.picks.length === 0;
  byId("tie").disabled = isRanked(frame);
}

function begin(name) {
  rater = name;
  byId("start").hidden = rater !== null;
  document.querySelector("main").hidden = rater === null;
  if (rater === null) return;
  if (!sheet()) store(newSheet(), "sheet", rater.toLowerCase());
  store(rater, "rater");
  position = sheet().position;
  show();
}

const keys = { arrowleft: "previous", arrowright: "next", enter: "next", backspace: "undo", "=": "tie", h: "plain", d: "download" };
for (const [id, action] of Object.entries(actions)) {
  byId(id).onclick = (event) => {
    if (event.detail) event.currentTarget.blur(); // after a mouse click, Enter still means "next"
    action();
  };
}
byId("start").onsubmit = (event) => {
  event.preventDefault();
  document.activeElement.blur();
  begin(byId("name").value.trim());
};
document.onkeydown = (event) => {
  const key = event.key.toLowerCase();
  if (rater === null || event.ctrlKey || event.metaKey || event.altKey) return;
  if (key === "enter" && event.target instanceof HTMLButtonElement) return;
  if (/^[1-9]$/.test(key)) pick(Number(key) - 1);
  else if (Object.hasOwn(keys, key)) actions[keys[key]]();
  else return;
  event.preventDefault();
};
begin(load("rater"));
