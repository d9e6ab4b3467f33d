import { Refusal } from "./api.js";
import { el } from "./dom.js";

// Calls `act` with the fields' values and the pressed button's value, and shows what it refuses.
export function form(selector, act, ...content) {
  const problem = el("p.problem", { role: "alert" });
  const fields = el("fieldset", ...content);
  async function onsubmit(event) {
    event.preventDefault();
    const values = Object.fromEntries(new FormData(event.target));
    problem.textContent = "";
    fields.disabled = true;
    try {
      await act(values, event.submitter?.value);
    } catch (error) {
      problem.textContent = error instanceof Refusal ? error.message : "The manager does not answer.";
    } finally {
      fields.disabled = false;
    }
  }
  return el(selector, { onsubmit }, fields, problem);
}
