"""A command that fails for a hidden path or a withheld variable: the user learns which, and the line that allows it."""

import json

import pytest

from tests.checks.helpers import checked
from tests.support.jail import plant
from tests.support.secrets import PASSWORD, TOKEN, notes_in
from tests.workspaces.helpers import put

pytestmark = pytest.mark.slow

NEEDS = {
    "a file": ("cat ~/data/prices.csv", "readable", "~/data/prices.csv"),
    "a variable": (': "${SHOP_TOKEN:?}"', "env", "SHOP_TOKEN"),
    "a value in .env": (
        '. ./.env; case $MAIL_PASSWORD in plum*) ;; *) echo "refused: $MAIL_PASSWORD"; exit 1;; esac',
        "env",
        "MAIL_PASSWORD",
    ),
}


@pytest.fixture
def shop(layered, monkeypatch):
    plant(layered.home / "data/prices.csv", "1,2\n")
    monkeypatch.setenv("SHOP_TOKEN", TOKEN)
    put(layered.project, {".gitignore": ".env\n", ".env": f"MAIL_PASSWORD={PASSWORD}\n"})
    layered.make_repository()
    return layered


def access(world):
    return json.loads((world.project / ".acp-sidecar.json").read_text())["children"].get("access")


@pytest.mark.parametrize("need", NEEDS)
async def test_a_failed_check_names_it_and_passes_with_that_line(shop, need):
    command, key, item = NEEDS[need]
    failed = await checked(shop, command, "touch a")
    shop.configure({"children": {"access": {key: [item]}}})
    passed = await checked(shop, command, "touch a")

    assert failed.check.status == "failed" and f'add "{item}" to children.access.{key}' in notes_in(failed)
    assert passed.check.status == "passed" and "children.access" not in notes_in(passed)


@pytest.mark.parametrize("need", NEEDS)
async def test_a_childs_own_failed_command_names_it(shop, need):
    command, key, item = NEEDS[need]
    put(shop.project, {"test.sh": command})
    outcome, _ = await shop.run("run sh test.sh", engine="local", policy="review")

    assert f'add "{item}" to children.access.{key}' in notes_in(outcome)


@pytest.mark.parametrize("need", NEEDS)
def test_init_offers_it_and_yes_grants_nothing(shop, need):
    command, key, item = NEEDS[need]
    unasked = shop.cli("init", "--yes", "--check", command)
    assert access(shop) is None and f"Not granted under --yes: {item}" in unasked.stdout
    asked = shop.cli("init", stdin="y\n")

    assert access(shop) == {key: [item]} and "` passed" in asked.stdout and shop.cli("check").returncode == 0


def test_init_offers_a_variable_that_the_project_names_when_the_check_fails_in_silence(shop):
    put(shop.project, {"test.sh": 'test -n "$SHOP_TOKEN"'})
    shop.make_repository()
    shop.cli("init", "--check", "sh test.sh", stdin="y\n")

    assert access(shop) == {"env": ["SHOP_TOKEN"]}


@pytest.mark.parametrize("name", ["$NPM_TOKEN", "A,B", "A=1"])
def test_what_is_no_variables_name_is_refused(world, name):
    world.configure({"children": {"access": {"env": [name]}}})
    done = world.cli("policies")

    assert done.returncode == 2 and f"{name!r} names no variable" in done.stderr


def test_the_listing_of_a_policy_says_what_it_shows_and_passes(world):
    world.configure({"policies": {"review": {"readable": ["/srv/data"], "env": ["AWS_*"]}}})

    assert "Also readable: /srv/data\nSecrets that it gets: AWS_*" in world.cli("policies", "review").stdout


async def test_a_file_that_is_missing_for_the_user_too_is_not_named(shop):
    outcome = await checked(shop, "cat ~/data/other.csv", "touch a")

    assert outcome.check.status == "failed" and "children.access" not in notes_in(outcome)


async def test_the_whole_home_folder_can_be_shown_but_credentials_only_by_their_name(shop):
    plant(shop.home / ".ssh/config", "Host ours\n")
    shop.configure({"children": {"access": {"readable": ["~"]}}})
    whole = await checked(shop, "true", "cat ~/data/prices.csv ~/.ssh/config")
    shop.configure({"children": {"access": {"readable": ["~/.ssh/config"]}}})
    named = await checked(shop, "true", "cat ~/.ssh/config")

    assert "1,2" in whole.answer and "Host ours" not in whole.answer and "Host ours" in named.answer
