"""What every command does about its own process."""

import gc
import sys

INTERRUPTED = 130


def started_up() -> None:
    """For the commands that run for long: collect garbage as usual from now on, but never look at the imports again."""
    gc.freeze()
    gc.set_threshold(700)


def started_up_for_agents() -> None:
    """For those of them that will import the SDK."""
    from sidecar.wire import sdk

    sdk.build_models_lazily()
    started_up()


def complain(error: object) -> None:
    from sidecar.base.errors import explained
    from sidecar.base.text import printable

    print(f"acp-sidecar: {printable(explained(error))}", file=sys.stderr)


def finish_interrupted() -> None:
    """Any command first completes or rolls back an apply that was killed."""
    from sidecar.base import folders
    from sidecar.base.errors import SidecarError

    try:
        if any((state := folders.state_folder()).glob("applying/*ing")):
            from sidecar.workspaces.apply.recovery import recover

            recover(state, complain)
    except (SidecarError, OSError) as error:
        complain(error)
