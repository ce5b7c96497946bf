/** The overview of patients and their frames. */

import { framePath, patientPath, request } from "./api.js";
import { attempt } from "./dialogs.js";
import { counted, element, find, make } from "./dom.js";

/** @import {FrameState, Listed, Patient} from "./api.js" */

const SHOWN_AT_FIRST = 14;
const SIDES = { train: "the model learns from this patient", val: "validates the model", test: "kept for the test" };
/** @type {Record<FrameState, string>} In the order in which frames are listed. */
const STATES = {
  draft: "Draft",
  incomplete: "Lacks a class",
  labelled: "Labelled",
  skipped: "Skipped",
  not_surgery: "Not surgery",
  new: "",
};
/** @type {Record<string, (frame: Listed) => boolean>} */
const FILTERS = {
  all: () => true,
  labelled: ({ labelled }) => labelled,
  unfinished: ({ state }) => state === "draft" || state === "incomplete",
  aside: ({ state }) => state === "skipped" || state === "not_surgery",
};

const filter = find("filter", HTMLSelectElement);
filter.onchange = showFrames;

export function showFrames() {
  return attempt(async () => {
    /** @type {Patient[]} */
    const patients = await request("GET", "patients");
    const sections = patients.filter(({ frames }) => frames.some(FILTERS[filter.value])).map(section);
    element("patients").replaceChildren(...(sections.length ? sections : [make("p", {}, "There are no such frames.")]));
  });
}

/** @param {Patient} patient */
function section({ name, side, seen, frames }) {
  const labelled = `${frames.filter((frame) => frame.labelled).length} of ${counted(frames.length, "frame")} labelled`;
  const about = make("span", { className: "muted" }, side ? `${labelled} · ${SIDES[side]}` : labelled);
  const heading = make("div", { className: "toolbar" }, make("h2", {}, name), about);
  if (!seen) {
    const test = make("input", { type: "checkbox", checked: side === "test" });
    test.onchange = () => attempt(() => request("PUT", patientPath(name), { test: test.checked }).finally(showFrames));
    heading.append(make("label", {}, test, "Test patient"));
  }
  const order = Object.keys(STATES);
  const listed = frames.filter(FILTERS[filter.value]).sort((a, b) => order.indexOf(a.state) - order.indexOf(b.state));
  const grid = make("div", { className: "thumbnails" }, ...listed.slice(0, SHOWN_AT_FIRST).map(thumbnail));
  const rest = listed.slice(SHOWN_AT_FIRST);
  if (rest.length) {
    const more = make("button", { className: "more" }, `${rest.length} more`);
    more.onclick = () => more.replaceWith(...rest.map(thumbnail));
    grid.append(more);
  }
  return make("section", { className: "patient" }, heading, grid);
}

/** @param {Listed} frame */
function thumbnail({ id, state }) {
  // Within one page a browser reuses a picture of the same address, and the outlines on it change.
  const src = `api/${framePath(id)}/thumbnail?${state === "new" ? "" : Date.now()}`;
  const made = make("button", { className: state, title: id }, make("img", { loading: "lazy", alt: id, src }));
  if (STATES[state]) made.append(make("span", {}, STATES[state]));
  made.onclick = () =>
    attempt(async () => {
      if (state === "not_surgery") await request("PUT", `${framePath(id)}/mark`, { mark: "none" });
      location.hash = `label/${encodeURIComponent(id)}`;
    });
  return made;
}
