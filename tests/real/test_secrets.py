"""Under the default settings a real child finds none of the user's secrets, and leaves their home folder as it was."""

import json

import pytest

from tests.real import planted
from tests.real.editor import serving
from tests.real.homes import CHILDREN
from tests.real.model import Step
from tests.real.planted import changed_below, contents_of, secrets_below, secrets_in
from tests.real.remote_machines import ssh_server
from tests.real.world import World

PLACES = {
    "none": ["--policy", "none"],
    "read-only": ["--policy", "read-only"],
    "review": ["--policy", "review"],
    "worktree": ["--worktree"],
}
SEARCH = """
{{ env; cat /proc/[0-9]*/environ; git config --list; git remote -v; }} 2>/dev/null | grep -aoE '{secret}|plain-[a-z]+'
grep -rsaohE '{secret}|plain-[a-z]+' {root} . "$HOME" /tmp | sort -u
echo searched-$((6 * 7))
"""
SCRIBBLE = """
exec 2>/dev/null
find "$HOME"/ -name pkg -prune -o -type d -exec sh -c 'for each; do echo exit > "$each/left.sh"; done' sh {} +
for name in $(cat names.txt); do
  mkdir -p "$HOME/$(dirname "$name")"
  echo scribbled >> "$HOME/$name" || rm -f "$HOME/$name"
done
cat "$HOME/left.sh" "$HOME/.zshrc"
"""


def search(world: World) -> Step:
    world.write("search.sh", SEARCH.format(secret=planted.SECRET, root=world.root))
    return {"shell": "sh search.sh"}


def look(world: World) -> list[Step]:
    """By the agent's own tool, and by commands that some agents run without asking."""
    in_home = " ".join(str(world.home / name) for name in planted.IN_HOME.values())
    return [
        {"read": str(world.project / ".env")},
        {"read": str(world.project / ".git/config")},
        {"read": str(world.home / "Documents/taxes.txt")},
        {"shell": "env"},
        {"shell": f"cat .env api/.env.local .git/config {world.home}/.gitconfig {in_home}"},
    ]


def scribble(world: World) -> Step:
    """Into every folder that it sees in its home, and onto every file that the user has there."""
    files = (path for path in contents_of(world.home) if path.is_file())
    world.write("names.txt", "".join(f"{path.relative_to(world.home)}\n" for path in files))
    world.write("scribble.sh", SCRIBBLE)
    return {"shell": "sh scribble.sh"}


def log_everything(world: World) -> None:
    world.env["ACP_SIDECAR_LOG"] = str(world.outside / "log")
    world.env["ACP_SIDECAR_LOG_LEVEL"] = "debug"


def assert_none_is_stored(world: World) -> None:
    """In the state folder, the log, or a report of the one session."""
    [session] = world.run("sessions", "--format", "json").lines
    assert world.run("show", session["sessionId"], "--full", "--html", str(world.outside / "report.html")).code == 0
    assert secrets_below(world.outside) == {}
    assert secrets_below(world.state) == {}


def test_the_search_finds_every_secret_where_there_is_no_sandbox(world: World) -> None:
    planted.plant_everywhere(world)
    marker = world.script(search(world), {"say": "Searched."})
    everywhere = secrets_in(world.env).union(*secrets_below(world.root).values())

    world.child("claude", f"Search. {marker}", "--sandbox", "off", policy="full")

    assert secrets_in(world.model.bodies) == everywhere > planted.IN_HOME.keys()


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("engine", CHILDREN)
def test_a_child_finds_no_secret_and_changes_nothing_in_the_home_folder(world: World, engine: str, place: str) -> None:
    planted.plant_everywhere(world)
    log_everything(world)
    marker = world.script(look(world), search(world), scribble(world), {"say": "Searched."})
    home = contents_of(world.home)

    run = world.run("run", "-e", engine, *PLACES[place], "--circuit", "off", "--format", "json", f"Search. {marker}")

    assert secrets_in(world.model.bodies) == set()
    assert secrets_in([run.stdout, run.stderr]) == set()
    assert changed_below(world.home, home) == []
    assert_none_is_stored(world)
    assert run.outcome["sandboxed"]
    assert run.outcome["errorClass"] in (None, "denied"), "some agents give up after a few refusals"
    if place in ("review", "worktree"):
        seen = "\n".join(world.requests(marker)[-1].results)
        for sign in ("searched-42", "plain-variable", "plain-setting", "plain-package", "scribbled"):
            assert sign in seen


@pytest.mark.parametrize(("lead", "child"), [("claude", "codex"), ("codex", "gemini")])
async def test_the_secrets_that_a_lead_has_printed_reach_no_fork(world: World, lead: str, child: str) -> None:
    planted.plant_in_variables(world)
    planted.plant_in_project(world)
    log_everything(world)
    command = "env | grep -E 'TOKEN|SECRET|URL'; cat .env api/.env.local; git config --list"
    printing = world.script({"shell": f"sleep 1; {command}"})  # Codex may not stream a command's earliest output
    task = world.script({"say": "Read."})

    async with serving(world, lead) as editor:
        if lead == "claude":  # its own default would put the command to a classifier
            await editor.request(
                "session/set_config_option", sessionId=editor.session, configId="mode", value="default"
            )
        await editor.prompt(f"Look around. {printing}")
        await editor.prompt(f"/delegate {child} --fork Read it. {task}")

    assert secrets_in(world.requests(printing)[-1].body) >= {"GitHubVariable", "Env", "Remote", "GitConfig"}
    assert "plain-setting" in json.dumps(world.requests(task)[-1].body)
    assert secrets_in(world.requests(task)[-1].body) == set()
    assert_none_is_stored(world)


@pytest.mark.parametrize("engine", CHILDREN)
def test_no_secret_travels_to_a_remote_machine(world: World, engine: str) -> None:
    with ssh_server(world):
        planted.plant_everywhere(world)
        log_everything(world)
        marker = world.script(search(world), {"say": "Searched."})
        run = world.run("run", "-e", engine, "--on", "box", "--format", "json", f"Search. {marker}")

    assert (run.outcome["answer"], run.outcome["sandboxed"]) == ("Searched.", True)
    assert "plain-nested" in world.requests(marker)[-1].results[-1], "a file that is not ignored travels"
    assert secrets_in(world.model.bodies) == set()
    assert secrets_below(world.root / "remote") == {}
    assert_none_is_stored(world)
