// Node loads this into Gemini CLI while the sidecar's sandbox holds it.
//
// With `security.toolSandboxing` it starts a sandbox for each command, which cannot be done inside ours. No flag or
// variable turns that off, and it takes overriding settings only from root. So it reads its settings with that one off.
const fs = require("node:fs");
const { syncBuiltinESMExports } = require("node:module");

const read = fs.readFileSync;
fs.readFileSync = (path, ...rest) => {
  const text = read(path, ...rest);
  const isSettings = typeof text === "string" && /\/\.gemini\/settings\.json$/.test(path);
  return isSettings ? text.replace(/("toolSandboxing"\s*:\s*)true/, "$1false") : text;
};
syncBuiltinESMExports();

// It starts itself a second time, with this variable. From then on the project's programs get the user's NODE_OPTIONS.
if (process.env.GEMINI_CLI_NO_RELAUNCH && process.env.NODE_OPTIONS) {
  process.env.NODE_OPTIONS = process.env.NODE_OPTIONS.replace(/ ?--require "[^"]*\/gemini\.cjs"/, "");
  if (!process.env.NODE_OPTIONS) delete process.env.NODE_OPTIONS;
}
