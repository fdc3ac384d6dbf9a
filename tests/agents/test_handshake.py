import pytest

from sidecar import AcpUnavailable

METHODS = {"authMethods": [{"id": "browser", "name": "Browser"}, {"id": "key", "name": "Key"}]}
LOGIN_NEEDED = {"error": {"code": -32000, "message": "Authentication required"}}
MODELS = [{"value": name, "name": name} for name in ("small", "large")]
MODEL_OPTION = {"id": "m", "category": "model", "name": "Model", "type": "select", "currentValue": "small"}


async def refusal(world, **options):
    with pytest.raises(AcpUnavailable) as caught:
        await world.run("Hello", **options)
    return caught.value


async def test_a_failed_start_names_the_command_the_exit_code_and_the_end_of_stderr(world):
    world.configure(
        {"engines": {"child": {"command": "sh", "args": ["-c", "echo node is too $0 >&2; exit 127", "old"]}}}
    )
    message = str(await refusal(world))

    assert "sh -c" in message and "exited with code 127" in message and "node is too old" in message


async def test_a_dead_handshake_names_its_limit(world):
    world.configure({"limits": {"handshake_s": 0.1}})
    world.mock("child", on={"initialize": [{"hang": True}]})

    assert "limits.handshake_s" in str(await refusal(world))


async def test_another_protocol_version_is_refused(world):
    world.mock("child", greeting={"protocolVersion": 2})

    assert "speaks ACP version 2" in str(await refusal(world))


@pytest.mark.parametrize("login", [{"method": "key"}, {"key_methods": {"browser": ["UNSET"], "key": ["HOME"]}}])
async def test_the_configured_login_is_used(world, login):
    child = world.mock("child", {"login": login}, needs_login=True, greeting=METHODS)

    assert (await world.run("Hello"))[0].status == "completed"
    assert child.received("authenticate") == [{"methodId": "key"}]


async def test_with_no_login_configured_the_methods_are_listed_and_none_is_tried(world):
    child = world.mock("child", needs_login=True, greeting=METHODS)
    error = await refusal(world)

    assert error.error_class == "login" and "browser, key" in str(error)
    assert child.received("authenticate") == []


async def test_a_prompt_that_needs_a_login_is_retried_once(world):
    child = world.mock("child", {"login": {"method": "key"}}, greeting=METHODS, always=[LOGIN_NEEDED])
    outcome, _ = await world.run("Hello")

    assert (outcome.error_class, len(child.prompts())) == ("login", 2)


async def test_the_model_is_chosen_before_the_prompt(world):
    child = world.mock("child", session={"configOptions": [MODEL_OPTION | {"options": MODELS}]})
    await world.run("Hello", model="large")

    chosen, prompt = child.frames("client")[2:4]
    assert (chosen["params"]["configId"], chosen["params"]["value"]) == ("m", "large")
    assert prompt["method"] == "session/prompt"


async def test_a_model_that_cannot_be_chosen_is_not_ignored(world):
    assert "no way to choose its model" in str(await refusal(world, model="large"))


async def test_an_agent_that_refuses_its_strict_mode_is_never_prompted(world):
    refuses = {"session/set_mode": [{"error": {"code": -32602, "message": "No such mode"}}]}
    child = world.mock("child", {"strict": {"mode": "careful"}}, on=refuses)

    assert "No such mode" in str(await refusal(world))
    assert child.prompts() == []


async def test_the_strict_profile_is_applied_again_after_a_resume(world):
    world.configure({"children": {"max_warm": 0}})
    child = world.mock("child", {"strict": {"mode": "careful", "session_meta": {"ask": "*"}}}, reloads=True)
    async with world.pool() as pool:
        await pool.send((await pool.delegate("Hello")).child_id, "Again")

    assert [each["modeId"] for each in child.received("session/set_mode")] == ["careful"] * 2
    assert child.received("session/new")[0]["_meta"] == child.received("session/resume")[0]["_meta"] == {"ask": "*"}
