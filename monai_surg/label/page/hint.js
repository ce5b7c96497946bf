/** The line above the picture, which says what to do next. */

import { make } from "./dom.js";
import { state } from "./state.js";

/**
 * @param {import("./drawing.js").Drawing} drawing
 * @param {import("./tools.js").Tools} tools
 * @returns {(Node | string)[]}
 */
export function hint({ frame, present, canUndo }, { tool, value, corners, waiting }) {
  if (!state.classes.length) return ["Press ", bold("New class"), " to name the first structure to outline."];
  const name = state.classes.find((each) => each.value === value)?.name;
  const what = name ? ["the ", bold(name)] : ["what you ", bold("cannot judge")];
  const click = matchMedia("(pointer: coarse)").matches ? "Tap" : "Click";
  if (waiting.length && !state.clicks.ready) return ["The model for clicks is still loading. The brush works already."];
  if (tool === "move") return ["Drag the picture. Pinch or scroll to zoom."];
  if (tool === "eraser") return ["Rub out any outline."];
  if (tool === "brush") return ["Paint over ", ...what, name ? "." : ". The model learns nothing from those pixels."];
  if (tool === "polygon") {
    return corners.length > 2
      ? [`${click} the first corner again to finish.`]
      : [`${click} corners around `, ...what, "."];
  }
  if (tool === "remove") return [`${click} the middle of a part that is outlined and should not be.`];
  if (!canUndo && frame.missing.length) {
    return [
      "You saved this frame before adding ",
      bold(frame.missing.join(", ")),
      ". Outline that if you see it, and save.",
    ];
  }
  if (!present.has(value))
    return [`${click} the middle of `, ...what, ", or drag a box around it. If it is not here, choose the next."];
  const lead = canUndo
    ? ""
    : { proposal: "The model's proposal. ", label: "Your saved label. ", draft: "", empty: "" }[frame.origin];
  return [`${lead}${click} any part of `, ...what, " that is missing, or use Remove. Then check the other classes."];
}

/** @param {string} text */
const bold = (text) => make("b", {}, text);
