/** The server's state, asked for every little while, and the line in the header that sums it up. */

import { request } from "./api.js";
import { messageOf, notify } from "./dialogs.js";
import { counted, element, find } from "./dom.js";

/** @import {State} from "./api.js" */

const MILLISECONDS_BETWEEN = 1500;

/** @type {State} */
export let state;

/** @type {((before: State | undefined) => void)[]} */
export const watchers = [];

let [asked, answered] = [0, 0];

export async function refresh() {
  const turn = ++asked;
  const answer = await request("GET", "state");
  if (turn < answered) return; // a later request overtook it
  const before = state;
  [state, answered] = [answer, turn];
  notify("server", "");
  if (JSON.stringify(before) === JSON.stringify(state)) return;
  const { training, clicks } = state;
  element("status-text").textContent = `${counted(state.labels, "label")} · ${summary()}`;
  const bar = find("status-bar", HTMLProgressElement);
  [bar.hidden, bar.value] = [!training.busy, training.progress];
  notify("clicks", clicks.problem, "warning");
  notify("training", training.error && `Training failed, and your labels are safe. ${training.error}`);
  for (const watcher of watchers) watcher(before);
}

export async function poll() {
  await refresh().catch((error) => notify("server", messageOf(error)));
  setTimeout(poll, MILLISECONDS_BETWEEN);
}

function summary() {
  const { training, model, patients, labelledPatients } = state;
  if (training.busy)
    return training.automatic ? (model ? "Learning" : "Training the first model") : "Training a longer model";
  if (model) return `Model ${model} is ready`;
  if (patients < 2) return "A model needs a second patient";
  return labelledPatients < 2 ? "A model trains after two patients" : "No model yet";
}
