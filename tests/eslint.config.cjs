const { configs } = require("@eslint/js");
const { browser, node } = require("globals");

const IN_BROWSER = ["cli/src/dashboard/page/*.js", "**/hostile.js"];

module.exports = [
  configs.recommended,
  { files: IN_BROWSER, languageOptions: { globals: browser } },
  { ignores: IN_BROWSER, languageOptions: { globals: node } },
  { rules: { "no-unused-vars": ["error", { ignoreRestSiblings: true }] } },
];
