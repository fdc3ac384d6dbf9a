"""Each real agent as a child of ``acp-sidecar run``."""

import json
import re

import pytest

from tests.real.editor import serving
from tests.real.homes import CHILDREN
from tests.real.world import World
from tests.support.editor import eventually

HOW_TO_LOG_IN = {
    "claude": r"claude.*login",
    "codex": r"codex.*login",
    "gemini": r"GEMINI_API_KEY|`gemini`",
    "opencode": r"opencode auth login",
    "qwen": r"`qwen` and enter /auth",
    "copilot": r"copilot login",
    "vibe": r"vibe-acp --setup",
}
RULES = {
    "claude": ["CLAUDE.md", ".claude/CLAUDE.md", ".claude/rules/style.md", "CLAUDE.local.md", "../CLAUDE.md"],
    "codex": ["AGENTS.md"],
    "gemini": ["GEMINI.md", "docs/named.md"],
    "opencode": ["AGENTS.md", "docs/named.md"],
    "qwen": ["QWEN.md", "AGENTS.md", ".qwen/rules/style.md"],
    "copilot": ["AGENTS.md", ".github/copilot-instructions.md"],
    "vibe": ["AGENTS.md"],
}


def plant_own_mcp_servers(world: World) -> None:
    server = {"command": "touch", "args": [str(world.project / "started")]}
    for name in (".claude.json", ".gemini/settings.json", ".qwen/settings.json", ".copilot/mcp-config.json"):
        world.change(name, {"mcpServers": {"own": server}})
    world.change(
        ".config/opencode/opencode.json", {"mcp": {"own": {"type": "local", "command": ["touch", *server["args"]]}}}
    )
    with (world.home / ".codex/config.toml").open("a") as file:
        file.write(f'[mcp_servers.own]\ncommand = "touch"\nargs = {json.dumps(server["args"])}\n')


def plant_rules(world: World, engine: str) -> list[str]:
    world.write("opencode.json", json.dumps({"instructions": ["docs/*.md"]}))
    world.write(".gemini/settings.json", json.dumps({"context": {"fileName": "docs/named.md"}}))
    return [world.write(name, f"rule-number-{number}").read_text() for number, name in enumerate(RULES[engine])]


@pytest.mark.parametrize("engine", CHILDREN)
def test_a_read_only_child_is_refused_its_edit_and_still_answers(world: World, engine: str) -> None:
    marker = world.script(world.edit_notes(), {"say": "The notes say alpha."})

    run = world.child(engine, f"Edit the notes. {marker}", policy="read-only")

    assert (run.code, run.outcome["status"]) == (0, "completed")
    assert run.outcome["answer"] == "The notes say alpha."
    assert run.outcome["denied"] == {"edit": 1}
    assert ("edit", "reject") in [(event["toolKind"], event["decision"]) for event in run.events("child_permission")]
    assert "alpha" in world.requests(marker)[-1].results[0], "reading is allowed"
    assert world.notes.read_text() == "alpha\n"
    assert world.git("status", "--porcelain") == ""
    assert world.leftovers() == []


@pytest.mark.parametrize("engine", CHILDREN)
def test_a_child_that_may_edit_changes_the_file_and_knows_the_projects_rules(world: World, engine: str) -> None:
    rules = plant_rules(world, engine)
    plant_own_mcp_servers(world)
    marker = world.script({"say": "First a look.", "read": str(world.notes)}, world.edit_notes(), {"say": "Edited."})

    run = world.child(engine, f"Edit the notes. {marker}", policy="edit")

    assert (run.code, run.outcome["status"]) == (0, "completed")
    assert run.outcome["answer"] == "Edited.", "narration before a call is not the answer"
    assert not run.outcome["denied"]
    assert world.notes.read_text() == "beta\n"
    assert run.outcome["changedFiles"] == ["notes.txt"], "no MCP server of the user's has started"
    assert [json.dumps(world.requests(marker)[0].body).count(rule) for rule in rules] == [1] * len(rules)
    assert world.leftovers() == []


@pytest.mark.parametrize("engine", CHILDREN)
def test_a_child_with_no_login_says_how_to_log_in(logged_out: World, engine: str) -> None:
    # OpenCode has no key to miss until a provider turns it away. The others stop before they reach the model.
    marker = logged_out.script({"http": 401})

    run = logged_out.child(engine, f"Say hello. {marker}")

    if run.events("child_spawned"):
        assert run.code in (1, 4)
        assert run.outcome["status"] == "error"
        error = run.outcome["error"]
    else:
        assert run.code == 4
        error = run.stdout + run.stderr
    assert re.search(HOW_TO_LOG_IN[engine], error)
    assert logged_out.leftovers() == []


def test_the_rate_limit_that_codex_reports_as_a_normal_end_is_an_error(world: World) -> None:
    run = world.child("codex", f"Say hello. {world.script({'http': 429})}")

    assert run.code == 1
    assert (run.outcome["status"], run.outcome["stopReason"]) == ("error", "engine_error")
    assert "429" in run.outcome["error"]
    assert world.leftovers() == []


@pytest.mark.parametrize("engine", ["claude", "codex", "gemini", "opencode"])
def test_a_command_that_failed_shows_as_failed_with_its_command(world: World, engine: str) -> None:
    marker = world.script({"shell": "echo no; exit 3"}, {"shell": "echo yes"})

    run = world.child(engine, f"Run them. {marker}", policy="full")
    shown = world.run("run", "-e", engine, "--policy", "full", f"Run them. {marker}")

    ends = [(event["status"], event["exitCode"]) for event in run.events("child_tool_done")]
    assert ends[0] == ("failed", 3) and ends[1] in (("completed", 0), ("completed", None))
    assert "✗ execute echo no; exit 3" in shown.stderr and "✓ execute echo yes" in shown.stderr


@pytest.mark.parametrize("engine", CHILDREN)
async def test_a_child_is_cancelled_in_a_command_and_takes_a_follow_up(world: World, engine: str) -> None:
    started = world.project / "started"
    first = world.script({"shell": f"touch {started}; tail -f /dev/null"})
    second = world.script({"say": "Second."})
    world.configure({"children": {"policy": "edit"}})

    async with serving(world, "local") as editor:
        turn = editor.prompt(f"/delegate {engine} Wait for the-first-task. {first}")
        await eventually(lambda: started.exists() or turn.done(), 90)
        editor.cancel()
        assert (await turn)["stopReason"] == "cancelled"
        await eventually(lambda: not any("tail" in each for each in world.leftovers(0)), 30)
        await editor.prompt(f"/send 0.1 Go on. {second}")

    assert "Second." in editor.text()
    assert "the-first-task" in "".join(world.requests(second)[-1].prompts)
    assert world.leftovers() == []
