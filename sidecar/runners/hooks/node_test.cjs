// The hook for `node --test`. It listens to the events that reporters get, in the process of each file of tests.
"use strict";

const path = require("path");
const { Readable } = require("stream");
const { inspect } = require("util");
const { Recorder, relative, seclude, selection } = require("./recorder.cjs");

const MOST_PRINTED = 100000;

exports.install = () => {
  const options = process.execArgv.join(" ");
  if (process.env.NODE_TEST_CONTEXT) {
    watchFile(relative(path.resolve(process.argv[1])));
  } else if (/test-isolation[= ]none/.test(options)) {
    seclude();
    watchRun(options, true);
  } else {
    watchRun(options, false);
  }
};

/** Passes on the events of this process's own run of tests. */
function listen(listener) {
  const { emit } = Readable.prototype;
  function spy(type, data) {
    try {
      if (typeof type === "string" && type.startsWith("test:")) listener(type, data);
    } catch {
      // A test with no result counts as not run.
    }
    return emit.apply(this, arguments);
  }
  function find() {
    if (this?.constructor?.name !== "TestsStream") return emit.apply(this, arguments);
    delete Readable.prototype.emit;
    this.emit = spy;
    return spy.apply(this, arguments);
  }
  Object.defineProperty(Readable.prototype, "emit", { value: find, configurable: true, writable: true });
}

function isLastEvent(type, data) {
  return type === "test:plan" && data.nesting === 0;
}

function described(error) {
  const cause = error?.code === "ERR_TEST_FAILURE" ? (error.cause ?? error.message) : error;
  return withoutNodesFrames(typeof cause === "string" ? cause : inspect(cause));
}

function withoutNodesFrames(text) {
  return text.replace(/\n\s+at .*\bnode:.*?( \{)?$/gm, "$1");
}

/** A listener that records each test under the titles of those around it. */
function recording(recorder, fileOf) {
  const titles = [];
  return (type, data) => {
    if (type === "test:start") titles[data.nesting] = data.name;
    if (type !== "test:pass" && type !== "test:fail") return;
    const error = data.details?.error;
    if (data.details?.type === "suite" && (!error || error.failureType === "subtestsFailed")) return;
    const isExcused = [data.skip, data.todo, data.expectFailure].some((mark) => mark !== undefined && mark !== false);
    const status = isExcused ? "skipped" : type === "test:pass" ? "passed" : "failed";
    const failure = error ? described(error) : "";
    recorder.case(fileOf(data), [...titles.slice(0, data.nesting), data.name], status, { failure });
  };
}

/** A listener that records the files whose process has failed though none of their tests has. */
function recordingCrashes(recorder) {
  const printed = new Map();
  const loaded = new Set();
  return (type, data) => {
    if (!data.file) return;
    const file = relative(path.resolve(data.file));
    if (type === "test:stderr") {
      const earlier = printed.get(file) ?? "";
      if (earlier.length < MOST_PRINTED) printed.set(file, earlier + data.message.replace(/\n?$/, "\n"));
    } else if (type !== "test:pass" && type !== "test:fail") {
      return;
    } else if (data.nesting > 0 || relative(path.resolve(data.name)) !== file) {
      loaded.add(file);
    } else if (type === "test:fail") {
      const failure = withoutNodesFrames(printed.get(file) ?? inspect(data.details.error));
      recorder.case(file, [], "failed", { failure, isLoadError: !loaded.has(file) });
    }
  };
}

function watchRun(options, runsTests) {
  const recorder = new Recorder("node", String(process.pid));
  const record = runsTests ? recording(recorder, (data) => relative(data.file)) : recordingCrashes(recorder);
  const hasThreshold = /--test-coverage-(lines|branches|functions)/.test(options);
  let hasEnded = false;
  listen((type, data) => {
    hasEnded ||= isLastEvent(type, data);
    record(type, data);
  });
  process.on("exit", (code) => recorder.end(hasEnded, code && hasThreshold));
}

function watchFile(file) {
  const isAnySelected = [...selection.files].some((name) => /\.[cm]?[jt]sx?$/.test(name));
  if (isAnySelected && !selection.files.has(file)) process.exit(0);
  seclude();
  const recorder = new Recorder("node", String(process.ppid));
  const record = recording(recorder, () => file);
  let hasTests = false;
  let hasEnded = false;
  listen((type, data) => {
    hasTests = true;
    hasEnded ||= isLastEvent(type, data);
    record(type, data);
  });
  process.on("beforeExit", () => (hasEnded = true));
  process.on("exit", (code) => {
    if (!code && !hasTests && hasEnded) recorder.case(file, [], "passed"); // to Node, a plain script is one test
    recorder.end(hasEnded || (!hasTests && code !== 0));
  });
}
