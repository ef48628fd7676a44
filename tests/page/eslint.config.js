// Run from the repository's root, as `make lint-page` does: ESLint reads no file outside its working directory.

import js from "@eslint/js";
import globals from "globals";

/** @param {string} selector @param {string} message */
const forbid = (selector, message) => ({ selector, message });

// A line does one thing.
const plain = {
  "one-var": ["error", "never"],
  "max-len": ["error", 120],
  "no-nested-ternary": "error",
  "no-unused-expressions": "error",
  "no-restricted-syntax": [
    "error",
    forbid("SequenceExpression", "Write a block, with one statement a line."),
    forbid(":not(ExpressionStatement, ForStatement) > AssignmentExpression", "Assign in a statement of its own."),
    forbid("[left.type='ArrayPattern'][right.type='ArrayExpression']", "Assign one thing a line."),
    forbid("[id.type='ArrayPattern'][init.type='ArrayExpression']", "Declare one thing a line."),
  ],
};

export default [
  { ignores: ["**/uplot/"] },
  js.configs.recommended,
  { languageOptions: { globals: { ...globals.browser, uPlot: "readonly" } } },
  { rules: plain },
];
