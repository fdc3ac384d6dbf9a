import pytest

from tests.runners.helpers import PYTEST, PYTHON, UNITTEST, lacking_names, load_errors, run, statuses, write
from tests.support.jail import require_bubblewrap, require_layers
from tests.support.remote import remote_machine
from tests.support.toolchains import as_user, require

pytestmark = pytest.mark.slow

SUITE = {
    "calc.py": "def add(a, b):\n    return a + b\n\ndef slip():\n    return misspelt\n",
    "tests/__init__.py": "",
    "tests/test_broken.py": "from calc import absent\n",
    "tests/test_calc.py": """
        import os, unittest
        import calc

        class Calc(unittest.TestCase):
            def test_passes(self):
                self.assertEqual(calc.add(1, 1), 2)

            def test_fails(self):
                self.assertEqual(calc.add(1, 1), 3, "one and one")

            @unittest.skip("later")
            def test_skipped(self):
                pass

            @unittest.expectedFailure
            def test_expected(self):
                self.fail()

            def test_flaky(self):
                with open("runs", "a") as file:
                    file.write("x")
                self.assertEqual(os.path.getsize("runs") % 2, 0)

            def test_name(self):
                calc.subtract(1, 1)

            def test_keyword(self):
                calc.add(1, 1, carry=True)

            def test_slip(self):
                calc.slip()
    """,
}
FIRST_RUN = {"passes": "passed", "skipped": "skipped", "expected": "skipped"}
FIRST_RUN |= dict.fromkeys(["fails", "flaky", "name", "keyword", "slip"], "failed")
IN_PYTEST = "tests/test_calc.py::Calc::test_"
IN_UNITTEST = "tests.test_calc.Calc.test_"
BOTH = [pytest.param(PYTEST, IN_PYTEST, id="pytest"), pytest.param(UNITTEST, IN_UNITTEST, id="unittest")]
EITHER = [pytest.param(PYTEST, id="pytest"), pytest.param(UNITTEST, id="unittest")]


def first_run(prefix):
    return {prefix + name: status for name, status in FIRST_RUN.items()} | {"tests/test_broken.py": "failed"}


def one_test(*lines):
    body = "".join(f"        {line}\n" for line in lines)
    return f"import os, subprocess, sys, unittest\nclass T(unittest.TestCase):\n    def test_it(self):\n{body}"


@pytest.mark.parametrize(("command", "prefix"), [*BOTH, pytest.param(f"{PYTEST} -n 2", IN_PYTEST, id="xdist")])
async def test_each_test_has_its_result_and_can_be_selected(world, command, prefix):
    write(world, SUITE)
    result = await run(world, command)
    assert statuses(result) == first_run(prefix)
    assert load_errors(result) == {"tests/test_broken.py": "tests/test_broken.py"}
    assert lacking_names(result) == {"tests/test_broken.py", f"{prefix}name", f"{prefix}keyword"}
    failed = result.report.cases[f"{prefix}fails"]
    assert (failed.file, "one and one" in failed.output) == ("tests/test_calc.py", True)
    assert (result.report.has_finished, result.report.explains_exit_code) == (True, True)

    only = (f"{prefix}flaky", *(f"{prefix}gone_{number}" for number in range(5000)))
    again = await run(world, command, only=only)
    assert (again.report.ran, statuses(again)[f"{prefix}flaky"]) == ({f"{prefix}flaky"}, "passed")
    assert again.report.has_finished
    assert result.code == as_user(world, command, check=False).returncode


@pytest.mark.parametrize("place", ["copy", "sandbox", "sandbox in place", "layers", "layers in place", "remote"])
async def test_results_selection_and_log_are_the_same_in_every_place(world, place):
    write(world, SUITE)
    options = {"in_worktree": "in place" not in place, "log": world.root / "logs" / "check.log"}
    if place == "remote":
        remote_machine(world)
        options["machine"] = "box"
    elif place.startswith("layers"):
        await require_layers(world)
        world.make_repository()
    elif place.startswith("sandbox"):
        await require_bubblewrap(world)
    result = await run(world, f"{UNITTEST} 2>&1 | tail -1", only=(f"{IN_UNITTEST}fails",), **options)
    assert (result.code, statuses(result)) == (1, {f"{IN_UNITTEST}fails": "failed"})
    assert (result.report.has_finished, result.report.explains_exit_code) == (True, True)
    assert "one and one" in result.report.cases[f"{IN_UNITTEST}fails"].output
    assert "one and one" in options["log"].read_text()


@pytest.mark.parametrize("command", EITHER)
@pytest.mark.parametrize("text", [one_test("os._exit(0)"), "import os\nos._exit(0)\n"], ids=["test", "import"])
async def test_a_run_that_ends_early_has_not_finished(world, command, text):
    write(world, {"test_it.py": text})
    result = await run(world, command)
    assert (result.code, result.report.has_finished, result.report.explains_exit_code) == (0, False, False)


@pytest.mark.parametrize("command", [f"{PYTEST} -x tests/test_calc.py", f"{PYTEST} -x", f"{UNITTEST} -f"])
async def test_a_run_that_stops_at_a_failure_has_not_finished(world, command):
    write(world, SUITE)
    assert not (await run(world, command)).report.has_finished


@pytest.mark.parametrize("command", EITHER)
async def test_a_run_of_no_tests_is_an_empty_report(world, command):
    report = (await run(world, command)).report
    assert (report.cases, report.has_finished) == ({}, True)


async def test_a_command_with_no_known_runner_has_no_report(world):
    result = await run(world, f"{PYTHON} -c 'import unittest.mock; raise SystemExit(3)'")
    assert (result.code, result.report) == (3, None)


@pytest.mark.parametrize("command", EITHER)
async def test_a_runner_that_a_test_starts_is_no_part_of_the_results(world, command):
    inner = [f"assert subprocess.run({each!r}, shell=True, cwd='inner').returncode" for each in (PYTEST, UNITTEST)]
    write(world, {"test_it.py": one_test(*inner), "inner/test_inner.py": one_test("self.fail()")})
    result = await run(world, f"{command} test_it.py")
    assert (result.code, list(statuses(result).values())) == (0, ["passed"])


@pytest.mark.parametrize("command", EITHER)
@pytest.mark.parametrize("is_inline", [False, True])
async def test_the_users_path_and_sitecustomize_still_work(world, monkeypatch, command, is_inline):
    folder = world.project / "lib"
    test = one_test("assert sys.customised", f"assert os.environ['PYTHONPATH'] == '{folder}'")
    write(world, {"lib/sitecustomize.py": "import sys\nsys.customised = True\n", "test_it.py": test})
    if is_inline:
        command = f"PYTHONPATH={folder} {command}"
    else:
        monkeypatch.setenv("PYTHONPATH", str(folder))
    result = await run(world, command)
    assert (result.code, list(statuses(result).values())) == (0, ["passed"])


async def test_a_failed_class_fixture_fails_its_tests_and_a_subtest_its_parent(world):
    test = one_test("for n in (1, 2):", "    with self.subTest(n):", "        assert n == 2")
    test += "class U(T):\n    @classmethod\n    def setUpClass(cls):\n        raise OSError('no database')\n"
    write(world, {"test_it.py": test})
    result = await run(world, UNITTEST)
    assert statuses(result) == {"test_it.T.test_it": "failed", "test_it.U.test_it": "failed"}
    assert "no database" in result.report.cases["test_it.U.test_it"].output


async def test_the_unrun_half_of_a_command_is_never_excused(world):
    require(world, "make")
    write(world, {"test_it.py": one_test("self.fail()")})
    write(world, {"Makefile": f"last:\n\t@mkdir -p build\n\t{UNITTEST}\nfirst:\n\t{UNITTEST}\n\tmypy\n"})
    expected = {
        f"true && {UNITTEST}": True,
        "make last": True,
        f"{UNITTEST} && mypy": False,
        f"{UNITTEST} && {UNITTEST} other": False,
        f"{UNITTEST} && {PYTEST}": False,
        f"eval '{UNITTEST}' && {UNITTEST} other": False,
        f"{UNITTEST} || true": False,
        "make first": False,
        "make last first": False,
    }
    for line, decides in expected.items():
        result = await run(world, line)
        assert (line, list(statuses(result).values()), result.report.explains_exit_code) == (line, ["failed"], decides)
