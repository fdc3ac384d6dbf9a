// Keeps the hook in a package script such as `NODE_OPTIONS=--experimental-vm-modules jest`.
"use strict";

const childProcess = require("child_process");
const { settings } = require("./recorder.cjs");

const OUTSIDE_QUOTES = /^((?:[^'"`\\]*[\s;&])?NODE_OPTIONS=)(?!.*NODE_OPTIONS)/;

exports.install = () => {
  const [, piece] = settings.additions.find(([name]) => name === "NODE_OPTIONS");
  if (process.platform === "win32" || piece.includes("'")) return;
  const { spawn } = childProcess;
  childProcess.spawn = function (...given) {
    const words = given[1];
    if (Array.isArray(words) && words.length === 2 && words[0] === "-c") {
      given[1] = ["-c", String(words[1]).replace(OUTSIDE_QUOTES, (start) => `${start}'${piece} '`)];
    }
    return spawn.apply(this, given);
  };
};
