// Run from the repository's root, as `make lint-page` does: ESLint reads no file outside its working directory.

import js from "@eslint/js";
import globals from "globals";

export default [
  { ignores: ["**/uplot/"] },
  js.configs.recommended,
  { languageOptions: { globals: { ...globals.browser, uPlot: "readonly" } } },
  { rules: { "one-var": ["error", "never"], "max-len": ["error", 120] } },
];
