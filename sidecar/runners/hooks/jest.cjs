// The hook for jest, and the reporter that it adds to the project's own once jest has read its config.
"use strict";

const Module = require("module");
const { Recorder, relative, seclude, selection } = require("./recorder.cjs");

const STATUSES = { passed: "passed", failed: "failed" };
let recorder;

class Reporter {
  constructor(config) {
    this.config = config;
    this.files = 0;
  }

  onTestResult(_test, result) {
    this.files += 1;
    const file = relative(result.testFilePath);
    for (const each of result.testResults) {
      const status = each.failing && each.status === "passed" ? "skipped" : STATUSES[each.status] || "skipped";
      const failure = withoutJestsFrames((each.failureMessages || []).join("\n\n"));
      recorder.case(file, [...each.ancestorTitles, each.title], status, { failure });
    }
    if (result.testExecError) {
      const failure = withoutJestsFrames(result.failureMessage || String(result.testExecError.message));
      recorder.case(file, [], "failed", { failure, isLoadError: !result.testResults.length });
    }
  }

  onRunComplete(_contexts, results) {
    if (this.hasEnded) return; // `--bail` ends it twice
    this.hasEnded = true;
    const hasThreshold = this.config.collectCoverage && this.config.coverageThreshold;
    const hasFinished = !results.wasInterrupted && this.files >= results.numTotalTestSuites;
    recorder.end(hasFinished, (hasThreshold && recorder.failures > 0) || results.runExecError);
  }
}

function withoutJestsFrames(text) {
  return text.replace(/\n\s+at .*(node_modules\/@?jest|node:internal|<anonymous>\)$).*/gm, "");
}

function withReporter(configs) {
  const config = { ...configs.globalConfig };
  config.reporters = [...(config.reporters || [["default", {}]]), [__filename, {}]];
  if (selection.ids.size) {
    config.testNamePattern = config.testNamePattern || selection.pattern();
    selectFiles(config.testSequencer);
  }
  return { ...configs, globalConfig: Object.freeze(config) };
}

function selectFiles(sequencer) {
  try {
    const exported = require(sequencer);
    const { prototype } = exported.default || exported;
    const { sort } = prototype;
    prototype.sort = function (tests) {
      return sort.call(this, selection.among(tests, (test) => test.path));
    };
  } catch {
    // Every file is loaded then.
  }
}

function wrapped(readConfigs) {
  return (options, ...rest) => {
    if (recorder || options.showConfig || options.listTests || options.clearCache) return readConfigs(options, ...rest);
    recorder = new Recorder("jest");
    seclude();
    const configs = readConfigs(options, ...rest);
    return configs.then ? configs.then(withReporter) : withReporter(configs);
  };
}

module.exports = Reporter;
module.exports.install = () => {
  const load = Module._load;
  Module._load = function (request, ...rest) {
    const exported = load.call(this, request, ...rest);
    if (request !== "jest-config" || !exported.readConfigs) return exported;
    return Object.create(exported, { readConfigs: { value: wrapped(exported.readConfigs), enumerable: true } });
  };
};
