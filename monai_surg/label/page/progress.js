/** The screen about the model: whether more labels help, training for longer, and the overlay. */

import { patientPath, request } from "./api.js";
import { attempt, play } from "./dialogs.js";
import { button, element, find, make, swatch } from "./dom.js";
import { refresh, state, watchers } from "./state.js";

/** @import {LabelClass, Patient, Progress, Scores} from "./api.js" */

const PLOT = { width: 340, height: 180, left: 30, right: 328, top: 12, bottom: 144 };
const choice = find("overlay-patient", HTMLSelectElement);

export function showProgress() {
  showTraining();
  return attempt(async () => {
    /** @type {[Progress, Patient[]]} */
    const [progress, patients] = await Promise.all([request("GET", "progress"), request("GET", "patients")]);
    element("advice").textContent = progress.advice;
    element("score").textContent = state.model ? `Model ${state.model} makes the proposals. ${progress.score}` : "";
    element("folder").textContent = progress.folder ? `It is in ${progress.folder}` : "";
    element("charts").replaceChildren(...state.classes.map((each) => chart(each, progress)));
    const [chosen, learnt] = [choice.value, (/** @type {Patient} */ { side }) => Number(side === "train")];
    const offered = patients.filter(({ side }) => side !== "test").sort((a, b) => learnt(a) - learnt(b));
    const options = offered.map((patient) => {
      const text = `${patient.name} (${learnt(patient) ? "learnt from" : "not learnt from"})`;
      return new Option(text, patient.name, false, patient.name === chosen);
    });
    choice.replaceChildren(...options);
    showTraining();
  });
}

function showTraining() {
  const { training, model } = state;
  button("train").textContent = `Train a longer model (${training.longer})`;
  button("train").disabled = training.busy ? !training.automatic : !model && state.labelledPatients < 2;
  button("stop").hidden = !training.busy;
  button("overlay").disabled = !(model && choice.value);
  element("training").textContent = describeTraining();
}

function describeTraining() {
  const { training, model, patients } = state;
  if (training.busy) {
    const what = training.automatic ? "Learning from your latest labels" : "Training a longer model";
    const far =
      training.progress >= 1
        ? "scoring it"
        : training.progress
          ? `${Math.round(100 * training.progress)}%`
          : "starting";
    return `${what}: ${far}. You can go on labelling.`;
  }
  if (patients < 2)
    return "These frames are of one patient, and a model is checked on another. Import a second operation.";
  return training.obstacle || (model ? "" : "There is none yet. One trains by itself once two patients have a label.");
}

/**
 * @param {string} tag
 * @param {Record<string, string | number>} attributes
 * @param {...(Node | string)} children
 */
function svg(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, String(value));
  made.append(...children);
  return made;
}

/**
 * One class's Dice against the number of labels.
 * @param {LabelClass} labelClass
 * @param {Progress} progress
 */
function chart({ name, colour }, { matches, models }) {
  const most = Math.max(state.labels, ...[...matches, ...models].map(({ labels }) => labels), 5);
  const tick = Math.ceil(most / 5);
  const x = (/** @type {number} */ labels) => PLOT.left + (labels / (5 * tick)) * (PLOT.right - PLOT.left);
  const y = (/** @type {number} */ dice) => PLOT.bottom - dice * (PLOT.bottom - PLOT.top);
  /** @param {Scores[]} scores */
  const points = (scores) =>
    scores.filter(({ dice }) => Object.hasOwn(dice, name)).map(({ labels, dice }) => [labels, dice[name]]);
  const tip = (/** @type {number[]} */ [labels, dice]) =>
    svg("title", {}, `Dice ${dice.toFixed(2)} at ${labels} labels`);

  const plot = svg("svg", {
    viewBox: `0 0 ${PLOT.width} ${PLOT.height}`,
    role: "img",
    "aria-label": `Dice of ${name}`,
  });
  for (let step = 0; step <= 5; step++) {
    plot.append(
      svg("path", { class: "grid", d: `M${PLOT.left} ${y(step / 5)}H${PLOT.right}` }),
      svg("text", { x: PLOT.left - 6, y: y(step / 5) + 4, "text-anchor": "end" }, (step / 5).toFixed(1)),
      svg("text", { x: x(step * tick), y: PLOT.bottom + 16, "text-anchor": "middle" }, String(step * tick)),
    );
  }
  const [centre, validated, matched] = [{ x: x(2.5 * tick), "text-anchor": "middle" }, points(models), points(matches)];
  plot.append(
    svg("text", { ...centre, y: PLOT.height - 3 }, "Labels"),
    svg("polyline", { class: "validation", points: validated.map(([at, dice]) => [x(at), y(dice)]).join(" ") }),
    ...validated.map((p) =>
      svg("rect", { class: "validation", x: x(p[0]) - 3, y: y(p[1]) - 3, width: 6, height: 6 }, tip(p)),
    ),
    ...matched.map((p) => svg("circle", { class: "match", cx: x(p[0]), cy: y(p[1]), r: 3.5 }, tip(p))),
  );
  if (!validated.length && !matched.length) plot.append(svg("text", { ...centre, y: y(0.47) }, "Nothing to plot yet"));
  return make("figure", { className: "panel" }, make("figcaption", {}, swatch(colour), name), plot);
}

button("train").onclick = () => attempt(() => request("POST", "training").then(refresh));
button("stop").onclick = () => attempt(() => request("DELETE", "training").then(refresh));
button("overlay").onclick = () => {
  const waiting = "The model is outlining each frame. This takes some seconds.";
  attempt(() => play(`${patientPath(choice.value)}/overlay`, `The model on ${choice.value}`, waiting, state.classes));
};

watchers.push((before) => {
  if (element("progress").hidden) return;
  const same = before?.model === state.model && before.labels === state.labels;
  if (same && before.training.busy === state.training.busy) showTraining();
  else showProgress();
});
