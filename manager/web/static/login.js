import { post, session } from "./api.js";
import { el, field } from "./dom.js";
import { form } from "./form.js";

export function loginPage(enter) {
  async function logIn(credentials) {
    session.start((await post("/login", credentials)).token);
    enter();
  }
  const content = form("form.card.login", logIn,
    el("h1", "Log in"),
    field("User", el("input", { name: "user", autocomplete: "username", autocapitalize: "none", required: true })),
    field("Password", el("input", { name: "password", type: "password", autocomplete: "current-password", required: true })),
    el("button.primary", "Log in"),
    el("p.aside", "No password here? Run ", el("code", "ridge dashboard"), " and open the link that it prints."));
  return { content };
}
