/** One frame's outlines: their history, and keeping them in this browser until the server has them. */

import { CONFLICT, framePath, request, ServerError } from "./api.js";
import { ask, messageOf, notify } from "./dialogs.js";
import { Mask } from "./mask.js";

/**
 * @import {Frame} from "./api.js"
 * @typedef {{x: number, y: number, positive: boolean, value: number}} Click
 * @typedef {{runs: number[], clicks: Click[]}} Step
 */

const MILLISECONDS_TO_RETRY = 2000;
const BACKUP = `unsent ${location.pathname} `;

/** The id of a frame whose outlines never reached the server, if there is one. */
export function unsentFrame() {
  return Object.keys(localStorage)
    .find((key) => key.startsWith(BACKUP))
    ?.slice(BACKUP.length);
}

/** @param {string} id */
export const forgetUnsent = (id) => localStorage.removeItem(BACKUP + id);

export class Drawing {
  /** @type {Step[]} */
  #steps;
  #at = 0;
  #revision;
  /** @type {number[]} The runs that the server has, or that it proposed. */
  #sent;
  #backup = "";
  #closed = false;
  /** @type {Promise<unknown>} */
  #queue = Promise.resolve();

  /**
   * @param {Frame} frame
   * @param {() => void} changed Called whenever the outlines, or whether they are kept, change.
   */
  constructor(frame, changed) {
    this.frame = frame;
    this.changed = changed;
    this.mask = new Mask(frame.width, frame.height, frame.mask);
    this.#steps = [{ runs: frame.mask, clicks: [] }];
    this.#sent = frame.mask;
    this.#revision = frame.revision;
  }

  get step() {
    return this.#steps[this.#at];
  }

  get canUndo() {
    return this.#at > 0;
  }

  get canRedo() {
    return this.#at < this.#steps.length - 1;
  }

  get unsent() {
    return this.step.runs !== this.#sent;
  }

  /** The values that the outlines hold. */
  get present() {
    return new Set(this.step.runs.filter((_, index) => index % 2 === 0));
  }

  /** Take up what was drawn on this frame before a reload, and did not reach the server. */
  restore() {
    const backup = JSON.parse(localStorage.getItem(BACKUP + this.frame.id) ?? "null");
    forgetUnsent(this.frame.id);
    if (!backup || String(backup.runs) === String(this.frame.mask)) return;
    this.#revision = backup.revision;
    this.mask.load(backup.runs);
    this.commit();
  }

  /**
   * Make what was painted on `mask` a step that can be undone.
   * @param {Click[]} clicks
   */
  commit(clicks = this.step.clicks) {
    const runs = this.mask.runs();
    if (clicks === this.step.clicks && String(runs) === String(this.step.runs)) return;
    this.#steps.splice(this.#at + 1, Infinity, { runs, clicks });
    this.move(1);
  }

  /** @param {number} by -1 undoes, 1 redoes, and 0 drops what was painted since the last step. */
  move(by) {
    this.#at = Math.min(Math.max(this.#at + by, 0), this.#steps.length - 1);
    this.mask.load(this.step.runs);
    this.#backUp();
    this.changed();
    this.#keep();
  }

  /**
   * Save the outlines as the frame's label. Return false if the user took another tab's outlines instead.
   * @param {string[]} classes Those that the user was shown.
   */
  save(classes) {
    return this.#inTurn(() => this.#send("label", classes));
  }

  /** Wait for what is being sent. */
  settled() {
    return this.#queue;
  }

  /** Wait for what is being sent, and stop trying again. What is left stays in the browser. */
  async close() {
    await this.#queue;
    this.#closed = true;
  }

  #keep() {
    this.#inTurn(async () => this.unsent && !this.#closed && this.#send("draft", [])).catch((error) => {
      const cause = error instanceof ServerError && error.status === 0 ? "" : messageOf(error); // that has its own notice
      notify("draft", `Your outlines are kept in this browser until the server can save them. ${cause}`);
      setTimeout(() => this.#keep(), MILLISECONDS_TO_RETRY);
    });
  }

  /**
   * @template T
   * @param {() => Promise<T>} work
   */
  #inTurn(work) {
    const done = this.#queue.then(work);
    this.#queue = done.catch(() => {});
    return done;
  }

  /**
   * @param {"draft" | "label"} kind
   * @param {string[]} classes
   * @returns {Promise<boolean>}
   */
  async #send(kind, classes, overwrite = false) {
    const { runs } = this.step;
    try {
      const body = { mask: runs, revision: this.#revision, classes, overwrite };
      this.#settle(runs, (await request("PUT", `${framePath(this.frame.id)}/${kind}`, body)).revision);
      return true;
    } catch (error) {
      if (!(error instanceof ServerError && error.status === CONFLICT)) throw error;
      const text = `${error.message} If you keep yours, the other is kept in the studies' history.`;
      const choice = await ask("Two versions of this frame", text, ["Show the other version", "Keep mine"]);
      if (choice === 1) return this.#send(kind, classes, true);
      /** @type {Frame} */
      const other = await request("GET", framePath(this.frame.id));
      this.#steps.splice(++this.#at, Infinity, { runs: other.mask, clicks: [] });
      this.mask.load(other.mask);
      this.#settle(other.mask, other.revision);
      return false;
    }
  }

  /**
   * @param {number[]} runs
   * @param {string} revision
   */
  #settle(runs, revision) {
    [this.#sent, this.#revision] = [runs, revision];
    this.#backUp();
    notify("draft", "");
    this.changed();
  }

  #backUp() {
    const key = BACKUP + this.frame.id;
    if (localStorage.getItem(key) === this.#backup) localStorage.removeItem(key);
    if (!this.unsent) return;
    this.#backup = JSON.stringify({ runs: this.step.runs, revision: this.#revision });
    try {
      localStorage.setItem(key, this.#backup);
    } catch {
      notify(
        "backup",
        "This browser's storage is full. Do not close the page until it says that the outlines are kept.",
      );
    }
  }
}
