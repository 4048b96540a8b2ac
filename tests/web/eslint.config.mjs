import { createRequire } from "node:module";

const require = createRequire(new URL("../.tools/web/", import.meta.url));
const [js, typed] = [require("@eslint/js"), require("typescript-eslint")];
const used = ["URL", "console", "document", "localStorage", "process", "window"];

export default typed.config(
  {
    files: ["services/console/assets/*.js"],
    extends: [js.configs.recommended, typed.configs.strictTypeChecked],
    languageOptions: { parserOptions: { projectService: true } },
    // The type checker knows the browser's names.
    rules: { "no-undef": "off" },
  },
  {
    files: ["tests/**/*.mjs"],
    extends: [js.configs.recommended],
    languageOptions: { globals: Object.fromEntries(used.map((name) => [name, "readonly"])) },
  },
);
