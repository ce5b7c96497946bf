/** The list of classes, and adding one. */

import { request } from "./api.js";
import { messageOf } from "./dialogs.js";
import { button, element, find, make, swatch } from "./dom.js";
import { UNSURE } from "./mask.js";
import { refresh, state } from "./state.js";

let listed = "";

/**
 * @param {number} chosen
 * @param {Set<number>} drawn The values that the frame's outlines hold.
 * @param {(value: number) => void} choose
 */
export function showClasses(chosen, drawn, choose) {
  const entries = state.classes.map((each, index) => ({ ...each, key: index < 9 ? String(index + 1) : "" }));
  if (entries.length && entries.every(({ value }) => value !== UNSURE)) {
    entries.push({ name: "Unsure", value: UNSURE, colour: [150, 150, 150], key: "u" });
  }
  const list = element("classes");
  if (listed !== JSON.stringify(entries)) {
    listed = JSON.stringify(entries);
    list.replaceChildren();
    for (const { name, value, colour, key } of entries) {
      const parts = [swatch(colour), make("span", { className: "name" }, name), make("span", { className: "drawn" })];
      const made = make("button", { value: String(value), onclick: () => choose(value) }, ...parts);
      if (key) made.append(make("kbd", { ariaHidden: "true" }, key.toUpperCase()));
      made.dataset.key = key;
      list.append(made);
    }
  }
  for (const each of list.querySelectorAll("button")) {
    each.ariaPressed = String(Number(each.value) === chosen);
    each.children[2].textContent = drawn.has(Number(each.value)) ? "✓" : "";
  }
}

/** @returns {Promise<number | null>} The new class's value, or null if the user changed their mind. */
export function askForClass() {
  const [dialog, name] = [find("class-dialog", HTMLDialogElement), find("class-name", HTMLInputElement)];
  const refusal = element("class-error");
  [name.value, refusal.hidden, element("class-note").hidden] = ["", true, state.labels === 0];
  button("class-cancel").onclick = () => dialog.close();
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => resolve(null);
    element("class-form").onsubmit = async (event) => {
      event.preventDefault();
      try {
        const { value } = await request("POST", "classes", { name: name.value });
        await refresh();
        resolve(value);
        dialog.close();
      } catch (error) {
        [refusal.textContent, refusal.hidden] = [messageOf(error), false];
      }
    };
  });
}
