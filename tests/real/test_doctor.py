"""`doctor` and `setup` against the real agents."""

import re

from tests.real.homes import CHILDREN
from tests.real.world import Run, World


def engines_in(run: Run) -> dict[str, dict]:
    return {line["engine"]: line for line in run.lines if line["check"] == "engine"}


def test_doctor_finds_each_agent_ready_and_prompts_none(world: World) -> None:
    run = world.run("doctor", "--format", "json")

    found = engines_in(run)
    assert run.code == 0
    for name in CHILDREN:
        assert found[name]["status"] == "ok"
        assert found[name]["version"] and found[name]["startS"] and found[name]["capabilities"]
    assert found["claude"]["login"] == "yes"
    assert not any(world.model.requests.values())
    assert not world.state.exists()
    assert world.leftovers() == []


def test_doctor_live_has_each_agent_answer_read_and_run(world: World) -> None:
    world.model.unmarked = world.script({"shell": "cat word.txt"}, {"shell": "sh check.sh"}, {"say": "Both done."})

    run = world.run("doctor", "--live", "--format", "json", timeout=240)

    assert run.code == 0 and "spends a few tokens" in run.stderr
    for name in CHILDREN:
        found = engines_in(run)[name]
        assert ([step["ok"] for step in found["live"]], found["notes"], found["login"]) == ([True] * 3, [], "yes")
    assert not world.state.exists()


def test_doctor_names_the_login_that_each_agent_lacks(logged_out: World) -> None:
    run = logged_out.run("doctor", "--format", "json")

    found = engines_in(run)
    assert run.code == 4
    for name in ("claude", "codex", "gemini"):
        assert (found[name]["status"], found[name]["login"]) == ("fault", "no")
        assert f"`{name}" in found[name]["fix"]
    assert found["opencode"]["login"] == "unknown", "it opens a session either way"


def test_doctor_does_not_store_a_key_that_a_run_would(logged_out: World) -> None:
    logged_out.env["OPENAI_API_KEY"] = "dummy-key-for-doctor"

    run = logged_out.run("doctor", "codex", "--format", "json")

    assert (run.code, engines_in(run)["codex"]["login"]) == (0, "unknown")
    assert not (logged_out.home / ".codex/auth.json").exists()


def test_the_mcp_entries_are_accepted_by_their_clients(world: World) -> None:
    entry = world.run("setup", "claude").stdout
    claude = ["claude-agent-acp", "--cli", "mcp"]
    assert world._execute([*claude, "add-json", "--scope", "user", "sidecar", entry], "", 60)[0] == 0
    world.change(".claude.json", {"projects": {str(world.project): {"hasTrustDialogAccepted": True}}})
    assert "Connected" in world._execute([*claude, "list"], "", 60)[1]

    with (world.home / ".codex/config.toml").open("a") as file:
        file.write("\n" + world.run("setup", "codex").stdout)
    listed = world.acpx("codex", "/mcp", direct=True).text
    assert re.search(r"sidecar.*10 tools", listed), listed
