// The form for whoever has no session.

import { signIn } from "./api.js";
import { h } from "./dom.js";
import { withCode } from "./widgets.js";

/**
 * @param {string} message
 * @param {() => void} onSignIn
 */
export function signInForm(message, onSignIn) {
  const token = h("input", {
    type: "password",
    autocomplete: "current-password",
    placeholder: "rl_…",
    ariaLabel: "Token",
    required: true,
  });
  const refusal = h("p.refusal", { role: "alert" }, withCode(message));
  /** @param {Event} event */
  function onsubmit(event) {
    event.preventDefault();
    refusal.replaceChildren();
    signIn(token.value, true).then(onSignIn, (error) => refusal.replaceChildren(...withCode(error.message)));
  }
  const advice = withCode(
    "Run `ranklog ui` and open the link that it prints. On a lab's daemon, you can also paste your account's token.",
  );
  const controls = h("div.row", token, h("button.main", "Sign in"));
  return h("form.empty", { onsubmit }, h("h1", "Sign in"), h("p", advice), controls, refusal);
}
