import pytest

from tests.runners.helpers import load_errors, run, statuses, write
from tests.support.toolchains import as_user, require

SUITE = """
    add_test(NAME passes COMMAND sh -c :)
    add_test(NAME "fails(a+b)" COMMAND sh -c "echo one and one; exit 1")
    add_test(NAME skipped COMMAND sh -c "exit 77")
    set_tests_properties(skipped PROPERTIES SKIP_RETURN_CODE 77)
    add_test(NAME disabled COMMAND sh -c :)
    set_tests_properties(disabled PROPERTIES DISABLED ON)
    add_test(NAME flaky COMMAND sh -c "rm ran || { touch ran; exit 1; }")
    add_test(NAME missing COMMAND ./absent)
"""
FIRST_RUN = {"passes": "passed", "skipped": "skipped", "disabled": "skipped"}
FIRST_RUN |= dict.fromkeys(["fails(a+b)", "flaky", "missing"], "failed")
CTEST = "ctest --test-dir build"


def configure(world, tests):
    require(world, "cmake", "ctest", "make")
    write(
        world, {"CMakeLists.txt": f"cmake_minimum_required(VERSION 3.20)\nproject(a NONE)\nenable_testing()\n{tests}"}
    )
    as_user(world, "cmake -S . -B build")


@pytest.mark.parametrize("command", [CTEST, f"{CTEST} -j 3", "make -C build test"])
async def test_each_test_has_its_result_and_can_be_selected(world, command):
    configure(world, SUITE)
    result = await run(world, command)
    assert (statuses(result), load_errors(result)) == (FIRST_RUN, {"missing": ""})
    assert result.report.cases["fails(a+b)"].output == "one and one\nCTest: Failed"
    assert result.report.has_finished
    assert result.report.explains_exit_code or command.startswith("make")

    again = await run(world, CTEST, only=("flaky", "fails(a+b)"))
    assert statuses(again) == {"flaky": "passed", "fails(a+b)": "failed"}


async def test_a_test_that_ctest_repeats_until_it_passes_has_passed(world):
    configure(world, SUITE)
    result = await run(world, f"{CTEST} -R flaky --repeat until-pass:2")
    assert (result.code, statuses(result), result.report.has_finished) == (0, {"flaky": "passed"}, True)


async def test_a_run_that_stops_at_a_failure_has_not_finished(world):
    configure(world, SUITE)
    assert not (await run(world, f"{CTEST} --stop-on-failure")).report.has_finished


async def test_a_run_of_no_tests_is_an_empty_report(world):
    configure(world, "")
    result = await run(world, CTEST)
    assert (result.code, result.report.cases, result.report.has_finished) == (0, {}, True)
