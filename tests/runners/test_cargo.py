import os

import pytest

from tests.runners.helpers import lacking_names, load_errors, run, statuses, write
from tests.support.toolchains import as_user, require

pytestmark = pytest.mark.slow

LIBRARY = """
    /// ```
    /// assert_eq!(calc::add(1, 1), 2);
    /// ```
    pub fn add(a: i32, b: i32) -> i32 { a + b }
    #[cfg(test)]
    mod checks;
"""
CHECKS = """
    #[test] fn passes() { println!("noise"); }
    #[test] fn fails() { assert_eq!(crate::add(1, 1), 3, "one and one"); }
    #[test] #[ignore = "later"] fn skipped() {}
    #[test] #[should_panic] fn panics() { panic!() }
    #[test] fn flaky() {
        if std::fs::remove_file("ran").is_err() { std::fs::write("ran", "").unwrap(); panic!("another") }
    }
"""
SUITE = {"src/lib.rs": LIBRARY, "src/checks.rs": CHECKS, "tests/outer.rs": "#[test] fn passes() {}"}
IN_CHECKS = "calc (src/lib.rs)::checks::"
IN_LIBRARY = {"passes": "passed", "fails": "failed", "skipped": "skipped", "panics": "passed", "flaky": "failed"}
IN_LIBRARY = {IN_CHECKS + name: status for name, status in IN_LIBRARY.items()}
LATER = {"outer (tests/outer.rs)::passes": "passed", "calc (docs)::src/lib.rs - add #1": "passed"}


@pytest.fixture(autouse=True)
def crate(world):
    require(world, "cargo", "rustc", "rustdoc", "cc", "make")
    manifest = '[package]\nname = "calc"\nversion = "0.1.0"\nedition = "2021"\n'
    write(world, {"Cargo.toml": manifest, ".gitignore": "target/\n", "src/lib.rs": ""})


@pytest.mark.parametrize("command", ["cargo test -q", "cargo test -- --nocapture --test-threads=1"])
async def test_each_test_has_its_result_and_can_be_selected(world, command):
    write(world, SUITE)
    result = await run(world, command)
    assert (result.code, statuses(result)) == (101, IN_LIBRARY | LATER)
    failed = result.report.cases[f"{IN_CHECKS}fails"]
    assert (failed.file, "one and one" in failed.output) == ("src/checks.rs", True)
    assert "nocapture" in command or "another" not in failed.output
    assert (result.report.has_finished, result.report.explains_exit_code) == (True, True)

    again = await run(world, command, only=(f"{IN_CHECKS}flaky",))
    assert (again.code, statuses(again), again.report.has_finished) == (0, {f"{IN_CHECKS}flaky": "passed"}, True)


async def test_behind_a_wrapper_it_stops_at_the_first_program_that_fails(world):
    write(world, SUITE | {"Makefile": "test:\n\tcargo test\n"})
    result = await run(world, "make test")
    assert (statuses(result), result.report.has_finished) == (IN_LIBRARY, False)


async def test_a_file_that_does_not_compile_is_a_load_error(world):
    write(world, {"tests/broken.rs": "#[test] fn name() { calc::absent(); }"})
    result = await run(world, "cargo test")
    assert load_errors(result) == {'calc (test "broken")': "tests/broken.rs"}
    assert (lacking_names(result), result.report.has_finished) == ({'calc (test "broken")'}, False)


async def test_a_run_that_ends_early_has_not_finished(world):
    write(world, {"src/lib.rs": "#[test] fn exits() { std::process::exit(0) }"})
    result = await run(world, "cargo test")
    assert (result.code, statuses(result), result.report.has_finished) == (0, {}, False)


async def test_a_run_of_no_tests_is_an_empty_report(world):
    report = (await run(world, "cargo test --lib")).report
    assert (report.cases, report.has_finished) == ({}, True)


async def test_a_workspaces_test_has_its_crates_file(world):
    write(world, {"Cargo.toml": '[workspace]\nmembers = ["crates/*"]\n'})
    for name in ("one", "two"):
        manifest = f'[package]\nname = "{name}"\nversion = "0.1.0"\n'
        write(world, {f"crates/{name}/Cargo.toml": manifest, f"crates/{name}/src/lib.rs": "#[test] fn it() {}"})
    files = {case.id: case.file for case in (await run(world, "cargo test --lib")).report.cases.values()}
    assert files == {f"{name} (src/lib.rs)::it": f"crates/{name}/src/lib.rs" for name in ("one", "two")}


@pytest.mark.parametrize("in_worktree", [True, False])
async def test_a_file_that_is_swapped_in_with_an_old_time_is_compiled(either, in_worktree):
    write(either, {"src/lib.rs": "#[test] fn it() {}"})
    as_user(either, "cargo test --lib")
    either.make_repository()

    def swap(folder):
        (folder / "src").mkdir(parents=True, exist_ok=True)
        (folder / "src" / "lib.rs").write_text("#[test] fn it() { panic!() }")
        os.utime(folder / "src" / "lib.rs", (1e9, 1e9))

    result = await run(either, "cargo test --lib", in_worktree=in_worktree, edit=swap)
    assert statuses(result) == {"calc (src/lib.rs)::it": "failed"}
