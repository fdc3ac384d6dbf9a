"""The command line."""

import gc
import os
import sys
from contextlib import suppress
from typing import NoReturn

from sidecar.base.errors import SidecarError
from sidecar.cli.process import INTERRUPTED, complain


def main() -> NoReturn:
    gc.set_threshold(100_000)  # imports make many objects and no garbage
    import click

    from sidecar.cli.commands import cli, with_command_first

    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:  # closed by the caller; the next file opened would get its number
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
    for stream in (sys.stdout, sys.stderr):
        if reconfigure := getattr(stream, "reconfigure", None):
            reconfigure(errors="backslashreplace")
    try:
        code = cli.main(with_command_first(sys.argv[1:]), "acp-sidecar", standalone_mode=False)
        sys.stdout.flush()
    except click.ClickException as error:
        error.show()
        code = error.exit_code
    except SidecarError as error:
        complain(error)
        code = error.exit_code
    except (click.Abort, KeyboardInterrupt):
        code = INTERRUPTED
    except BrokenPipeError:
        code = 1
    except OSError as error:
        complain(error)
        code = 1
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):
            stream.flush()
    os._exit(code or 0)  # all is closed by now; taking the SDK's models apart would only cost time
