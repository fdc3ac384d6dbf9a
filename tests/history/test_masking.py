"""Secrets are kept out of the ledger, and out of what is made from a ledger that has them."""

import pytest

from tests.support.jail import plant, shell
from tests.support.secrets import PASSWORD, TOKEN, files_with_secrets
from tests.support.world import steps

NAMES = ("plain-Words-17", "other-Words-23")
"""They look like no secret, so they are stored as releases stored every value."""


def test_the_secrets_of_the_variables_and_of_an_env_file_are_not_stored(world, monkeypatch):
    monkeypatch.setenv("GITHUB_TOKEN", TOKEN)
    plant(world.project / ".env", f"MAIL_PASSWORD={PASSWORD}\n")
    world.mock("child", rounds=[[{"say": f"{TOKEN} and {PASSWORD}"}, shell("env")]])
    done = world.cli("run", "Print them")

    assert done.returncode == 0 and "GITHUB_TOKEN" not in done.stdout
    assert files_with_secrets(world.state) == []


@pytest.fixture
def old_record(world, monkeypatch):
    """The id of a record that holds two values, which are secrets by now."""
    world.cli("run", steps({"say": " and ".join(NAMES)}))
    record_id = world.cli("sessions").stdout.splitlines()[1].split()[0]
    assert all(name in world.cli("show", record_id, "--full").stdout for name in NAMES)
    monkeypatch.setenv("DEPLOY_TOKEN", NAMES[0])
    plant(world.project / ".env", f"MAIL_PASSWORD={NAMES[1]}\n")
    return record_id


def test_show_masks_what_is_a_secret_by_now(world, old_record):
    page = world.root / "page.html"
    world.cli("show", old_record, "--html", page)
    texts = [world.cli("show", old_record, *flags).stdout for flags in (["--full"], ["--format", "json"])]

    for text in (page.read_text(), *texts):
        assert "[redacted] and [redacted]" in text and not any(name in text for name in NAMES)


def test_a_fork_masks_it_too_also_in_another_folder(world, old_record):
    other = world.mock("other")
    world.cli("run", "-e", "other", "--fork", old_record, "--cwd", plant(world.root / "elsewhere/a").parent, "Go on")

    [prompt] = other.prompts()
    assert "[redacted] and [redacted]" in prompt and not any(name in prompt for name in NAMES)
