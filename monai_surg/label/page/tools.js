/** What a press on the picture does with each tool, and the marks that show it. */

import { framePath, request } from "./api.js";
import { attempt } from "./dialogs.js";
import { UNSURE } from "./mask.js";
import { Konva } from "./viewport.js";

/**
 * @import {Click, Drawing} from "./drawing.js"
 * @import {Stroke} from "./gestures.js"
 * @import {Area, Point} from "./mask.js"
 * @import {Viewport} from "./viewport.js"
 * @typedef {object} Editor What the tools need of the screen.
 * @property {(changed: Area) => void} paint
 * @property {(remark?: string) => void} update
 * @property {(value: number) => void} choose
 */

const [DRAG, NEAR] = [14, 14]; // screen pixels: a longer press is a box, and a nearer corner closes a polygon
const MOST_CLICKS = 50;
const LINE = { stroke: "white", strokeWidth: 2, strokeScaleEnabled: false, shadowColor: "black", shadowBlur: 2 };

/** @type {(a: Point, b: Point) => number} */
const distance = (a, b) => Math.hypot(a.x - b.x, a.y - b.y);

export class Tools {
  tool = "add";
  value = 0;
  /** The brush's width, in screen pixels. */
  size = 28;
  /** @type {Point[]} */
  corners = [];
  /** @type {Click[]} Those that the server has yet to answer. */
  waiting = [];
  /** Resolves when it has answered them all. */
  answered = Promise.resolve();
  #fixed = new Konva.Group();
  #box = new Konva.Rect({ ...LINE, dash: [6, 4], visible: false });
  #ring = new Konva.Circle({ ...LINE, strokeWidth: 1.5, visible: false });

  /**
   * @param {Viewport} viewport
   * @param {Editor} editor
   */
  constructor(viewport, editor) {
    this.viewport = viewport;
    this.editor = editor;
    viewport.marks.add(this.#fixed, this.#box, this.#ring);
  }

  get paints() {
    return this.tool === "brush" || this.tool === "eraser";
  }

  /**
   * @param {Drawing} drawing
   * @param {Point} at
   * @param {boolean} opposite Whether to remove where the tool would add.
   * @returns {Stroke | null}
   */
  begin(drawing, at, opposite) {
    if (this.tool === "move") return null;
    if (this.paints) return this.#paint(drawing, at, this.tool === "eraser" || opposite ? 0 : this.value);
    if (this.tool === "polygon") return { end: (corner) => this.#addCorner(drawing, corner) };
    return this.#prompt(drawing, at, this.tool === "add" && !opposite);
  }

  /** @param {Point | null} at */
  hover(at) {
    this.#ring.setAttrs({ visible: this.paints && at !== null, radius: this.size / 2 / this.viewport.scale, ...at });
  }

  /** @param {Drawing} drawing */
  closePolygon(drawing) {
    const corners = this.corners.splice(0);
    if (corners.length > 2) drawing.mask.fill(corners, this.value);
    drawing.commit();
    this.editor.update();
  }

  /**
   * Show the chosen class's clicks, and the polygon so far.
   * @param {Drawing | null} drawing
   */
  drawMarks(drawing) {
    const unit = 1 / this.viewport.scale;
    const clicking = this.tool === "add" || this.tool === "remove";
    this.#fixed.destroyChildren();
    for (const click of [...(clicking && drawing ? drawing.step.clicks : []), ...this.waiting]) {
      if (click.value !== this.value) continue;
      const opacity = this.waiting.includes(click) ? 0.55 : 1;
      const mark = new Konva.Group({ x: click.x + 0.5, y: click.y + 0.5, scaleX: unit, scaleY: unit, opacity });
      mark.add(
        new Konva.Circle({ ...LINE, strokeWidth: 1.5, radius: 7, fill: click.positive ? "#0b7a4b" : "#c62828" }),
      );
      mark.add(new Konva.Path({ ...LINE, data: click.positive ? "M-4 0h8M0-4v8" : "M-4 0h8" }));
      this.#fixed.add(mark);
    }
    this.#fixed.add(new Konva.Line({ ...LINE, points: this.corners.flatMap(({ x, y }) => [x, y]) }));
    for (const [index, corner] of this.corners.entries()) {
      this.#fixed.add(new Konva.Circle({ ...LINE, ...corner, radius: (index ? 3 : 8) * unit, fill: "#0065a1" }));
    }
  }

  /**
   * @param {Drawing} drawing
   * @param {Point} start
   * @param {number} value
   * @returns {Stroke}
   */
  #paint(drawing, start, value) {
    let last = start;
    const move = (/** @type {Point} */ to) => {
      this.editor.paint(drawing.mask.stroke(last, to, Math.max(this.size / 2 / this.viewport.scale, 0.75), value));
      last = to;
    };
    move(start);
    return { move, end: () => drawing.commit(), cancel: () => drawing.move(0) };
  }

  /**
   * @param {Drawing} drawing
   * @param {Point} corner
   */
  #addCorner(drawing, corner) {
    const near = (/** @type {Point | undefined} */ other, /** @type {number} */ pixels) =>
      other !== undefined && distance(corner, other) * this.viewport.scale < pixels;
    const repeated = near(this.corners.at(-1), NEAR / 3);
    if (this.corners.length > 2 && (repeated || near(this.corners[0], NEAR))) return this.closePolygon(drawing);
    if (!repeated) this.corners.push(corner);
    this.editor.update();
  }

  /**
   * @param {Drawing} drawing
   * @param {Point} start
   * @param {boolean} positive
   * @returns {Stroke}
   */
  #prompt(drawing, start, positive) {
    const dragged = (/** @type {Point} */ to) => positive && distance(start, to) * this.viewport.scale > DRAG;
    const cancel = () => void this.#box.hide();
    return {
      cancel,
      move: (to) => {
        this.#box.setAttrs({ ...start, width: to.x - start.x, height: to.y - start.y, visible: dragged(to) });
      },
      end: (at) => {
        cancel();
        const under = drawing.mask.at(start);
        if (dragged(at)) return this.#ask(drawing, at, true, [start.x, start.y, at.x, at.y].map(Math.round));
        if (under === undefined) return;
        if (positive && under === this.value)
          return this.editor.update("That is outlined already. Remove takes it away.");
        if (!positive && under === 0) return this.editor.update("Nothing is outlined there.");
        if (!positive && under === UNSURE) return this.editor.update("The eraser takes away what is marked unsure.");
        if (!positive) this.editor.choose(under);
        this.#ask(drawing, start, positive);
      },
    };
  }

  /**
   * Send a click or a box once the earlier ones are answered. Painting can go on meanwhile.
   * @param {Drawing} drawing
   * @param {Point} at
   * @param {boolean} positive
   * @param {number[]} [box]
   */
  #ask(drawing, at, positive, box) {
    const { value } = this;
    const click = { x: Math.floor(at.x), y: Math.floor(at.y), positive, value };
    this.waiting.push(click);
    this.editor.update();
    const send = async () => {
      const own = [...drawing.step.clicks.filter((other) => other.value === value), click].slice(-MOST_CLICKS);
      const body = { mask: drawing.step.runs, value, box, clicks: own.map(({ x, y, positive }) => [x, y, positive]) };
      const answer = await request("POST", `${framePath(drawing.frame.id)}/click`, body);
      drawing.mask.merge(body.mask, answer.mask);
      drawing.commit(box ? undefined : [...drawing.step.clicks, click]);
    };
    this.answered = this.answered.then(async () => {
      await attempt(send);
      this.waiting.shift();
      this.editor.update();
    });
  }
}
