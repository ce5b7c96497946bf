/** The picture on Konva's stage, with its outlines and the tools' marks, zoomed and moved together. */

import { UNSURE } from "./mask.js";

/** @import {Area, Mask, Point} from "./mask.js" */

/** @type {typeof import("konva").default} */
export const Konva = Reflect.get(globalThis, "Konva");

const MOST_ZOOM = 16;
const [FILL, EDGE, HATCH] = [44, 255, 170]; // opacities

export class Viewport {
  #canvas = document.createElement("canvas");
  #picture = new Konva.Image({ image: undefined });
  #outlines = new Konva.Image({ image: this.#canvas });
  #below = new Konva.Layer({ listening: false });
  #field = { left: 0, top: 0, right: 1, bottom: 1 };
  #fitted = true;
  marks = new Konva.Layer({ listening: false });

  /**
   * @param {HTMLDivElement} container
   * @param {() => void} zoomed
   */
  constructor(container, zoomed) {
    this.container = container;
    this.zoomed = zoomed;
    this.stage = new Konva.Stage({ container, listening: false });
    this.stage.add(
      this.#below.add(this.#picture),
      new Konva.Layer({ listening: false }).add(this.#outlines),
      this.marks,
    );
    new ResizeObserver(() => this.#resize()).observe(container);
  }

  /** Screen pixels for each of the frame's. */
  get scale() {
    return this.stage.scaleX();
  }

  /**
   * @param {ImageBitmap | null} image
   * @param {Area} field The part of it to fit to the stage.
   */
  show(image, field) {
    this.stage.visible(image !== null);
    if (!image) return;
    [this.#canvas.width, this.#canvas.height] = [image.width, image.height];
    this.#picture.image(image);
    this.#field = field;
    this.#fitted = true;
    this.#resize();
  }

  /** @param {number} factor */
  brighten(factor) {
    this.#below.getNativeCanvasElement().style.filter = `brightness(${factor})`;
  }

  /** @param {boolean} visible */
  showOutlines(visible) {
    this.#outlines.visible(visible);
    this.marks.visible(visible);
  }

  /**
   * Draw each class as a tint with a solid edge, and what is unsure as hatching.
   * @param {Mask} mask
   * @param {Map<number, number[]>} colours
   * @param {Area} changed
   */
  paint({ width, height, values }, colours, changed = { left: 0, top: 0, right: width, bottom: height }) {
    const edge = Math.max(Math.round(height / 280), 1);
    const [left, top] = [Math.max(changed.left - edge, 0), Math.max(changed.top - edge, 0)];
    const [right, bottom] = [Math.min(changed.right + edge, width), Math.min(changed.bottom + edge, height)];
    if (right <= left || bottom <= top) return;
    const image = new ImageData(right - left, bottom - top);
    const { data } = image;
    const table = Array.from({ length: 256 }, (_, value) => colours.get(value) ?? [128, 128, 128]);
    for (let y = top, out = 0; y < bottom; y++) {
      for (let x = left, at = y * width + left; x < right; x++, at++, out += 4) {
        const value = values[at];
        if (value === 0) continue;
        const inner =
          (x < edge || values[at - edge] === value) &&
          (x >= width - edge || values[at + edge] === value) &&
          (y < edge || values[at - edge * width] === value) &&
          (y >= height - edge || values[at + edge * width] === value);
        const colour = table[value];
        data[out] = colour[0];
        data[out + 1] = colour[1];
        data[out + 2] = colour[2];
        data[out + 3] = !inner ? EDGE : value === UNSURE && (x + y) % (10 * edge) < 2 * edge ? HATCH : FILL;
      }
    }
    this.#canvas.getContext("2d")?.putImageData(image, left, top);
    this.#outlines.getLayer()?.batchDraw();
  }

  /**
   * @param {{clientX: number, clientY: number}} event
   * @returns {Point} Where it happened on the stage, in screen pixels.
   */
  onStage({ clientX, clientY }) {
    const { left, top } = this.container.getBoundingClientRect();
    return { x: clientX - left, y: clientY - top };
  }

  /**
   * @param {Point} point On the stage.
   * @returns {Point}
   */
  inFrame({ x, y }) {
    return { x: (x - this.stage.x()) / this.scale, y: (y - this.stage.y()) / this.scale };
  }

  fit() {
    const { left, top, right, bottom } = this.#field;
    const [width, height] = [this.stage.width(), this.stage.height()];
    const scale = Math.min(width / (right - left), height / (bottom - top));
    const centre = this.stage.getTransform().point({ x: (left + right) / 2, y: (top + bottom) / 2 });
    this.zoom(scale / this.scale, centre, { x: width / 2, y: height / 2 });
    this.#fitted = true;
  }

  /**
   * Zoom by `factor`, and move what was at `from` on the stage to `to`. The picture never leaves the stage.
   * @param {number} factor
   * @param {Point} from
   * @param {Point} to
   */
  zoom(factor, from = { x: this.stage.width() / 2, y: this.stage.height() / 2 }, to = from) {
    const { stage } = this;
    const { width, height } = this.#canvas;
    const least = Math.min(stage.width() / width, stage.height() / height);
    if (!(least > 0)) return;
    const scale = Math.min(Math.max(this.scale * factor, least), MOST_ZOOM * least);
    const held = this.inFrame(from);
    /** @type {(wanted: number, spare: number) => number} */
    const within = (wanted, spare) => (spare > 0 ? spare / 2 : Math.min(Math.max(wanted, spare), 0));
    stage.scale({ x: scale, y: scale });
    stage.x(within(to.x - held.x * scale, stage.width() - width * scale));
    stage.y(within(to.y - held.y * scale, stage.height() - height * scale));
    this.#fitted &&= factor === 1;
    this.zoomed();
  }

  #resize() {
    const { clientWidth: width, clientHeight: height } = this.container;
    if (!(width && height)) return;
    this.stage.size({ width, height });
    if (this.#fitted) this.fit();
    else this.zoom(1);
  }
}
