"""The class of each failure, and what its message says that we ourselves have refused."""

import sys

import pytest

from sidecar import AcpEngineSpec, AcpUnavailable
from sidecar.agents import failures, runner
from sidecar.wire.peer import RpcError
from tests.support.jail import plant, require_bubblewrap
from tests.support.scripts import call
from tests.support.servers import Site


@pytest.mark.parametrize(
    ("engine", "text", "kind", "expected"),
    [
        ("claude", "You've hit your weekly limit · resets 3pm", "rate_limit", "quota"),
        ("claude", "You're out of usage credits", "rate_limit", "quota"),
        ("claude", "Server is temporarily limiting requests (not your usage limit)", "rate_limit", "rate_limit"),
        ("claude", "Prompt is too long", "invalid_request", "context"),
        ("claude", "Could not load the profile", "cloud_credential_error", "login"),
        ("codex", "Codex ran out of room in the model's context window.", None, "context"),
        ("codex", "Selected model is at capacity. Please try a different model.", None, "provider"),
        ("codex", "We're currently experiencing high demand, which may cause temporary errors.", None, "provider"),
    ],
)
def test_the_agents_own_texts_get_their_class(engine, text, kind, expected):
    error = RpcError(-32603, f"Internal error: {text}", {"errorKind": kind})

    assert failures.class_of_error(AcpEngineSpec.named(engine), error) == expected


async def test_silence_from_the_start_is_the_engines_fault(world):
    world.mock("other", always=[{"say": "Carried on."}])
    world.mock("child", {"fallback": ["other"]}, always=[{"hang": True}])
    world.configure({"limits": {"idle_s": 1}})

    outcome, _ = await world.run("Hello")

    assert (outcome.answer, outcome.fallback_from) == ("Carried on.", ["child"])


async def test_a_provider_that_cannot_be_reached_ends_the_turn(world, monkeypatch):
    await require_bubblewrap(world)
    monkeypatch.setattr(runner, "UNREACHABLE_S", 0)
    with Site() as gone:
        world.mock("child", {"hosts": [f"127.0.0.1:{gone.port}"]})
    dial = f"import socket; socket.create_connection(('127.0.0.1', {gone.port})).recv(1)"

    outcome, _ = await world.run({"python": dial}, {"hang": True})

    assert outcome.error_class == "provider" and f"127.0.0.1:{gone.port} cannot be reached" in outcome.error


async def test_a_start_that_fails_names_the_key_that_was_withheld(world, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "dummy-key-value")
    world.mock("child", needs_login=True)

    with pytest.raises(AcpUnavailable) as failed:
        await world.run("Hello")

    assert '{"engines": {"child": {"login": {"keys": ["OPENAI_API_KEY"]}}}}' in str(failed.value)


@pytest.mark.parametrize(
    ("code", "shown", "line"),
    [
        ("open('{}/.config/agent/log', 'w')", [], '{"login": {"files": ["~/.config/agent/log"]}}'),
        ("open('{}/.config/agent/log', 'w')", ["~/.config/agent/log"], '{"footprint": {"state": ["~/.config/agent"]}}'),
        ("open('{}/.aws/config')", [], '{"login": {"files": ["~/.aws/config"]}}'),
    ],
)
async def test_a_start_that_fails_names_the_path_that_the_sandbox_refused(world, code, shown, line):
    await require_bubblewrap(world)
    for name in (".config/agent/log", ".aws/config"):
        plant(world.home / name)
    entry = {"command": sys.executable, "args": ["-c", code.format(world.home)], "footprint": {"state": []}}
    world.configure({"engines": {"mine": entry | {"login": {"files": shown}}}})

    with pytest.raises(AcpUnavailable) as failed:
        await world.run("Hello", engine="mine")

    assert line in str(failed.value) and "Check that this command" not in str(failed.value)


async def test_a_service_on_loopback_that_a_command_missed_is_named(world):
    await require_bubblewrap(world)
    with Site() as site:
        said = f"curl: (7) Failed to connect to localhost port {site.port}\nconnect ECONNREFUSED 127.0.0.1:65530"
        outcome, _ = await world.run(call("execute", output=said), {"say": "Done."}, policy="review")

    assert [f'add "localhost:{site.port}"' in words for words in outcome.notes] == [True]


async def test_a_rejected_model_is_named_with_those_on_offer(world):
    choices = [{"value": name, "name": name} for name in ("small", "big")]
    option = {"id": "model", "name": "Model", "type": "select", "currentValue": "small", "options": choices}
    refusal = {"error": {"code": -32602, "message": "Invalid params"}}
    world.mock("child", session={"configOptions": [option]}, on={"session/set_config_option": [refusal]})

    with pytest.raises(AcpUnavailable, match=r"rejected the model 'bgi'.*It offers: small, big"):
        await world.run("Hello", model="bgi")


async def test_a_stream_that_is_tried_again_is_in_the_answer_once(world):
    world.mock("child", {"dialect": {"restarts": AcpEngineSpec.named("gemini").dialect.restarts}})
    again = {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": "Whole."}}

    outcome, _ = await world.run({"say": "Hal"}, {"update": again | {"_meta": {"retry": True, "reset": True}}})

    assert outcome.answer == "Whole."


async def test_a_keyring_is_named_also_for_an_engine_that_has_no_key(world):
    await require_bubblewrap(world)
    world.mock("child", {"login": {"keyring": True}}, needs_login=True)

    with pytest.raises(AcpUnavailable, match="keyring is out of the sandbox's reach"):
        await world.run("Hello")
