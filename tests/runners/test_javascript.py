import json

import pytest

from tests.runners.helpers import lacking_names, load_errors, run, statuses, write
from tests.support.remote import remote_machine
from tests.support.toolchains import RUNNERS, as_user, require

pytestmark = pytest.mark.slow

COMMANDS = {"vitest": "vitest run --globals", "jest": "jest", "node": "node --test"}
EACH = pytest.mark.parametrize("runner", COMMANDS)
CALC = """
    const assert = require("assert");
    const fs = require("fs");
    const calc = require("./calc.js");
    describe("calc", () => {
      it("passes", () => assert.equal(calc.add(1, 1), 2));
      it("fails (a+b)", () => assert.equal(calc.add(1, 1), 3, "one and one"));
      it.skip("skipped", () => {});
      it("flaky", () => {
        fs.appendFileSync("runs", "x");
        assert.equal(fs.statSync("runs").size % 2, 0);
      });
      it("name", () => calc.subtract(1, 1));
      it("slip", () => calc.slip());
    });
"""
SUITE = {"calc.test.js": CALC, "broken.test.js": 'require("./absent.js");', "other.test.js": 'it("runs", () => {});'}
IN_CALC = "calc.test.js::calc > "
FIRST_RUN = {f"{IN_CALC}{name}": "failed" for name in ("fails (a+b)", "flaky", "name", "slip")}
FIRST_RUN |= {f"{IN_CALC}passes": "passed", f"{IN_CALC}skipped": "skipped"}
FIRST_RUN |= {"broken.test.js": "failed", "other.test.js::runs": "passed"}


def project(world, runner, tests, script=None):
    """Its tests run with `npm test`."""
    require(world, "node", "npm")
    if runner != "node":
        program = RUNNERS / "node_modules" / ".bin" / runner
        if not program.exists():
            pytest.skip(f"needs {runner}: run tests/runners/install")
        (world.bin / runner).symlink_to(program)
    header = 'const { describe, it } = require("node:test");' if runner == "node" else ""
    write(world, {name: header + text for name, text in tests.items()})
    package = {"scripts": {"test": script or COMMANDS[runner]}, "jest": {"cacheDirectory": str(world.root / "jest")}}
    calc = "exports.add = (a, b) => a + b;\nexports.slip = () => misspelt;\n"
    write(world, {"package.json": json.dumps(package), "calc.js": calc, ".npmrc": "update-notifier=false"})


@EACH
async def test_each_test_has_its_result_and_can_be_selected(world, runner):
    project(world, runner, SUITE)
    result = await run(world, "npm test")
    assert (result.code, statuses(result)) == (1, FIRST_RUN)
    assert load_errors(result) == {"broken.test.js": "broken.test.js"}
    assert lacking_names(result) == {"broken.test.js", f"{IN_CALC}name"}
    failed = result.report.cases[f"{IN_CALC}fails (a+b)"]
    assert (failed.file, "one and one" in failed.output, "misspelt" in failed.output) == ("calc.test.js", True, False)
    assert (result.report.has_finished, result.report.explains_exit_code) == (True, True)

    only = {f"{IN_CALC}flaky": "passed", f"{IN_CALC}fails (a+b)": "failed"}
    again = await run(world, COMMANDS[runner], only=tuple(only))
    assert only.items() <= statuses(again).items()
    assert {case.file for case in again.report.cases.values()} == {"calc.test.js"}
    assert runner == "node" or statuses(again) == only
    assert again.report.has_finished


@EACH
async def test_a_run_of_no_tests_is_an_empty_report(world, runner):
    project(world, runner, {})
    result = await run(world, COMMANDS[runner] + ("" if runner == "node" else " --passWithNoTests"))
    assert (result.code, result.report.cases, result.report.has_finished) == (0, {}, True)


@pytest.mark.parametrize(
    ("runner", "text"),
    [
        ("node", 'it("first", () => {}); it("exits", () => process.exit(0));'),
        ("node", "process.exit(0);"),
        ("jest", 'it("first", () => {}); it("exits", () => process.exit(0));'),
        ("vitest", 'it("first", () => {}); it("exits", () => process.reallyExit(0));'),
    ],
)
async def test_a_run_that_ends_early_has_not_finished(world, runner, text):
    project(world, runner, {"it.test.js": text})
    report = (await run(world, COMMANDS[runner])).report
    assert (report.has_finished, report.explains_exit_code) == (False, False)


@pytest.mark.parametrize(("runner", "options"), [("vitest", "--bail=1"), ("jest", "--bail --runInBand")])
async def test_a_run_that_stops_at_a_failure_has_not_finished(world, runner, options):
    project(world, runner, {f"{name}.test.js": CALC for name in "abcd"})
    result = await run(world, f"{COMMANDS[runner]} {options}")
    assert "failed" in statuses(result).values()
    assert not result.report.has_finished


@EACH
async def test_the_projects_own_reports_and_options_stay_and_a_tests_runner_is_left_out(world, runner):
    test = """
        it("starts a runner", () => {
          const { NODE_TEST_CONTEXT, ...env } = process.env;
          require("assert").equal(env.NODE_OPTIONS, "--no-warnings");
          require("child_process").execSync("node --test --test-reporter=tap inner.js", { env });
        });
    """
    options = {
        "vitest": "",
        "jest": "--json --outputFile=own.txt",
        "node": "--test-reporter=junit --test-reporter-destination=own.txt",
    }
    script = f"NODE_OPTIONS=--no-warnings {COMMANDS[runner]} {options[runner]}"
    project(world, runner, {"it.test.js": test, "inner.js": ""}, script)
    write(world, {"vitest.config.mjs": 'export default {test: {reporters: [["junit", {outputFile: "own.txt"}]]}};'})
    result = await run(world, "npm test")
    assert (result.code, statuses(result)) == (0, {"it.test.js::starts a runner": "passed"})
    assert "starts a runner" in (world.project / "own.txt").read_text()


async def test_an_error_outside_the_tests_is_not_put_down_to_them(world):
    test = 'it("fails", () => { Promise.reject(new Error("stray")); throw new Error("own"); });'
    project(world, "vitest", {"it.test.js": test})
    result = await run(world, COMMANDS["vitest"])
    assert (statuses(result), result.report.explains_exit_code) == ({"it.test.js::fails": "failed"}, False)


async def test_node_reports_modules_subtests_and_plain_scripts_on_a_remote_machine(world):
    project(world, "node", {})
    nested = 'import test from "node:test"; test("a", async (t) => { await t.test("b", { todo: true }, () => x); });'
    write(world, {"test/nested.mjs": nested, "test/plain.js": "", "test/link.mjs": 'import { absent } from "fs";'})
    remote_machine(world)
    result = await run(world, "npm test | tail -1", machine="box")
    expected = {"test/nested.mjs::a": "passed", "test/nested.mjs::a > b": "skipped", "test/plain.js": "passed"}
    assert statuses(result) == expected | {"test/link.mjs": "failed"}
    assert lacking_names(result) == {"test/link.mjs"}
    assert (result.code, result.report.explains_exit_code) == (
        as_user(world, "node --test", check=False).returncode,
        True,
    )


async def test_any_other_node_program_has_no_report(world):
    require(world, "node")
    result = await run(world, "node -e 'process.exit(3)'")
    assert (result.code, result.report) == (3, None)


async def test_a_file_that_throws_after_it_has_declared_tests_did_not_load(world):
    project(world, "node", {"it.test.js": 'it("never runs", () => {}); throw new Error("at the top");'})
    result = await run(world, "node --test")
    assert (result.code, statuses(result)["it.test.js"]) == (1, "failed")
    assert "at the top" in result.report.cases["it.test.js"].output


async def test_a_file_whose_tests_are_all_filtered_out_has_finished(world):
    project(world, "node", {"it.test.js": 'it("a", () => {}); describe.skip("b", () => {});'})
    report = (await run(world, "node --test --test-name-pattern=nothing")).report
    assert (report.ran, report.has_finished) == (set(), True)


async def test_results_come_out_of_the_sandbox_and_build_caches_are_off(layered):
    project(layered, "node", SUITE, '[ "$TURBO_FORCE$NX_SKIP_NX_CACHE" = truetrue ] && node --test')
    assert statuses(await run(layered, "npm test", in_worktree=True)) == FIRST_RUN
