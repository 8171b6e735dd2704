// For the JavaScript that is shipped as it is written. Its types are in comments, where tsc checks them.

import shared from "../node/eslint.config.js";

export default [
  ...shared.map((part) => ({ ...part, files: ["*.js"] })),
  { rules: { "@typescript-eslint/explicit-function-return-type": "off", "no-undef": "off" } },
];
