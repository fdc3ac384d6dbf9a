// Writing one process's results, in the format that `sidecar/runners/records.py` reads.
"use strict";

const { closeSync, openSync, writeSync } = require("fs"); // taken now, since tests replace them with mocks
const path = require("path");
const settings = require("./settings.json");

const { stringify } = JSON;
const INSIDE = "ACP_SIDECAR_IN_TESTS";
const HALF_OUTPUT = 16000;

/** A file's name from the command's working folder. */
function relative(file) {
  return path.relative(settings.cwd, file.replace(/^file:\/\//, "")).split(path.sep).join("/");
}

function idOf(file, titles) {
  const id = titles.length ? `${file}::${titles.join(" > ")}` : file;
  return id.split(settings.cwd + path.sep).join("");
}

/** Takes the hooks out of the tests' sight, so that a runner which a test starts is no part of the results. */
function seclude() {
  process.env[INSIDE] = "1";
  for (const [name, piece, separator] of settings.additions) {
    if (process.env[name] === piece) {
      delete process.env[name];
    } else if (name in process.env) {
      process.env[name] = process.env[name].split(piece + separator).join("").split(separator + piece).join("");
    }
  }
}

/** The tests that the caller has asked for. */
const selection = {
  ids: new Set(settings.only),
  files: new Set(settings.only.map((id) => id.split("::")[0])),

  /** Those of the items that are in a selected file, or all if there is none. */
  among(items, fileOf) {
    const chosen = items.filter((item) => this.files.has(relative(fileOf(item))));
    return chosen.length ? chosen : items;
  },

  /** A pattern for their full titles, however the runner joins those. There is none if a whole file is wanted. */
  pattern() {
    if (!settings.only.length || settings.only.some((id) => !id.includes("::"))) return undefined;
    const escaped = settings.only.map((id) => id.slice(id.indexOf("::") + 2).replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"));
    return `(?:${escaped.join("|").replace(/ > /g, " (?:> )?")})\\s*$`;
  },

  leavesOut(id, file) {
    return this.ids.size > 0 && !this.ids.has(id) && !this.ids.has(file);
  },
};

/** The first file in a stack trace. */
function placeOf(stack) {
  const found = /^\s+at (?:.*\()?((?:file:\/\/)?\/[^\n]*?):\d+:\d+/m.exec(stack);
  return found ? relative(found[1]) : "";
}

/** It is cut at line ends, since a cut secret could not be masked. */
function clipped(text) {
  if (text.length <= 2 * HALF_OUTPUT) return text;
  const head = text.slice(0, Math.max(text.lastIndexOf("\n", HALF_OUTPUT), 0));
  const tail = text.slice(-HALF_OUTPUT).replace(/^.*/, "");
  return `${head}\n[…]${tail}`;
}

class Recorder {
  constructor(runner, invocation) {
    const name = require("crypto").randomBytes(8).toString("hex");
    this.path = path.join(settings.records, name);
    this.count = 0;
    this.failures = 0;
    this.write({ runner, invocation: invocation || name });
  }

  write(record) {
    const line = `${stringify({ n: this.count++, ...record })}\n`;
    try {
      const descriptor = openSync(this.path, "a");
      writeSync(descriptor, line);
      closeSync(descriptor);
    } catch {
      // The gap in the numbers marks the run as unfinished.
    }
  }

  /** `failure` is the text of its errors, each with its stack, and `printed` is what else it has said. */
  case(file, titles, status, { failure = "", printed = "", isLoadError = false } = {}) {
    const id = idOf(file, titles);
    if (status !== "failed") {
      if (status === "passed" || !selection.leavesOut(id, file)) this.write({ id, status, file });
      return;
    }
    this.failures += 1;
    const plain = failure.replace(/\x1b\[[\d;]*m/g, "");
    this.write({
      id,
      status,
      file,
      output: clipped(`${plain}\n${printed}`),
      is_load_error: isLoadError,
      error: plain.split(/^\s+at /m)[0].slice(0, 2000),
      place: placeOf(plain),
    });
  }

  end(hasFinished, hasOtherFailure = false) {
    this.write({ end: hasFinished ? "finished" : "stopped", has_other_failure: Boolean(hasOtherFailure) });
  }
}

module.exports = { Recorder, relative, seclude, selection, settings };
