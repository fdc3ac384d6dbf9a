"""Providers that are dead or say no, and platforms that get in the way."""

import time

import pytest

from tests.real.homes import CHILDREN, COMMANDS
from tests.real.model import Json
from tests.real.planted import changed_below, contents_of
from tests.real.world import SIDECAR, Run, World


def test_each_agent_leaves_a_dead_provider_for_its_fallback_within_a_minute(world: World) -> None:
    """Side by side, since they do little but wait."""
    world.configure(
        {
            "engines": {name: {"fallback": ["local"]} for name in CHILDREN},
            "limits": {"timeout_s": 60, "handshake_s": 180},
        }
    )
    world.model.close()

    run = world.child(",".join(CHILDREN), "say carried-on", timeout=280)

    outcomes = [event["outcome"] for event in run.lines if "outcome" in event]
    assert sorted((each["fallbackFrom"], each["answer"]) for each in outcomes) == [
        ([name], "carried-on") for name in sorted(CHILDREN)
    ]


def limited(claim: str) -> Json:
    headers = {"status": "rejected", "representative-claim": claim, "reset": str(int(time.time()) + 9000)}
    return {"http": 429, "headers": {f"anthropic-ratelimit-unified-{name}": text for name, text in headers.items()}}


TOO_LONG = {"type": "invalid_request_error", "message": "prompt is too long: 300000 tokens > 200000 maximum"}


@pytest.mark.parametrize(
    ("engine", "step", "error_class", "words"),
    [
        ("claude", limited("five_hour"), "quota", "hit your"),
        ("claude", {"http": 429}, "rate_limit", "not your usage limit"),
        ("claude", {"http": 400, "error": TOO_LONG}, "context", "too long"),
        ("codex", {"http": 503, "error": {"code": "server_is_overloaded"}}, "provider", "at capacity"),
        ("opencode", {"http": 429, "headers": {"Retry-After": "3600"}}, "provider", "rate limit"),
    ],
)
def test_an_agents_own_words_get_their_class(
    world: World, engine: str, step: Json, error_class: str, words: str
) -> None:
    del world.env["ANTHROPIC_API_KEY"]
    world.env |= {"CLAUDE_CODE_OAUTH_TOKEN": "dummy-token", "CLAUDE_CODE_MAX_RETRIES": "0"}
    world.configure({"limits": {"idle_s": 3}} if engine == "opencode" else {})

    run = world.child(engine, f"Say hello. {world.script(step)}")

    assert run.outcome["errorClass"] == error_class and words in run.outcome["error"]


def test_a_model_that_is_rejected_is_named_with_those_on_offer(world: World) -> None:
    run = world.child("opencode", "Say hello.", "--model", "scripted/typo")

    assert run.code == 4
    assert "'scripted/typo'" in run.stderr and "scripted/other" in run.stderr


def test_codex_reads_under_read_only_where_no_sandbox_can_nest(world: World) -> None:
    bwrap = world.write(
        world.outside / "bwrap", '#!/bin/sh\nexec /usr/bin/bwrap --unshare-user --disable-userns "$@"\n'
    )
    bwrap.chmod(0o755)
    world.env["PATH"] = f"{world.outside}:{world.env['PATH']}"
    marker = world.script({"read": str(world.notes)}, {"shell": "sh -c 'echo it-$((6 * 7))'"}, {"say": "Read."})

    run = world.child("codex", f"Read. {marker}")

    seen = "\n".join(world.requests(marker)[-1].results)
    assert (run.outcome["answer"], run.outcome["sandboxed"], run.outcome["denied"]) == ("Read.", True, {"execute": 1})
    assert "alpha" in seen and "it-42" not in seen


def test_a_certificate_under_run_stays_in_sight_and_its_neighbour_does_not(world: World) -> None:
    world.env["SSL_CERT_FILE"] = "/run/secrets/ca.pem"
    files = [word for name in ("ca.pem", "other") for word in ("--ro-bind", str(world.notes), f"/run/secrets/{name}")]
    container = ["bwrap", "--dev-bind", "/", "/", "--tmpfs", "/run", *files]
    task = ["run", "-e", "local", "--format", "json", "run ls /run/secrets"]

    run = Run(*world._execute([*container, str(SIDECAR), *task], "", 60))

    assert run.outcome["sandboxed"] and "ca.pem" in run.outcome["answer"] and "other" not in run.outcome["answer"]


def test_agents_with_no_entry_work_at_the_first_try(world: World) -> None:
    marker = world.script({"shell": "cat notes.txt"}, {"say": "Read."})
    agents = [word for name in ("qwen", "copilot", "vibe") for word in ("--agent", COMMANDS[name])]
    (world.home / ".cache/copilot").unlink()
    home = contents_of(world.home)

    run = world.run("run", *agents, "--format", "json", f"Read. {marker}", timeout=240)

    outcomes = [event["outcome"] for event in run.lines if "outcome" in event]
    assert [(each["answer"], each["sandboxed"]) for each in outcomes] == [("Read.", True)] * 3
    assert changed_below(world.home, home) == []
