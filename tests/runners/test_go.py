import pytest

from tests.runners.helpers import lacking_names, load_errors, run, statuses, write
from tests.support.remote import remote_machine
from tests.support.toolchains import RUNNERS, require

pytestmark = pytest.mark.slow

SUITE = {
    "calc.go": "package calc\n\nfunc Add(a, b int) int { return a + b }\n",
    "calc_test.go": """
        package calc

        import ("fmt"; "os"; "testing")

        func TestPasses(t *testing.T) { fmt.Print("no newline") }
        func TestFails(t *testing.T) { t.Parallel(); t.Error("one and one") }
        func TestSkipped(t *testing.T) { t.Skip("later") }
        func TestTable(t *testing.T) {
            t.Parallel()
            t.Run("a b", func(t *testing.T) { t.Log("--- FAIL: TestQuoted (0.00s)") })
            t.Run("c", func(t *testing.T) { t.Fatal("another") })
        }
        func TestFlaky(t *testing.T) {
            if os.Remove("ran") != nil { os.WriteFile("ran", nil, 0o600); t.Fail() }
        }
    """,
    "broken/broken_test.go": 'package broken\n\nimport "testing"\n\nfunc TestName(t *testing.T) { Absent() }\n',
    "bare/bare.go": "package bare\n",
}
IN_CALC = "example.com/calc::Test"
FIRST_RUN = {"Passes": "passed", "Table/a_b": "passed", "Skipped": "skipped"}
FIRST_RUN |= dict.fromkeys(["Fails", "Table", "Table/c", "Flaky"], "failed")
FIRST_RUN = {IN_CALC + name: status for name, status in FIRST_RUN.items()} | {"example.com/calc/broken": "failed"}


@pytest.fixture(autouse=True)
def module(world, monkeypatch):
    """The tests share one cache, so that the standard library is compiled once."""
    require(world, "go", "make")
    monkeypatch.setenv("GOCACHE", str(RUNNERS / "go-build"))
    monkeypatch.setenv("GOPROXY", "off")
    write(world, {"go.mod": "module example.com/calc\n\ngo 1.19\n"})
    mode = world.home / ".config" / "go" / "telemetry" / "mode"
    mode.parent.mkdir(parents=True)
    mode.write_text("off")


def one_test(body, more=""):
    imports = 'import ("os"; "testing")\nvar _ = os.Args'
    return {"it_test.go": f"package calc\n{imports}\nfunc TestIt(t *testing.T) {{ {body} }}\n{more}\n"}


@pytest.mark.parametrize("command", ["go test ./...", "go test -json ./...", "make test", "make -C . flags"])
async def test_each_test_has_its_result_and_can_be_selected(world, command):
    recipe = "flags:\n\tgo build $(GOFLAGS) .\n" if "flags" in command else "test:\n"
    write(world, SUITE | {"Makefile": f"{recipe}\tgo test ./...\n"})
    result = await run(world, command)
    assert statuses(result) == FIRST_RUN
    assert load_errors(result) == {"example.com/calc/broken": "broken"}
    assert lacking_names(result) == {"example.com/calc/broken"}
    failed = result.report.cases[f"{IN_CALC}Fails"]
    assert (failed.file, failed.output.strip()) == ("calc_test.go", "calc_test.go:6: one and one")
    assert result.report.has_finished
    assert result.report.explains_exit_code or "flags" in command

    again = await run(world, command, only=(f"{IN_CALC}Flaky",))
    assert (again.report.ran, statuses(again)[f"{IN_CALC}Flaky"]) == ({f"{IN_CALC}Flaky"}, "passed")


@pytest.mark.parametrize("flags", ["", "-json"])
async def test_parallel_tests_that_speak_in_turns_each_keep_their_output(world, flags):
    other = """
var started, first, second = make(chan int), make(chan int), make(chan int)
func TestOther(t *testing.T) { t.Parallel(); <-started; t.Error("other"); first <- 1; <-second }
"""
    write(world, one_test('t.Parallel(); started <- 1; <-first; t.Error("own"); second <- 1', other))
    cases = (await run(world, f"go test {flags} -parallel 2 ./...")).report.cases
    said = [cases[IN_CALC + name].output.split()[1:] for name in ("It", "Other")]
    assert said == [["own"], ["other"]]


async def test_the_cache_replays_nothing_and_stored_flags_still_count(world):
    write(world, one_test(""))
    write(world, {"tagged_test.go": '//go:build own\npackage calc\nimport "testing"\nfunc TestOwn(t *testing.T) {}\n'})
    (world.home / ".config" / "go" / "env").write_text("GOFLAGS=-tags=own\n")
    for _ in range(2):
        result = await run(world, "go test ./...")
        assert result.report.ran == {f"{IN_CALC}It", f"{IN_CALC}Own"}
        assert "(cached)" not in result.output.text()


@pytest.mark.parametrize(
    ("files", "code", "expected"),
    [
        (one_test("", "func init() { os.Exit(0) }"), 0, {}),
        (one_test("", "func TestMain(m *testing.M) { os.Exit(0) }"), 0, {}),
        (one_test("os.Exit(0)"), 1, {f"{IN_CALC}It": "failed"}),
        (one_test("os.Exit(1)"), 1, {f"{IN_CALC}It": "failed"}),
        (one_test("", 'func init() { panic("early") }'), 1, {"example.com/calc": "failed"}),
    ],
)
async def test_a_run_that_ends_early_has_not_finished(world, files, code, expected):
    write(world, files)
    result = await run(world, "go test ./...")
    assert (result.code, statuses(result), result.report.has_finished) == (code, expected, False)


async def test_a_failure_that_the_exit_code_hides_is_reported(world):
    write(world, one_test("t.Fail()", "func TestMain(m *testing.M) { m.Run(); os.Exit(0) }"))
    result = await run(world, "go test ./...")
    assert (result.code, statuses(result), result.report.explains_exit_code) == (0, {f"{IN_CALC}It": "failed"}, False)


async def test_a_run_of_no_tests_is_an_empty_report(world):
    write(world, {"calc.go": SUITE["calc.go"]})
    report = (await run(world, "go test ./...")).report
    assert (report.cases, report.has_finished) == ({}, True)


async def test_other_commands_of_go_decide_as_before(world):
    write(world, {"main.go": 'package main\nimport "fmt"\nfunc main() { fmt.Printf("%d", "x") }\n'})
    result = await run(world, '[ -z "$(go build . 2>&1)" ] || exit 9; go vet .')
    assert (result.code, result.report) == (1, None)


async def test_a_wrapper_that_drops_the_flags_leaves_the_exit_code(world):
    write(world, one_test("") | {"Makefile": "test:\n\tGOFLAGS= go test ./...\n"})
    result = await run(world, "make test")
    assert (result.code, result.report) == (0, None)


async def test_results_come_from_a_remote_machine(world):
    write(world, SUITE)
    remote_machine(world)
    line = f"GOCACHE={RUNNERS}/go-build XDG_CONFIG_HOME={world.home}/.config GOFLAGS=-mod=mod go test ./... | tail -1"
    result = await run(world, line, machine="box")
    assert (result.code, statuses(result)) == (1, FIRST_RUN)


async def test_a_package_whose_import_does_not_compile_lacks_no_name(world):
    write(world, SUITE | {"bare/bare.go": "package bare\nvar X = misspelt\n"})
    write(world, {"user/user_test.go": 'package user\nimport _ "example.com/calc/bare"\n'})
    result = await run(world, "go test ./bare ./broken ./user")
    assert load_errors(result) == {f"example.com/calc/{name}": name for name in ("bare", "broken", "user")}
    assert lacking_names(result) == {"example.com/calc/broken"}
    assert "misspelt" in result.report.cases["example.com/calc/user"].output
