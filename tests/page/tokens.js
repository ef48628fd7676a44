// Prints the tokens of the script on standard input, one to a line, with no comments or spaces.

import { readFileSync } from "node:fs";
import { tokenize } from "espree";

const tokens = tokenize(readFileSync(0, "utf8"), { ecmaVersion: "latest", sourceType: "module" });
console.log(tokens.map((token) => token.value).join("\n"));
