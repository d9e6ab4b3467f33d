// The end of a job's output, as it is written.

import { Refusal, blocks, pause, send } from "./api.js";
import { card, el } from "./dom.js";

const KEPT = 200_000;
const TERMINAL_CODES = /\x1b\[[0-9;?]*[A-Za-z]/g;

export function outputPane(jobPath, signal) {
  const [pane, remark] = [el("pre.output", { tabIndex: 0 }), el("span")];
  const decoder = new TextDecoder();
  let [text, offset, drawing] = ["", -KEPT, false];

  function draw() {
    const atEnd = pane.scrollTop + pane.clientHeight >= pane.scrollHeight - 20;
    // A carriage return starts a line again, as progress bars expect.
    const lines = text.replace(TERMINAL_CODES, "").split(/\r*\n/);
    pane.textContent = lines.map((line) => line.split("\r").findLast(Boolean) ?? "").join("\n");
    if (atEnd) pane.scrollTop = pane.scrollHeight;
    if (offset > KEPT) remark.textContent = "The end only. For all of it: ridge logs";
    drawing = false;
  }

  async function follow() {
    while (!signal.aborted) {
      try {
        const response = await send("GET", `${jobPath}/output`, { query: { offset, follow: true }, signal });
        offset = Number(response.headers.get("Ridge-Offset"));
        for await (const block of blocks(response)) {
          offset += block.length;
          text = (text + decoder.decode(block, { stream: true })).slice(-KEPT);
          if (!drawing) setTimeout(draw, 100);
          drawing = true;
        }
        return;
      } catch (error) {
        if (error instanceof Refusal) return remark.replaceChildren(error.message);
        await pause(1000);
      }
    }
  }

  follow();
  return card("Output", remark, pane);
}
