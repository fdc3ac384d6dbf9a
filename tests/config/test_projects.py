"""Settings by folder: which entries hold where, and that they hold through every door."""

import asyncio
import json
import subprocess

import pytest

from sidecar import Pool
from sidecar.base.errors import ConfigError
from sidecar.cli.flags import configured
from sidecar.config.loading import for_folder, load_config
from sidecar.config.protected import fence_for
from tests.editor.leads import ENDED, current, refusal
from tests.support.world import SIDECAR, steps
from tests.tools.test_standalone import Client

SETUP = {"children": {"worktree_setup": "npm ci"}}


@pytest.fixture
def shop(world):
    (world.home / "shop" / "api").mkdir(parents=True)
    return world.home / "shop"


def loaded(world, projects):
    world.configure({"projects": projects})
    return load_config()


@pytest.mark.parametrize("key", ["~/shop", "~/shop/", "${HOME}/shop", "${SRC:-~}/shop", "~/link", "~/shop/api/.."])
def test_an_entry_holds_in_its_folder_and_below_however_it_is_reached(world, shop, key):
    (world.home / "link").symlink_to(shop)
    (shop / "out").symlink_to(world.project)
    config = loaded(world, {key: SETUP, "/no/such/folder": {"limits": {"idle_s": 1}}})

    for folder in (shop, f"{shop}/", shop / "api", "~/link/api", "../home/shop"):
        assert for_folder(config, folder).children.worktree_setup == "npm ci"
    for folder in (world.home, "~/shopping", shop / "out"):
        assert for_folder(config, folder).children.worktree_setup is None


def test_nested_entries_apply_outermost_first_and_flags_win(world, shop):
    inner = {"children": {"max_parallel": 2, "policy": "mine"}, "engines": {"own": {"model": "small"}}}
    outer = {
        "children": {"max_parallel": 9, "max_total": "${TOTAL:-7}", "worktree_setup": "~/setup ${UNSET}"},
        "circuit": {"profile": "off"},
        "engines": {"own": {"command": "${UNSET}"}},
        "policies": {"mine": {"extends": "edit"}},
    }
    loaded(world, {"~/shop/api": inner, "~/shop": outer})
    config = for_folder(configured(None, circuit="strict"), shop / "api")

    assert (config.children.max_parallel, config.children.max_total, config.children.policy) == (2, 7, "mine")
    assert (config.children.worktree_setup, config.circuit.profile) == ("~/setup ${UNSET}", "strict")
    assert (config.engine("own").command, config.engine("own").model) == ("${UNSET}", "small")
    assert (config.projects_in_use, config.files) == (("~/shop", "~/shop/api"), (world.config_file,))
    outside = for_folder(config, world.project)
    assert (outside.children.max_parallel, outside.circuit.profile) == (4, "strict") and "own" not in outside.engines


def test_without_projects_nothing_is_built_again(world):
    config = load_config()

    assert for_folder(config, world.project) is config


def test_no_entry_holds_in_a_folder_that_is_gone(world, shop, monkeypatch):
    loaded(world, {"~/shop": SETUP})
    monkeypatch.chdir(shop / "api")
    (shop / "api").rmdir()

    assert configured(None).projects_in_use == ()


@pytest.mark.parametrize(
    ("key", "entry", "words"),
    [
        ("src/shop", {}, "full path"),
        ("", {}, "full path"),
        ("$HOME/shop", {}, "full path"),
        ("/a\0", {}, "full path"),
        ("${UNSET}/shop", {}, "UNSET"),
        ("~/src/*", {}, "patterns"),
        ("/gone", "npm ci", "should be an object"),
        ("/gone", {"projects": {}}, "cannot hold `projects`"),
        ("/gone", {"engines": 3}, "engines: should be an object"),
        ("/gone", {"children": {"worktree_set_up": "x"}}, "did you mean 'worktree_setup'"),
        ("/gone", {"lead": {"engine": "claud"}}, "did you mean 'claude'"),
    ],
)
def test_a_fault_in_any_entry_is_named_when_the_file_is_read(world, key, entry, words):
    with pytest.raises(ConfigError) as caught:
        loaded(world, {key: entry})

    assert all(part in str(caught.value) for part in (str(world.config_file), repr(key)[1:-1], words))


async def test_the_logins_and_keys_of_another_folders_engine_are_kept_from_a_child(world, monkeypatch):
    monkeypatch.setenv("WORK_KEY", "dummy")
    env = {"CODEX_HOME": "~/.codex-work", "OPENAI_API_KEY": "${WORK_KEY}"}
    config = loaded(world, {"~/work": {"engines": {"codex": {"env": env}}}})
    seen = world.root / "seen"
    await world.run({"python": f"open({str(seen)!r}, 'w').write(os.environ.get('WORK_KEY', 'unset'))"})

    assert seen.read_text() == "unset"
    assert world.home / ".codex-work" in fence_for(config, config.engine("codex"), [world.project]).hidden


async def test_a_pool_runs_the_worktree_setup_of_its_folder(world):
    world.make_repository()
    mark = world.root / "child.log" / "set-up"
    projects = {world.project: {"children": {"worktree_setup": f"touch {mark}"}}}
    async with Pool(world.project, config=world.config | {"projects": projects}, ledger=world.state) as pool:
        outcome = await pool.delegate("hello", worktree=True)

    assert outcome.status == "completed" and mark.exists()


def test_run_takes_the_entry_of_cwd(world, shop):
    other = world.mock("other", always=[{"say": "from the shop"}])
    own = {"engines": {"own": other.entry}, "children": {"engine": "own"}}
    loaded(world, {"~/shop": own, str(world.project): {"children": {"engine": "lead"}}})

    assert world.cli("run", "--cwd", shop / "api", "hello").stdout.strip() == "from the shop"
    assert world.cli("run", "--cwd", shop, "-e", "child", "hello").stdout.strip() == "ok"


@pytest.mark.slow
async def test_mcp_takes_the_entry_of_its_folder(world, shop):
    other = world.mock("other")
    loaded(world, {"~/shop": {"children": {"engine": "other"}}})
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    process = await asyncio.create_subprocess_exec(*SIDECAR, "mcp", cwd=shop, **pipes)
    client = Client(process.stdout, process.stdin, shop)
    try:
        await client.greet()
        assert (await client.call("delegate", task="hello"))["status"] == "completed"
    finally:
        process.stdin.close()
        await asyncio.gather(process.wait(), client.listening)

    assert (len(other.prompts()), world.child.prompts()) == (1, [])


def test_the_listings_and_doctor_show_the_present_folder(world, shop, monkeypatch):
    own = {"engines": {"own": world.child.entry}, "children": {"policy": "mine"}}
    loaded(world, {"~/shop": own | {"policies": {"mine": {"sandbox": "off"}}}})
    assert "own" not in world.cli("engines").stdout.split()
    monkeypatch.chdir(shop / "api")

    assert "own" in world.cli("engines").stdout.split()
    assert "Children get mine" in world.cli("policies").stdout
    findings = [json.loads(line) for line in world.cli("doctor", "own", "--format", "json").stdout.splitlines()]
    assert findings[0]["summary"] == f"{world.config_file}, with the projects entry '~/shop'"
    assert (findings[-1]["engine"], findings[-1]["status"]) == ("own", "ok")


async def test_each_session_of_serve_has_the_settings_of_its_folder(world, shop):
    other = world.mock("other")
    loaded(world, {"~/shop": {"lead": {"engine": "other", "policy": "read-only"}, "children": {"policy": "none"}}})
    edit = {"call": {"kind": "edit", "rawInput": {"path": "a.txt"}}}
    async with world.editor() as editor:
        first, here = editor.session, current(editor.opened)
        await editor.open(cwd=str(shop / "api"))
        assert await editor.prompt(edit) == ENDED
        assert editor.received("session/request_permission") == []
        assert await editor.prompt(edit, session=first) == ENDED
        assert len(editor.received("session/request_permission")) == 1

    assert here == {"lead": "lead", "child_policy": "review"}
    assert current(editor.opened) == {"lead": "other", "child_policy": "none"}
    assert len(other.prompts()) == len(world.lead.prompts()) == 1


@pytest.mark.slow
async def test_flags_of_serve_win_in_every_folder(world, shop):
    loaded(world, {"~/shop": {"lead": {"engine": "local"}, "children": {"policy": "none"}}})
    async with world.editor(spawn=True, session=False, flags=["--lead", "child"]) as editor:
        await editor.open(cwd=str(shop))

    assert current(editor.opened) == {"lead": "child", "child_policy": "none"}


async def test_a_leads_process_is_shared_only_where_its_engine_is_the_same(world, shop):
    loaded(world, {"~/shop": SETUP, "~/shop/api": {"engines": {"lead": {"env": {"ACCOUNT": "work"}}}}})
    seen = world.root / "seen"
    tell = {"python": f"print(os.getpid(), os.environ.get('ACCOUNT'), file=open({str(seen)!r}, 'a'), flush=True)"}
    async with world.editor(session=False) as editor:
        for folder in (world.project, shop / "api", shop, shop / "api"):
            await editor.open(cwd=str(folder))
            await editor.prompt(tell)

    usual, work, *again = (line.split() for line in seen.read_text().splitlines())
    assert (usual[1], work[1], again) == ("None", "work", [usual, work])


async def test_a_login_reaches_the_lead_that_asked_for_it(world, shop):
    world.mock("other", needs_login=True, greeting={"authMethods": [{"id": "web", "name": "Web"}]})
    loaded(world, {"~/shop": {"lead": {"engine": "other"}}})
    async with world.editor(session=False) as editor:
        assert (await refusal(editor.open(cwd=str(shop)))).code == -32000
        await editor.request("authenticate", methodId="web")
        await editor.open(cwd=str(shop))

        assert await editor.prompt("hello") == ENDED


async def test_an_engine_that_fails_in_one_folder_is_still_used_in_another(world, shop):
    spare = world.mock("spare")
    world.mock("child", {"fallback": ["spare"]})
    loaded(world, {"~/shop": {"engines": {"child": {"command": "no-such-agent"}}}})
    async with world.editor(session=False) as editor:
        for folder in (shop, shop, shop, world.project):
            await editor.open(cwd=str(folder))
            await editor.prompt({"mcp": "delegate", "args": {"task": steps({"say": "done"})}})

    assert (len(spare.prompts()), len(world.child.prompts())) == (3, 1)
