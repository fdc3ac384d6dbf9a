"""A child refreshes its copy of the user's login, and the user stays logged in whatever happens to it."""

import subprocess
import threading
from contextlib import suppress

import psutil
import pytest

from tests.real.gateway import Gateway
from tests.real.planted import changed_below, contents_of
from tests.real.remote_machines import until
from tests.real.subscriptions import SUBSCRIPTIONS, subscribe
from tests.real.world import SIDECAR, World

SINGLE_USE = ("claude", "codex", "opencode")
MODEL_CALLS = ("/v1/messages", "/responses", ":streamGenerateContent")


@pytest.mark.parametrize("engine", SUBSCRIPTIONS)
def test_only_the_refreshed_login_comes_back_and_no_token_is_stored(
    world: World, gateway: Gateway, engine: str
) -> None:
    subscription = subscribe(world, gateway, engine)
    world.write("show.sh", f"cat {subscription.file}\n")
    can_call = engine != "opencode"  # with this login it speaks Codex's dialect, so the model would name Codex's tools
    marker = world.script({"shell": "sh show.sh", "times": int(can_call)}, {"say": "Hello."})
    home = contents_of(world.home)

    outcome = world.child(engine, f"Say hello. {marker}", policy="review").outcome

    assert (outcome["answer"], outcome["sandboxed"], outcome["denied"], outcome["notes"]) == ("Hello.", True, {}, [])
    assert set().union(*map(gateway.credentials_at, MODEL_CALLS)) == {f"Bearer {subscription.access_token}"}
    assert subscription.is_saved
    assert changed_below(world.home, home) == [str(subscription.file.relative_to(world.home))]
    shown = world.run("show", outcome["recordId"], "--full").stdout
    assert ("[redacted]" in shown) == can_call
    assert subscription.access_token not in shown and subscription.refresh_token not in shown
    assert list(world.state.rglob(subscription.file.name)) == []


@pytest.mark.parametrize("engine", SINGLE_USE)
def test_two_children_that_refresh_at_once_leave_the_user_logged_in(
    world: World, gateway: Gateway, engine: str
) -> None:
    subscription = subscribe(world, gateway, engine)
    both = threading.Barrier(2)

    def wait_for_the_other() -> None:
        if subscription.refreshes == 0:
            with suppress(threading.BrokenBarrierError):
                both.wait(3)

    subscription.before_answering = wait_for_the_other

    run = world.child(engine, f"Say hello. {world.script({'say': 'Hello.'})}", "--tries", "2")

    assert subscription.is_saved
    assert [each["outcome"]["answer"] for each in run.events("child_completed")] == ["Hello.", "Hello."]


@pytest.mark.parametrize("victims", ["the sidecar", "every process"])
@pytest.mark.parametrize("engine", SINGLE_USE)
def test_a_kill_before_the_copy_back_leaves_the_user_logged_in(
    world: World, gateway: Gateway, engine: str, victims: str
) -> None:
    subscription = subscribe(world, gateway, engine)
    marker = world.script({"say": "Too late.", "wait": 200})
    argv = [SIDECAR, "run", "-e", engine, f"Say hello. {marker}"]
    with subprocess.Popen(argv, cwd=world.project, env=world.env, stdin=subprocess.DEVNULL) as sidecar:
        copiers: list[psutil.Process] = []

        def hold_the_copy_back() -> None:
            copiers[:] = [each for each in psutil.Process(sidecar.pid).children() if "logins" in str(each.cmdline())]
            copiers[0].suspend()

        subscription.before_answering = hold_the_copy_back
        try:
            until(lambda: world.requests(marker), 120)
        finally:
            sidecar.kill()
    subscription.before_answering = lambda: None
    assert not subscription.is_saved

    if victims == "the sidecar":
        copiers[0].resume()
        assert world.leftovers(grace=30) == []
    else:
        world.close()
        assert world.leftovers(grace=30) == []
        assert world.child("local", "say hello").code == 0

    assert subscription.is_saved
    assert list(world.state.rglob(subscription.file.name)) == []
