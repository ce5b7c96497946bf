/** Notices, questions and the video player. */

import { download, ServerError } from "./api.js";
import { element, find, make, swatch } from "./dom.js";

/** @type {Map<string, {text: string, shown: HTMLElement}>} */
const notices = new Map();

/**
 * Show `text` in place of the last notice on its topic. An empty text removes that. A closed one stays closed.
 * @param {string} topic
 * @param {string} text
 * @param {"danger" | "warning"} tone
 */
export function notify(topic, text, tone = "danger") {
  if ((notices.get(topic)?.text ?? "") === text) return;
  notices.get(topic)?.shown.remove();
  const shown = make("p", { className: `notice ${tone}` }, make("span", {}, text));
  shown.append(make("button", { onclick: () => shown.remove() }, "Close"));
  notices.set(topic, { text, shown });
  if (text) element("notices").append(shown);
}

/** @param {unknown} error */
export const messageOf = (error) => (error instanceof Error ? error.message : String(error));

/**
 * Do what the user asked for, and say so if it fails.
 * @param {() => Promise<unknown>} action
 */
export async function attempt(action) {
  notify("action", "");
  try {
    await action();
  } catch (error) {
    notify(error instanceof ServerError && error.status === 0 ? "server" : "action", messageOf(error));
  }
}

/**
 * Ask a question, and return the index of the choice, or -1 if it was dismissed.
 * @param {string} title
 * @param {string} text
 * @param {string[]} choices
 * @returns {Promise<number>}
 */
export function ask(title, text, choices) {
  const dialog = find("question", HTMLDialogElement);
  element("question-title").textContent = title;
  element("question-text").textContent = text;
  element("question-choices").replaceChildren(...choices.map((choice) => make("button", { value: choice }, choice)));
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => resolve(choices.indexOf(dialog.returnValue)), { once: true });
  });
}

let played = 0;

/**
 * Play a clip that the server makes.
 * @param {string} path
 * @param {string} title
 * @param {string} waiting What to say until it comes.
 * @param {import("./api.js").LabelClass[]} legend
 */
export async function play(path, title, waiting, legend = []) {
  const [dialog, video, turn] = [find("player", HTMLDialogElement), find("video", HTMLVideoElement), ++played];
  element("player-title").textContent = title;
  element("player-wait-text").textContent = waiting;
  element("player-legend").replaceChildren(
    ...legend.map(({ name, colour }) => make("span", {}, swatch(colour), " ", name)),
  );
  [video.hidden, element("player-wait").hidden] = [true, false];
  dialog.onclose = () => video.pause();
  dialog.showModal();
  try {
    const clip = await download(path);
    if (turn !== played || !dialog.open) return;
    URL.revokeObjectURL(video.src);
    video.src = URL.createObjectURL(clip);
    [video.hidden, element("player-wait").hidden] = [false, true];
  } catch (error) {
    if (turn === played) dialog.close();
    throw error;
  }
}
