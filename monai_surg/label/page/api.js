/** Requests to the server, and the shapes of its answers. */

/**
 * @typedef {{name: string, value: number, colour: number[]}} LabelClass
 * @typedef {{busy: boolean, progress: number, automatic: boolean, obstacle: string, error: string, longer: string}} Training
 * @typedef {object} State
 * @property {LabelClass[]} classes
 * @property {number} labels
 * @property {number} patients
 * @property {number} labelledPatients
 * @property {{ready: boolean, problem: string}} clicks
 * @property {string | null} model
 * @property {Training} training
 * @typedef {object} Frame
 * @property {string} id
 * @property {string} patient
 * @property {number} width
 * @property {number} height
 * @property {boolean} video
 * @property {import("./mask.js").Area} field The part that the camera filled.
 * @property {number[]} mask Run lengths: value, count, value, count, ...
 * @property {"draft" | "label" | "proposal" | "empty"} origin
 * @property {string} revision
 * @property {string[]} missing The classes that were added since its label was saved.
 * @typedef {"new" | "labelled" | "draft" | "incomplete" | "skipped" | "not_surgery"} FrameState
 * @typedef {{id: string, state: FrameState, labelled: boolean}} Listed
 * @typedef {{name: string, side: "train" | "val" | "test" | null, seen: boolean, frames: Listed[]}} Patient
 * @typedef {{labels: number, dice: Record<string, number>}} Scores
 * @typedef {{advice: string, score: string, folder: string | null, matches: Scores[], models: Scores[]}} Progress
 */

export const CONFLICT = 409;

export class ServerError extends Error {
  /**
   * @param {number} status 0 if the server did not answer.
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/**
 * @param {string} method
 * @param {string} path Below api/.
 * @param {object} [body]
 */
async function send(method, path, body) {
  const content = body && { body: JSON.stringify(body), headers: { "Content-Type": "application/json" } };
  const response = await fetch(`api/${path}`, { method, ...content }).catch(() => {
    throw new ServerError(
      0,
      "The server does not answer. Start it again with the same command, and this page goes on.",
    );
  });
  if (response.ok) return response;
  const { detail } = await response.json().catch(() => ({}));
  const unexplained = `The server could not do that (error ${response.status}). Its terminal may say why.`;
  throw new ServerError(response.status, typeof detail === "string" ? detail : unexplained);
}

/**
 * @param {string} method
 * @param {string} path
 * @param {object} [body]
 */
export const request = async (method, path, body) => (await send(method, path, body)).json();

/** @param {string} path */
export const download = async (path) => (await send("GET", path)).blob();

/** @param {string} id */
export const framePath = (id) => `frames/${encodeURIComponent(id)}`;

/** @param {string} name */
export const patientPath = (name) => `patients/${encodeURIComponent(name)}`;
