import pytest

from tests.runners.helpers import PYTEST, load_errors, run, statuses, write
from tests.runners.test_python import SUITE, one_test
from tests.support.jail import require_layers
from tests.support.remote import remote_machine

UNKNOWN = f"eval 'PYTHONPATH= {PYTEST} --continue-on-collection-errors --junitxml=out/report.xml'"
"""Without its hook, pytest is a runner that only writes a file."""
OLD = '<testsuite name="old"><testcase name="stale"><failure/></testcase></testsuite>'
IN_CALC = "tests.test_calc.Calc::test_"


@pytest.mark.parametrize("place", ["in place", "layers in place", "remote"])
async def test_each_test_has_its_result_from_the_files_of_this_run(world, place):
    write(world, SUITE | {"out/old.xml": OLD, "out/report.xml": OLD})
    if place == "remote":
        remote_machine(world)
    elif place == "layers in place":
        await require_layers(world)
        world.make_repository()
    result = await run(world, UNKNOWN, machine="box" if place == "remote" else None)
    expected = {"passes": "passed", "skipped": "skipped", "expected": "skipped"}
    expected |= dict.fromkeys(["fails", "flaky", "name", "keyword", "slip"], "failed")
    assert statuses(result) == {IN_CALC + name: each for name, each in expected.items()} | {
        "pytest::tests.test_broken": "failed"
    }
    assert list(load_errors(result)) == ["pytest::tests.test_broken"]
    assert "one and one" in result.report.cases[f"{IN_CALC}fails"].output
    assert (result.report.has_finished, result.report.explains_exit_code) == (True, False)
    if place == "in place":
        assert statuses(await run(world, UNKNOWN, only=(f"{IN_CALC}flaky",)))[f"{IN_CALC}flaky"] == "passed"


async def test_a_known_runners_own_file_is_not_counted_again(world):
    write(world, {"test_it.py": one_test("pass")})
    result = await run(world, f"eval '{PYTEST} --junitxml=report.xml'")
    assert statuses(result) == {"test_it.py::T::test_it": "passed"}
    assert "test_it" in (world.project / "report.xml").read_text()


@pytest.mark.parametrize(
    "line",
    [
        "mkdir build; cat old.xml > build/old.xml",
        'echo "<coverage/>" > coverage.xml',
        "ln -s old.xml link.xml",
        'echo "<!DOCTYPE a [<!ENTITY b SYSTEM \\"old.xml\\">]><testsuite>&b;</testsuite>" > new.xml',
    ],
)
async def test_a_copied_fixture_or_another_kind_of_file_is_no_report(world, line):
    write(world, {"old.xml": OLD})
    result = await run(world, f"eval '{line}'")
    assert (result.code, result.report) == (0, None)


@pytest.mark.parametrize(("text", "has_finished"), [("<testsuites/>", True), ("<testsuites><testsuite", False)])
async def test_a_file_with_no_tests_is_an_empty_report(world, text, has_finished):
    report = (await run(world, f"eval 'echo \"{text}\" > report.xml'")).report
    assert (report.cases, report.has_finished) == ({}, has_finished)
