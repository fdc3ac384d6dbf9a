"""`python -P -m sidecar.local` speaks ACP on stdin and stdout."""

import contextlib
import signal
import sys

from sidecar.local.agent import Agent


def main() -> None:
    # Commands have process groups of their own, so a signal must leave through the code that stops them.
    signal.signal(signal.SIGTERM, lambda number, _frame: sys.exit(128 + number))
    # Not sys.stdout: the interpreter aborts at exit if a thread is still blocked writing to that one.
    output = open(sys.stdout.fileno(), "wb", buffering=0, closefd=False)  # noqa: SIM115
    with contextlib.suppress(KeyboardInterrupt):
        Agent(sys.stdin.buffer, output).serve()


if __name__ == "__main__":
    main()
