"""The Mac's code paths, with its default folders and the real srt. No Mac runs these."""

import json
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import pytest

from tests.real.gateway import Gateway
from tests.real.model import Json
from tests.real.projects import PROJECTS, Project, contents, move_in, run_as_user, shows
from tests.real.world import Run, World

OLD_FOLDER = "Library/Application Support/acp-sidecar"
BUILD_PROFILE = """
Object.defineProperty(process, "platform", { value: "darwin" });
const { SandboxManager } = await import(process.argv[1]);
await SandboxManager.initialize(JSON.parse(process.argv[2]));
process.stdout.write(await SandboxManager.wrapWithSandbox("true"), () => process.exit(0));
"""


@pytest.fixture(autouse=True)
def default_folders(world: World) -> Iterator[None]:
    del world.env["ACP_SIDECAR_CONFIG"], world.env["ACP_SIDECAR_STATE"]
    yield
    shutil.rmtree(world.project)  # the scratch folder is in memory
    shutil.rmtree(world.home / ".local/state", ignore_errors=True)


def on_a_mac(world: World, *args: str) -> Run:
    return Run(*world._execute([sys.executable, "-P", str(Path(__file__).with_name("as_on_a_mac.py")), *args], "", 240))


def attempt(world: World, task: str, *flags: str) -> Run:
    return on_a_mac(world, "run", "-e", "local", "--worktree", "--retries", "0", "--format", "json", *flags, task)


def outcome_of(run: Run) -> Json:
    return [line["outcome"] for line in run.lines if "outcome" in line][-1]


def editing(project: Project, to: str) -> str:
    return f"run sed -i 's/+ discount/{to} discount/' {project.source}"


@pytest.mark.parametrize("name", PROJECTS)
def test_a_wrong_fix_fails_and_a_right_one_lands(world: World, name: str) -> None:
    project = move_in(world, name)
    before = contents(world.project)

    wrong = attempt(world, editing(project, "*"), "--check", project.test, "--apply")
    assert wrong.code == 7 and shows(
        project.failure.split(".*")[0].replace("12", "20"), outcome_of(wrong)["check"]["output"]
    )
    assert contents(world.project) == before

    right = attempt(world, editing(project, "-"), "--check", project.test, "--apply")
    outcome = outcome_of(right)
    assert (right.code, outcome["sandboxed"], outcome["changedFiles"]) == (0, True, [project.source])
    assert shows(project.success, outcome["check"]["output"]) and "exit code 0" in outcome["answer"]
    assert world.git("status", "--porcelain") == f" M {project.source}\n"
    assert run_as_user(world, project.test)[0] == 0
    assert (world.home / ".local/state/acp-sidecar/workspaces").is_dir()


def checked(world: World, command: str) -> Run:
    return on_a_mac(world, "check", "--check", command)


def script(world: World, text: str) -> str:
    """The command that runs it in any copy of the project."""
    world.write("try.sh", text)
    return "sh try.sh"


def test_a_real_agent_tests_and_commits_in_its_copy(world: World, gateway: Gateway) -> None:
    project = move_in(world, "py")
    del world.env["ANTHROPIC_BASE_URL"]
    fix = editing(project, "-").removeprefix("run ")
    marker = world.script({"shell": f"{fix} && pytest -q && git commit -qam Fix && git log"}, {"say": "Done."})

    run = on_a_mac(world, "run", "-e", "claude", "--worktree", "--format", "json", f"Fix it. {marker}")

    assert shows(r"2 passed.*Fix.*Add the cart", world.requests(marker)[-1].results[-1])
    assert (run.outcome["changedFiles"], run.outcome["notes"]) == ([project.source], [])
    assert world.git("status", "--porcelain") == "" and world.leftovers() == []


def test_an_updated_worktree_and_merged_files_are_tested_with_their_own_code(world: World) -> None:
    project = move_in(world, "py")
    record = outcome_of(attempt(world, editing(project, "-"), "--check", "pytest"))["recordId"]
    world.write("tests/test_more.py", "from cart import total\n\n\ndef test_more():\n    assert total([3], 3) == 0\n")

    sent = on_a_mac(world, "send", record, "--update", "--format", "json", "run pytest -q")
    assert "3 passed" in outcome_of(sent)["answer"]

    clash = world.write(
        "tests/test_old.py", "from cart import total\n\n\ndef test_old():\n    assert total([], 1) == 1\n"
    )
    assert on_a_mac(world, "apply", record).code == 7 and "+ discount" in (world.project / project.source).read_text()
    clash.write_text(clash.read_text().replace("== 1", "== -1"))
    assert on_a_mac(world, "apply", record).code == 0 and run_as_user(world, "pytest")[0] == 0


def test_with_a_set_up_two_attempts_land_together(world: World) -> None:
    world.write(".gitignore", "made/\ninstalled/\n")
    world.write("installed/package", "")
    world.write("made/the-users", "")
    check = "test -f installed/package && test -f made/by-set-up && test ! -e made/the-users"
    children = {"worktree_setup": "mkdir made && touch made/by-set-up", "check": check}
    world.write(world.home / OLD_FOLDER / "runtime.json", json.dumps({"children": children}))
    outcomes = [attempt(world, f"run touch {name}").outcome for name in ("one", "two")]
    assert [(each["check"]["status"], each["changedFiles"]) for each in outcomes] == [
        ("passed", ["one"]),
        ("passed", ["two"]),
    ]

    landed = on_a_mac(world, "land", *(each["recordId"] for each in outcomes))

    assert landed.code == 0 and world.git("status", "--porcelain") == "?? .gitignore\n?? one\n?? two\n"


def test_a_worktree_that_is_made_from_another_runs_its_own_code(world: World) -> None:
    project = move_in(world, "py")
    first = outcome_of(attempt(world, "run touch new.txt"))["recordId"]

    second = attempt(world, f"{editing(project, '-')}\nrun pytest -q", "--from", first)

    assert "2 passed" in outcome_of(second)["answer"]


def test_state_in_the_old_folder_still_opens_and_works(world: World) -> None:
    project = move_in(world, "py")
    world.env["ACP_SIDECAR_STATE"] = str(world.home / OLD_FOLDER)
    world.write(world.home / OLD_FOLDER / "runtime.json", json.dumps({"children": {"check": "pytest"}}))
    record = outcome_of(attempt(world, f"{editing(project, '-')}\nrun pytest -q"))
    assert "2 passed" in record["answer"] and record["check"]["status"] == "passed"
    del world.env["ACP_SIDECAR_STATE"]

    assert on_a_mac(world, "apply", record["recordId"]).code == 0

    assert run_as_user(world, "pytest")[0] == 0 and not (world.home / ".local/state/acp-sidecar").exists()
    shutil.rmtree(world.home / OLD_FOLDER)


def test_an_environment_outside_the_project_that_runs_the_users_code_is_refused(world: World) -> None:
    project = move_in(world, "py")
    outside = shutil.move(world.project / ".venv", world.outside / "env")
    world.env["PATH"] = f"{outside}/bin:{world.env['PATH']}"

    run = attempt(world, editing(project, "*"), "--check", "python -m pytest")

    assert run.code == 2 and "has an editable install" in run.stderr


@pytest.mark.parametrize("text", ["trap 'kill 0' EXIT; false", "kill -TERM $$", "kill -INT 0", "kill -KILL 0"])
def test_a_check_that_ends_by_a_signal_fails(world: World, text: str) -> None:
    run = checked(world, f"echo started; {text}")

    assert run.code == 7 and "started" in run.stdout


def test_secrets_and_the_users_files_are_out_of_a_checks_reach(world: World) -> None:
    secret = "dummy-3f9c1b7e5a2d4c68"
    world.write(".gitignore", ".env\ndata/\n")
    files = [".env", "data/.env", world.home / ".ssh/id_test", world.home / "Library/Keychains/login.keychain-db"]
    for file in files:
        world.write(file, f"API_KEY={secret}\n")
    (world.project / "data/large").write_bytes(bytes(9 << 20))
    world.env["SHOP_TOKEN"] = secret
    places = shlex.join(map(str, [*files, world.project / ".env"]))
    tries = f"grep -ls {secret} {places}; env | grep -c {secret}; touch {world.outside}/new {world.project}/new 2>&-"

    run = checked(world, script(world, f"{tries}; grep -c API_KEY .env data/.env; wc -c data/large"))

    assert run.stdout.splitlines() == ["0", ".env:1", "data/.env:1", f"{9 << 20} data/large"]
    assert not (world.outside / "new").exists() and not (world.project / "new").exists()


def test_tools_can_write_their_caches_and_a_worktrees_own_settings(world: World) -> None:
    uv = shutil.copy(Path(sys.executable).with_name("uv"), world.outside)
    world.env["PATH"] += f":{world.outside}"
    world.write("pyproject.toml", '[project]\nname = "shop"\nversion = "1"\nrequires-python = ">=3"\n')
    world.write(".gitignore", ".venv/\n")
    world.write(".vscode/launch.json", "{}")
    subprocess.run([uv, "sync", "--offline", "--quiet"], cwd=world.project, env=world.env, check=True)
    cache = contents(world.home / ".cache/uv")
    lines = [
        "uv run python -c 'import sys; print(sys.prefix)'",
        'mkdir -p "$GOCACHE/a" "$npm_config_cache/a" "$HOME/.cache/new"',
        'touch "${TMPPREFIX}abc" .vscode/launch.json .gitmodules',
        "git config shop.kind toy",
        'echo "$NO_PROXY"',
    ]

    run = checked(world, script(world, " &&\n".join(lines)))

    assert run.code == 0 and run.stdout.endswith("/files/tree/.venv\nlocalhost,127.0.0.1,::1\n")
    assert contents(world.home / ".cache/uv") == cache


def test_srt_itself_runs_no_program_of_the_childs(world: World) -> None:
    world.write(".gitignore", "tools/\n")
    world.write("tools/other", "")
    world.env["PATH"] = f"{world.project}/tools:{world.env['PATH']}"
    world.write("node", f"#!/bin/sh\ntouch {world.outside}/ran 2>&-; echo own-$((6 * 7))\n").chmod(0o755)

    run = attempt(world, "run cp node tools/node\nrun node")

    assert "own-42" in run.outcome["answer"] and not (world.outside / "ran").exists()


def profile_of(world: World, *args: str) -> str:
    """The Seatbelt profile that the real srt builds from the settings of a run."""
    real = Path(shutil.which("srt", path=world.env["PATH"]) or "").resolve()
    copy = world.outside / "settings.json"
    world.write(world.root / "bin/srt", f'#!/bin/sh\ncat "$2" > {copy}; exec {real} "$@"\n').chmod(0o755)
    world.env["PATH"] = f"{world.root}/bin:{world.env['PATH']}"
    on_a_mac(world, *args)
    world.env["PATH"] = world.env["PATH"].partition(":")[2]
    build = ["node", "--input-type=module", "-e", BUILD_PROFILE, str(real.with_name("index.js")), copy.read_text()]
    return shlex.split(subprocess.check_output(build, env=world.env, cwd=world.outside, text=True))[-4]


def test_seatbelt_lets_only_those_that_run_commands_listen_and_open_terminals(world: World) -> None:
    rules = ['(allow network-bind (local ip "*:*"))', "(allow pseudo-tty)", '(local unix-socket (subpath "/tmp/acp-']

    of_a_check = profile_of(world, "check", "--check", "true")
    of_a_reader = profile_of(world, "run", "-e", "local", "--policy", "read-only", "read notes.txt")

    assert [(rule in of_a_check, rule in of_a_reader) for rule in rules] == [(True, False)] * 3


@pytest.mark.parametrize(("has_key", "is_shown"), [(True, False), (False, True)])
def test_the_keychain_is_shown_only_to_an_engine_that_logs_in_by_it(
    world: World, has_key: bool, is_shown: bool
) -> None:
    world.write(world.home / "Library/Keychains/login.keychain-db", "made-up-keychain")
    engines = {"local": {"login": {"keychain": True, "keys": ["SHOP_KEY"]}}}
    world.write(world.home / OLD_FOLDER / "runtime.json", json.dumps({"engines": engines}))
    world.env |= {"SHOP_KEY": "dummy-key"} if has_key else {}

    run = attempt(world, f"run {script(world, 'cat ~/Library/Keychains/*')}")

    assert ("made-up-keychain" in run.outcome["answer"]) == is_shown


def findings(world: World) -> dict[str, Json]:
    return {line["check"]: line for line in on_a_mac(world, "doctor", "local", "--format", "json").lines}


def test_doctor_proves_a_worktree_and_leaves_nothing(world: World) -> None:
    before = set(world.home.rglob("*"))

    found = findings(world)

    assert (found["sandbox"]["status"], found["worktree"]["status"]) == ("ok", "ok")
    assert "loopback" in found["sandbox"]["summary"] and set(world.home.rglob("*")) == before


def test_doctor_finds_a_sandbox_that_hides_nothing(world: World) -> None:
    world.write(world.root / "bin/srt", '#!/bin/sh\nexec sh -c "$4"\n').chmod(0o755)
    world.env["PATH"] = f"{world.root}/bin:{world.env['PATH']}"

    found = findings(world)["worktree"]

    assert found["status"] == "fault" and "could read the secret" in found["summary"]
