// Every Node process of the command loads this first. It adds no option, so the project's own reporters stay as they are.
"use strict";

function hookFor(script) {
  if (process.env.NODE_TEST_CONTEXT || process.execArgv.includes("--test")) return "./node_test.cjs";
  if (/\/vitest(\.mjs)?$/.test(script)) return "./vitest.cjs";
  if (/\/jest(\.js)?$|\/scripts\/test\.js$/.test(script)) return "./jest.cjs";
  if (/\/(npm|npm-cli|pnpm|yarn)(-[\d.]+)?(\.[cm]?js)?$/.test(script)) return "./package_manager.cjs";
  return undefined;
}

if (!process.env.ACP_SIDECAR_IN_TESTS) {
  try {
    const hook = hookFor((process.argv[1] || "").replace(/\\/g, "/"));
    if (hook && require("worker_threads").isMainThread) require(hook).install();
  } catch {
    // With no results, the exit code alone counts.
  }
}
