import asyncio
import gc
import warnings

import anyio
import pytest

from sidecar import AcpEngineSpec, AcpPermissionPolicy, AcpToolBridge, AcpUnavailable, ConfigError, run_acp_child
from sidecar.agents.requests.bridge import REFUSED
from tests.support.scripts import call, error_codes, read, start, terminal, write
from tests.support.world import steps

FULL = AcpPermissionPolicy(extends="full", sandbox="off")
ENDLESS = ({"python": "import subprocess; subprocess.Popen(['sleep', '600'])"}, {"say": "Started"}, {"hang": True})


def run(world, *script, permission=FULL, **options):
    return run_acp_child(AcpEngineSpec(**world.child.entry), steps(*script), permission=permission, **options)


async def test_it_reads_no_user_config_and_stores_nothing(world):
    world.config_file.write_text("not JSON")
    outcome = await run(world, call("read"), {"say": "Hello"}, permission={"sandbox": "off"})

    assert (outcome.status, outcome.answer, outcome.denied) == ("completed", "Hello", {"read": 1})
    assert not world.state.exists() and not list(world.home.iterdir())


async def test_with_a_ledger_the_record_is_stored(world):
    await run(world, {"say": "Remember this"}, ledger=world.state)

    assert any(b"Remember this" in file.read_bytes() for file in world.state.rglob("*") if file.is_file())


async def test_an_engine_that_cannot_start_raises_and_makes_no_child(world):
    events = []
    with pytest.raises(AcpUnavailable, match="no-such-agent"):
        await run_acp_child(AcpEngineSpec(command="no-such-agent"), "Hello", permission=FULL, on_event=events.append)

    assert events == []


@pytest.mark.parametrize("permission", ["readonly", "passthrough", {"by_kind": {"edits": "allow"}}])
async def test_a_wrong_policy_is_an_error(world, permission):
    with pytest.raises(ConfigError):
        await run(world, {"say": "Hello"}, permission=permission)


@pytest.mark.parametrize("times", [1, 2])
async def test_asyncio_cancellation_stops_the_tree_and_is_raised(world, times):
    started = asyncio.Event()
    task = asyncio.create_task(
        run(world, *ENDLESS, on_event=lambda event: event.kind == "child_message" and started.set())
    )
    await started.wait()
    for _ in range(times):
        task.cancel()
        await asyncio.sleep(0)

    with pytest.raises(asyncio.CancelledError):
        await task
    assert world.leftovers() == []


async def test_anyio_cancellation_stops_the_tree_and_is_raised(world):
    kinds = []

    def on_event(event):
        kinds.append(event.kind)
        if event.kind == "child_message":
            scope.cancel()

    with anyio.CancelScope() as scope:
        await run(world, *ENDLESS, on_event=on_event)

    assert scope.cancelled_caught and world.leftovers() == []
    assert kinds[-1] == "child_interrupted"


async def test_cancellation_leaves_no_call_of_an_async_listener_unawaited(world):
    async def on_event(event):
        if event.kind == "child_message":
            scope.cancel()

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", RuntimeWarning)
        with anyio.CancelScope() as scope:
            await run(world, *ENDLESS, on_event=on_event)
        gc.collect()

    assert [str(each.message) for each in caught if "on_event" in str(each.message)] == []


async def test_cancellation_during_the_handshake_leaves_no_process(world):
    world.child = world.mock("child", on={"initialize": [{"hang": True}]})
    task = asyncio.create_task(run(world))
    while not world.child.received("initialize"):
        await asyncio.sleep(0.01)
    task.cancel()

    with pytest.raises(asyncio.CancelledError):
        await task
    assert world.leftovers() == []


@pytest.mark.parametrize("is_async", [False, True])
async def test_a_failing_listener_changes_nothing_and_gets_every_event(world, is_async):
    kinds = []

    def fail(event):
        kinds.append(event.kind)
        raise RuntimeError("the host's own bug")

    async def fail_later(event):
        await asyncio.sleep(0)
        fail(event)

    outcome = await run(world, {"think": "Hm"}, {"say": "Hello"}, on_event=fail_later if is_async else fail)

    assert outcome.answer == "Hello"
    assert kinds == ["child_spawned", "child_reasoning", "child_message", "child_completed"]


async def test_the_hosts_callables_serve_what_the_fence_allows(world):
    written, notes = {}, world.project / "notes.txt"

    async def run_command(argv, cwd, env):
        return 2, f"{argv} in {cwd}"

    bridge = AcpToolBridge(read=lambda path: "unsaved", write=written.__setitem__, terminal=run_command)
    script = [read(notes), write(notes), write(world.home / "a"), start("make"), terminal("wait_for_exit")]
    await run(world, *script, terminal("output"), tool_bridge=bridge)

    replies = world.child.replies()
    assert (replies[0]["result"], replies[4]["result"]) == ({"content": "unsaved"}, {"exitCode": 2})
    assert replies[5]["result"]["output"] == f"['make'] in {world.project}"
    assert (written, notes.read_text()) == ({str(notes): "changed\n"}, "alpha\n")


async def test_a_bridge_with_no_callables_refuses_every_request(world):
    notes = world.project / "notes.txt"
    await run(world, read(notes), write(notes), start("ls"), tool_bridge=AcpToolBridge())

    assert error_codes(world.child) == [REFUSED] * 3


@pytest.mark.parametrize("is_async", [False, True])
async def test_a_listener_that_meets_a_cancelled_future_breaks_nothing(world, is_async):
    (cancelled := asyncio.Future()).cancel()
    outcome = await run(world, {"say": "Hello"}, on_event=lambda event: cancelled if is_async else cancelled.result())

    assert (outcome.status, outcome.answer) == ("completed", "Hello")
