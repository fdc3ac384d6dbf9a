// The hook for vitest. `--reporter` would replace the reporters of the project's config, so it wraps `Vitest.start`.
"use strict";

const { pathToFileURL } = require("url");
const { Recorder, relative, seclude, selection } = require("./recorder.cjs");

exports.install = () => {
  globalThis[Symbol.for("acp-sidecar.vitest")] = wrap;
  const { noDeprecation } = process;
  process.noDeprecation = true;
  try {
    require("module").register("./vitest_loader.mjs", pathToFileURL(__filename));
  } finally {
    process.noDeprecation = noDeprecation;
  }
  seclude();
};

function wrap({ prototype }) {
  const { start, runFiles } = prototype;
  prototype.start = async function (...given) {
    const recorder = new Recorder("vitest");
    let hasEnded = false;
    try {
      const result = await start.apply(this, given);
      hasEnded = true;
      return result;
    } catch (error) {
      hasEnded = error?.code === "VITEST_FILES_NOT_FOUND";
      throw error;
    } finally {
      try {
        record(this, recorder, hasEnded);
      } catch {
        recorder.end(false);
      }
    }
  };
  if (!runFiles || !selection.ids.size) return;
  prototype.runFiles = function (specifications, ...rest) {
    const pattern = selection.pattern();
    if (pattern && this.configOverride && !this.config.testNamePattern) {
      this.configOverride.testNamePattern = new RegExp(pattern);
    }
    const chosen = selection.among(specifications, (each) => each.moduleId ?? each[1]);
    return runFiles.call(this, chosen, ...rest);
  };
}

function record(vitest, recorder, hasEnded) {
  const { bail, coverage } = vitest.config;
  const files = vitest.state.getFiles();
  const haveAllRun = files.map((file) => recordTask(recorder, relative(file.filepath), file, [])).every(Boolean);
  const hasBailed = bail > 0 && recorder.failures >= bail;
  const hasUncheckedThreshold = recorder.failures > 0 && coverage?.enabled && coverage.thresholds;
  const hasStrayErrors = vitest.state.getUnhandledErrors().length > 0 && !vitest.config.dangerouslyIgnoreUnhandledErrors;
  recorder.end(hasEnded && haveAllRun && !hasBailed, hasUncheckedThreshold || hasStrayErrors);
}

/** Returns whether it, and all in it, has come to an end. `inherited` is the failure of a hook around it. */
function recordTask(recorder, file, task, titles, inherited = "") {
  const state = task.result?.state ?? task.mode;
  const failure = state === "fail" ? (task.result.errors ?? []).map(described).join("\n\n") : "";
  const printed = (task.logs ?? []).map((log) => log.content).join("");
  const hasEnded = ["pass", "fail", "skip", "todo"].includes(state);
  if (task.tasks) {
    if (failure) {
      recorder.case(file, titles, "failed", { failure, printed, isLoadError: !titles.length && !task.tasks.length });
    }
    const ends = task.tasks.map((each) => recordTask(recorder, file, each, [...titles, each.name], failure || inherited));
    return hasEnded && (state === "skip" || state === "todo" || ends.every(Boolean));
  }
  if (state === "fail" || (inherited && state !== "pass")) {
    recorder.case(file, titles, "failed", { failure: failure || inherited, printed });
    return true;
  }
  if (hasEnded) recorder.case(file, titles, state === "pass" && !task.fails ? "passed" : "skipped");
  return hasEnded;
}

function described(error) {
  const frames = String(error?.stack ?? "").split("\n").filter((line) => /^\s+at /.test(line));
  const ownFrames = frames.filter((line) => !/node_modules\/@?vitest|node:internal|<anonymous>\)$/.test(line));
  return [`${error?.name ?? "Error"}: ${error?.message ?? error}`, error?.diff, ...ownFrames].filter(Boolean).join("\n");
}
