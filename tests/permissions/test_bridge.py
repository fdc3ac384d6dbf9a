"""The fence and `commands` as an agent meets them at the tool bridge."""

import pytest

from sidecar.agents.requests.bridge import REFUSED
from sidecar.environments.local import files
from tests.support.jail import plant
from tests.support.scripts import call, decisions, error_codes, read, start, write


async def test_dots_links_and_protected_files_are_refused_under_the_widest_policy(world):
    world.make_repository()
    project, secret = world.project, plant(world.home / "secret")
    for name, target in {"file": secret, "folder": world.home, "dangling": world.home / "new", "loop": "loop"}.items():
        (project / name).symlink_to(target)
    outside = [f"{project}/{name}" for name in ("../home/secret", "file", "folder/secret", "dangling", "loop/../file")]
    protected = [".git/hooks/pre-commit", ".claude/settings.json", "lib/.mcp.json", "opencode.json", ".codex/x"]
    requests = [*map(read, outside), *map(write, outside), *(write(project / name) for name in protected)]
    requests += [start("ls", cwd=str(project / name)) for name in ("folder", "..")]
    await world.run(*requests, policy="full")

    assert error_codes(world.child) == [REFUSED] * len(requests)
    assert [*world.home.iterdir()] == [secret] and secret.read_text() == "kept\n"


async def test_the_protected_set_holds_in_a_project_that_contains_it(world):
    key, settings = plant(world.home / ".ssh/id_test"), plant(world.home / ".gemini/settings.json")
    world.project = world.root
    hidden = [read(path) for path in (key, settings, world.state / "ledger.sqlite3")]
    unwritable = [write(path) for path in (world.config_file, settings, world.home / ".config/acp-sidecar/x.json")]
    await world.run(*hidden, *unwritable, read(world.config_file), policy="full")

    assert error_codes(world.child) == [REFUSED] * 6 + [None]


@pytest.mark.parametrize("swapped", ["src", "src/secret"])
@pytest.mark.parametrize(("use", "step"), [("read_text", read), ("write_text", write)])
async def test_a_link_swapped_in_after_the_last_check_leads_nowhere(world, monkeypatch, swapped, use, step):
    secret, file, original = plant(world.home / "secret"), plant(world.project / "src/secret"), getattr(files, use)

    def swap_then_use(*args):
        (world.project / swapped).rename(world.project / "moved")
        (world.project / swapped).symlink_to(secret if swapped == "src/secret" else world.home)
        return original(*args)

    monkeypatch.setattr(files, use, swap_then_use)
    await world.run(step(file), policy="full")

    assert error_codes(world.child) == [-32603] and secret.read_text() == "kept\n"


async def test_a_link_swapped_in_while_the_user_is_asked_voids_the_yes(world):
    def swap_and_agree(ask):
        (world.project / "new").symlink_to(world.home)
        return True

    await world.run(write(world.project / "new/file"), policy="ask", on_ask=swap_and_agree)

    assert error_codes(world.child) == [REFUSED] and not (world.home / "file").exists()


async def test_commands_allows_its_prefixes_and_reads_no_title(world):
    world.configure({"policies": {"read-only": {"commands": ["git diff"]}}})
    calls = [{"rawInput": {"command": line}} for line in ("git diff", "git diff; ls")] + [{"title": "git diff"}]
    _, events = await world.run(*(call("execute", fields=each) for each in calls), start("git", "diff"), start("ls"))

    allowed, refused = ("execute", "allow", "command"), ("execute", "reject", "default")
    assert decisions(events) == [allowed, refused, refused, allowed, refused]
