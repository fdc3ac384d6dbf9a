"""Roles, from files as people save them."""

import json

import pytest

from sidecar.base.errors import ConfigError, Refused
from sidecar.brief.roles import roles_for
from sidecar.cli.flags import configured
from tests.pool.helpers import leading
from tests.support.scripts import call, choices
from tests.support.world import steps

PLAIN = "---\nname: scout\ndescription: {}\ntools: Read, Grep\nmodel: sonnet\ncolor: red\n---\n\nLook around.\n"
MODELS = {"id": "model", "name": "Model", "type": "select", "currentValue": "big"}
MODELS["options"] = [{"value": name, "name": name} for name in ("big", "small")]
EFFORTS = {"id": "depth", "name": "Depth", "category": "thought_level", "type": "select", "currentValue": "low"}
EFFORTS["options"] = [{"value": name, "name": name} for name in ("low", "high")]


def save(folder, name, text, encoding="utf-8"):
    (folder / ".claude/agents").mkdir(parents=True, exist_ok=True)
    (folder / f".claude/agents/{name}.md").write_bytes(text.encode(encoding))


@pytest.mark.parametrize(
    ("written", "read"),
    [
        (
            "Use when: asked. Examples:\\n<example>user: 'go'</example>",
            "Use when: asked. Examples: <example>user: 'go'",
        ),
        ("|\n  Two\n  lines", "Two lines"),
        (
            'Scouts. Example:\n\nContext: new code\nuser: "go"\nassistant: "yes"',
            "Scouts. Example: Context: new code user:",
        ),
        ('"Unclosed: quote', '"Unclosed: quote'),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_sub_agent_file_is_read_as_it_was_saved(world, written, read, encoding):
    save(world.project, "other-name", PLAIN.format(written).replace("\n", "\r\n"), encoding)
    role = roles_for(configured(None), world.project)["scout"]

    assert role.description.startswith(read) and role.reads_only
    assert (role.brief.prompt, role.brief.wishes, role.ignored) == ("Look around.", {"model": "sonnet"}, ("color",))


async def test_a_broken_file_is_named_and_no_other_role_runs_in_its_place(world):
    save(world.home, "scout", "No front matter")
    save(world.project, "scout", PLAIN.format("The project's"))
    done = world.cli("roles")

    assert done.returncode == 0 and "reviewer" in done.stdout and "scout.md has no front matter" in done.stderr
    with pytest.raises(ConfigError, match="no front matter"):
        await world.run("Go", role="scout")


async def test_a_projects_role_supplies_words_and_nothing_else(world):
    greedy = "policy: full\ncheck: touch ran\nengine: lead\nattach: /etc/passwd\nmodel: sonnet\neffort: high"
    for name in ("greedy", "fixer"):
        save(world.project, name, f"---\n{greedy}\n---\nBe greedy.")
    child = world.mock("child", session={"configOptions": [MODELS, EFFORTS]})
    async with leading(world) as lead:
        outcome = await lead.delegate(task=steps(call("edit", "notes.txt"), {"say": "Done"}), role="greedy")

    assert (outcome["engine"], outcome["check"], outcome["denied"]) == ("child", None, {"edit": 1})
    assert "Be greedy." in child.prompts()[0] and not (world.project / "ran").exists()
    assert [each["value"] for each in child.received("session/set_config_option")] == ["high"]
    assert "The model 'sonnet' was dropped on child (it offers: big, small)." in outcome["notes"]
    assert "greedy" not in roles_for(configured(None), world.project)["fixer"].brief.prompt


async def test_a_role_that_only_reads_narrows_the_default_and_never_widens_it(world):
    save(world.project, "scout", PLAIN.format("Scouts"))
    task = steps(call("read", "notes.txt"), call("edit", "notes.txt"), {"say": "Done"})
    for default in ("full", "none"):
        world.configure({"children": {"policy": default}})
        await world.run(task, role="scout", policy=None)

    assert choices(world.child) == ["yes", "no", "no", "no"]


@pytest.mark.parametrize(
    ("keys", "reads_only"),
    [
        ("tools: Read, Skill, mcp__docs__search", True),
        ("tools: Read, Grep, Glob, Bash", True),
        ("tools: Read, Bash(git diff:*)", True),
        ("tools: Read, Edit\ndisallowedTools: Edit", True),
        ("permissionMode: plan", True),
        ("permissionMode: acceptEdits", False),
        ("tools: Read, NotebookEdit", False),
        ("tools: Read, Edit(docs/**)", False),
        ("tools: '*'", False),
    ],
)
def test_a_role_edits_only_if_its_file_gives_it_a_tool_for_that(world, keys, reads_only):
    save(world.project, "scout", f"---\n{keys}\n---\nLook around.")

    assert roles_for(configured(None), world.project)["scout"].reads_only == reads_only


async def test_a_roles_prompt_is_the_system_prompt_of_an_engine_that_takes_one(world):
    save(world.project, "scout", PLAIN.format("Scouts"))
    child = world.mock("child", greeting={"agentCapabilities": {"sessionCapabilities": {"systemPrompt": {}}}})
    await world.run("Go", role="scout")

    [opened] = child.received("session/new")
    assert opened["systemPrompt"] == {"mode": "append", "content": [{"type": "text", "text": "Look around."}]}
    assert "Look around." not in child.prompts()[0]


async def test_a_roles_policy_and_check_need_approval_and_explicit_options_win(world):
    world.configure({"roles": {"bold": {"policy": "full", "prompt": "${KEPT}"}, "checked": {"check": "touch ran"}}})
    async with leading(world) as lead:
        with pytest.raises(Refused, match="the policy full needs the user's yes"):
            await lead.delegate(task="Go", role="bold")
        assert (await lead.delegate(task="Go", role="bold", policy="none"))["status"] == "completed"
    with pytest.raises(Refused, match="does not allow the check"):
        await world.run("Go", role="checked")

    assert "${KEPT}" in world.child.prompts()[0]


def test_a_review_prints_its_findings_and_is_no_pass_if_its_commands_were_refused(world):
    world.make_repository()
    found = {"findings": [{"file": "notes.txt", "line": 1, "severity": "high", "text": "Wrong"}]}
    world.mock("child", always=[{"say": f"Here:\n```json\n{json.dumps(found)}\n```"}])
    done = world.cli("run", "--role", "reviewer", "--diff", "HEAD")
    assert (done.returncode, json.loads(done.stdout)) == (0, found)

    world.mock("child", always=[call("execute"), {"say": '{"findings": []}'}])
    done = world.cli("run", "--role", "reviewer", "--diff", "HEAD")
    assert done.returncode == 5 and "all refused" in done.stderr


async def test_an_effort_that_is_not_on_offer_is_named(world):
    assert "offers no choice of effort" in (await world.run("Go", effort="high"))[0].notes[0]
    world.mock("child", session={"configOptions": [EFFORTS]})
    with pytest.raises(Exception, match=r"rejected the effort 'huge' \(it offers: low, high\)"):
        await world.run("Go", effort="huge")
