"""What an engine's process may do to its pipes."""

import pytest


def saying(size):
    return {"python": f"agent.do_say(session, {{'say': 'x' * {size}}})"}


async def test_a_line_of_10_mib_passes(world):
    world.check_frames = False  # it would only cost time
    outcome, _ = await world.run(saying(10 << 20))

    assert (outcome.status, len(outcome.answer)) == ("completed", 10 << 20)


async def test_a_line_over_the_limit_fails_that_child_alone_and_names_the_limit(world):
    world.configure({"limits": {"max_line_bytes": 10_000}})
    outcome, _ = await world.run(saying(20_000), {"hang": True})

    assert outcome.status == "error" and "limits.max_line_bytes" in outcome.error


async def test_noise_on_stdout_is_skipped_and_stderr_is_drained(world):
    noise = [{"raw": text} for text in ("Welcome!\n", "42\n", "\xff\xfe\n", '{"level": 1}\n', "\r\n", "no newline")]
    flood = {"python": "import sys; sys.stderr.write('e' * (1 << 20)); sys.stderr.flush()"}
    world.mock("child", on={"initialize": noise})
    outcome, _ = await world.run(flood, *noise, {"say": "ok"}, *noise)

    assert (outcome.status, outcome.answer) == ("completed", "ok")


@pytest.mark.parametrize(
    "lines",
    [
        ['{"jsonrpc":"2.0","id":[1],"result":{}}', '{"jsonrpc":"2.0","id":{},"error":"text"}', '{"id":99,"result":1}'],
        ['{"method":"$/cancel_request","params":7}', '{"method":"$/cancel_request","params":{"requestId":[]}}'],
        ['{"method":"session/update"}', '{"method":"session/update","params":[]}', '{"id":[],"method":"x"}'],
    ],
    ids=["responses", "cancels", "requests"],
)
async def test_malformed_messages_do_not_end_the_conversation(world, lines):
    world.check_frames = False
    outcome, _ = await world.run(*({"raw": line + "\n"} for line in lines), {"say": "ok"}, timeout_s=20)

    assert (outcome.status, outcome.answer) == ("completed", "ok")


async def test_an_error_that_is_only_a_text_still_ends_the_turn(world):
    outcome, _ = await world.run({"error": "it broke"})

    assert outcome.stop_reason == "engine_error" and "it broke" in outcome.error


async def test_a_death_is_noticed_although_a_grandchild_holds_the_pipe(world):
    outcome, _ = await world.run(
        {"python": "import subprocess; subprocess.Popen(['sleep', '600']); os.kill(os.getpid(), 9)"}
    )

    assert outcome.stop_reason == "crashed" and "SIGKILL" in outcome.error
