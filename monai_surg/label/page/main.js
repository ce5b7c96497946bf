/** Starting the page, and going between its screens by the address's fragment. */

import { button, element, find } from "./dom.js";
import { showEditor } from "./editor.js";
import { showFrames } from "./frames.js";
import { showProgress } from "./progress.js";
import { poll, state, watchers } from "./state.js";

/** @type {Record<string, (id?: string) => unknown>} */
const SCREENS = { label: showEditor, frames: showFrames, progress: showProgress };
const help = find("help-dialog", HTMLDialogElement);

function route() {
  const [wanted, id = ""] = location.hash.slice(1).split("/");
  const shown = Object.hasOwn(SCREENS, wanted) ? wanted : "label";
  for (const name of Object.keys(SCREENS)) {
    element(name).hidden = name !== shown;
    element(`tab-${name}`).ariaCurrent = name === shown ? "page" : null;
  }
  SCREENS[shown](decodeURIComponent(id));
}

button("help").onclick = () => help.showModal();
watchers.push((before) => {
  if (before) return;
  addEventListener("hashchange", route);
  route();
  if (state.labels === 0 && !localStorage.getItem("helped")) help.showModal();
});
help.onclose = () => localStorage.setItem("helped", "yes");
poll();
