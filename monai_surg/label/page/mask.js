/** A label map, and painting on it. */

/**
 * @typedef {{x: number, y: number}} Point In the frame's pixels, where the first pixel's centre is (0.5, 0.5).
 * @typedef {{left: number, top: number, right: number, bottom: number}} Area
 */

export const UNSURE = 255;

export class Mask {
  /**
   * @param {number} width
   * @param {number} height
   * @param {number[]} runs
   */
  constructor(width, height, runs) {
    this.width = width;
    this.height = height;
    this.values = new Uint8Array(width * height);
    this.load(runs);
  }

  /** @param {number[]} runs */
  load(runs) {
    for (let index = 0, at = 0; index < runs.length; at += runs[index + 1], index += 2) {
      this.values.fill(runs[index], at, at + runs[index + 1]);
    }
  }

  runs() {
    const { values } = this;
    const runs = [];
    for (let start = 0, at = 1; at <= values.length; at++) {
      if (at === values.length || values[at] !== values[start]) {
        runs.push(values[start], at - start);
        start = at;
      }
    }
    return runs;
  }

  /** @param {Point} point */
  at({ x, y }) {
    return x >= 0 && y >= 0 && x < this.width && y < this.height
      ? this.values[Math.floor(y) * this.width + Math.floor(x)]
      : undefined;
  }

  /**
   * Make the change from `before` to `after`, and leave what has been painted elsewhere since.
   * @param {number[]} before
   * @param {number[]} after
   */
  merge(before, after) {
    const [old, changed] = [before, after].map((runs) => new Mask(this.width, this.height, runs).values);
    for (let at = 0; at < old.length; at++) if (old[at] !== changed[at]) this.values[at] = changed[at];
  }

  /** @param {number} value */
  clear(value) {
    this.values = this.values.map((own) => (own === value ? 0 : own));
  }

  /**
   * Paint a line with round ends.
   * @param {Point} from
   * @param {Point} to
   * @param {number} radius
   * @param {number} value
   * @returns {Area} What it may have changed.
   */
  stroke(from, to, radius, value) {
    const area = this.#around([from, to], radius);
    const [across, down] = [to.x - from.x, to.y - from.y];
    for (let row = area.top; row < area.bottom; row++) {
      for (let column = area.left; column < area.right; column++) {
        const [x, y] = [column + 0.5 - from.x, row + 0.5 - from.y];
        const along = Math.min(Math.max((x * across + y * down) / (across ** 2 + down ** 2 || 1), 0), 1);
        if ((x - along * across) ** 2 + (y - along * down) ** 2 <= radius ** 2) {
          this.values[row * this.width + column] = value;
        }
      }
    }
    return area;
  }

  /**
   * Paint the pixels whose centres lie inside a polygon.
   * @param {Point[]} corners
   * @param {number} value
   */
  fill(corners, value) {
    const { top, bottom } = this.#around(corners, 0);
    for (let row = top; row < bottom; row++) {
      const y = row + 0.5;
      const crossings = corners.flatMap((from, index) => {
        const to = corners[(index + 1) % corners.length];
        return from.y <= y === to.y <= y ? [] : [from.x + ((y - from.y) / (to.y - from.y)) * (to.x - from.x)];
      });
      const ends = crossings.sort((a, b) => a - b).map((x) => Math.min(Math.max(Math.round(x), 0), this.width));
      for (let index = 0; index < ends.length; index += 2) {
        this.values.fill(value, row * this.width + ends[index], row * this.width + ends[index + 1]);
      }
    }
  }

  /**
   * @param {Point[]} points
   * @param {number} margin
   * @returns {Area}
   */
  #around(points, margin) {
    const [xs, ys] = [points.map(({ x }) => x), points.map(({ y }) => y)];
    return {
      left: Math.max(Math.floor(Math.min(...xs) - margin), 0),
      top: Math.max(Math.floor(Math.min(...ys) - margin), 0),
      right: Math.min(Math.ceil(Math.max(...xs) + margin), this.width),
      bottom: Math.min(Math.ceil(Math.max(...ys) + margin), this.height),
    };
  }
}
