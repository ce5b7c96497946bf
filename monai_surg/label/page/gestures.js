/** From a mouse, a pen and fingers to strokes, zooming and moving. */

/**
 * @import {Point} from "./mask.js"
 * @import {Viewport} from "./viewport.js"
 * @typedef {object} Stroke What one press does. Points are in the frame's pixels.
 * @property {(to: Point) => void} [move]
 * @property {(at: Point) => void} end
 * @property {() => void} [cancel]
 */

const [MIDDLE_BUTTON, RIGHT_BUTTON, PEN_ERASER] = [1, 2, 5];

/**
 * One pointer draws, and two fingers zoom and move. Once a pen has drawn, a finger may be a palm, and only moves.
 * @param {Viewport} viewport
 * @param {(at: Point, opposite: boolean) => Stroke | null} begin Null moves the picture instead.
 * @param {(at: Point | null) => void} hover
 */
export function listen(viewport, begin, hover) {
  const { container } = viewport;
  /** @type {Map<number, Point>} */
  const pressed = new Map();
  /** @type {Stroke | null} */
  let stroke = null;
  let [penSeen, penDown] = [false, false];

  function spread() {
    const [first, second = first] = pressed.values();
    const centre = { x: (first.x + second.x) / 2, y: (first.y + second.y) / 2 };
    return { centre, distance: Math.hypot(first.x - second.x, first.y - second.y) || 1 };
  }

  container.onpointerdown = (event) => {
    const [point, finger] = [viewport.onStage(event), event.pointerType === "touch"];
    if (finger && penDown) return;
    if (!finger) pressed.clear();
    penDown = event.pointerType === "pen";
    penSeen ||= penDown;
    container.setPointerCapture(event.pointerId);
    pressed.set(event.pointerId, point);
    stroke?.cancel?.();
    const moves = pressed.size > 1 || event.button === MIDDLE_BUTTON || (finger && penSeen);
    const opposite = event.button === RIGHT_BUTTON || event.button === PEN_ERASER || event.shiftKey || event.altKey;
    stroke = moves ? null : begin(viewport.inFrame(point), opposite);
  };

  container.onpointermove = (event) => {
    const point = viewport.onStage(event);
    hover(event.pointerType === "touch" && !stroke ? null : viewport.inFrame(point));
    if (!pressed.has(event.pointerId)) return;
    const before = spread();
    pressed.set(event.pointerId, point);
    if (stroke) return stroke.move?.(viewport.inFrame(point));
    const after = spread();
    viewport.zoom(after.distance / before.distance, before.centre, after.centre);
  };

  container.onpointerup = container.onpointercancel = (event) => {
    if (!pressed.delete(event.pointerId)) return;
    if (event.type === "pointerup") stroke?.end(viewport.inFrame(viewport.onStage(event)));
    else stroke?.cancel?.();
    [stroke, penDown] = [null, false];
  };

  container.onpointerleave = () => hover(null);
  container.oncontextmenu = (event) => event.preventDefault();
  container.addEventListener(
    "wheel",
    (event) => {
      event.preventDefault();
      const pixels = event.deltaY * (event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : 30);
      viewport.zoom(Math.exp(-pixels / (event.ctrlKey ? 100 : 400)), viewport.onStage(event));
    },
    { passive: false },
  );
}
