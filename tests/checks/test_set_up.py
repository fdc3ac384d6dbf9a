"""`children.worktree_setup` runs in the sandbox, and gets the registries' logins only for the user's own files."""

import pytest

from tests.checks.helpers import checked
from tests.support.jail import plant
from tests.support.secrets import PASSWORD, TOKEN, files_with_secrets
from tests.workspaces.helpers import put

pytestmark = pytest.mark.slow

HAS_LOGIN = f'case "$(cat ~/.npmrc)" in *{PASSWORD[:9]}*) ;; *) echo 401; exit 1;; esac; test -n "$NPM_TOKEN"'
"""What a private registry asks of `npm ci`."""


def with_set_up(world, command, files=None):
    put(world.project, {".gitignore": "made/\n", "package.json": "{}", **(files or {})})
    world.make_repository()
    world.configure({"children": {"worktree_setup": command}})


@pytest.fixture
def logged_in(layered, monkeypatch):
    plant(layered.home / ".npmrc", f"registry=https://npm.example.org/\n//npm.example.org/:_authToken={PASSWORD}\n")
    monkeypatch.setenv("NPM_TOKEN", TOKEN)
    return layered


async def test_it_changes_only_its_copy_and_sees_neither_the_home_folder_nor_other_secrets(layered, monkeypatch):
    plant(layered.home / "diary.txt", "Dear diary\n")
    monkeypatch.setenv("GITHUB_TOKEN", TOKEN)
    reading = '{ cat ~/diary.txt "$ACP_SIDECAR_PROJECT/.env"; env; } > made/seen 2>&1'
    with_set_up(layered, f'mkdir made; {reading}; touch ~/.profile "$ACP_SIDECAR_PROJECT/left"; true')
    put(layered.project, {".env": f"DEBUG=1\nMAIL_PASSWORD={PASSWORD}\n"})
    outcome = await checked(layered, "test -s made/seen", "cat made/seen")

    assert outcome.check.status == "passed" and "DEBUG=1" in outcome.answer and "Dear diary" not in outcome.answer
    assert files_with_secrets(layered.child.folder) == []
    assert not (layered.home / ".profile").exists() and not (layered.project / "left").exists()


async def test_it_has_the_registries_logins_and_the_child_and_the_check_have_only_their_addresses(logged_in):
    with_set_up(logged_in, HAS_LOGIN)
    outcome = await checked(logged_in, f"! ({HAS_LOGIN})", "cat ~/.npmrc", "env")

    assert outcome.check.status == "passed" and "registry=https://npm.example.org/" in outcome.answer
    assert files_with_secrets(logged_in.child.folder, logged_in.state) == []


@pytest.mark.parametrize("name", ["package.json", "package-lock.json", "tools/install.sh"])
@pytest.mark.parametrize("worktree", [True, False])
async def test_it_has_none_until_a_childs_change_to_what_it_runs_is_committed(logged_in, name, worktree):
    with_set_up(logged_in, f"sh tools/install.sh; {HAS_LOGIN}", {"tools/install.sh": ""})
    outcome = await checked(logged_in, None, f"echo >> {name}", worktree=worktree, retries=None)
    if worktree:
        logged_in.cli("apply", outcome.record_id)
        logged_in.cli("discard", outcome.record_id)
    refused = logged_in.cli("check", "--check", "true")
    logged_in.make_repository()

    assert refused.returncode and f"a child has changed {name}. Read that change, and commit it." in refused.stderr
    assert logged_in.cli("check", "--check", "true").returncode == 0


async def test_a_childs_other_changes_cost_it_no_login(logged_in):
    with_set_up(logged_in, HAS_LOGIN)
    outcome = await checked(logged_in, "true", "echo beta > notes.txt", apply=True)

    assert outcome.ranking.applied and logged_in.cli("check", "--check", "true").returncode == 0


async def test_run_again_on_an_attempts_manifest_it_has_no_login(logged_in):
    with_set_up(logged_in, HAS_LOGIN)
    outcome = await checked(logged_in, "true", """echo '{"dependencies": {"a": "1"}}' > package.json""")

    assert outcome.check.status == "failed" and "401" in outcome.check.output
