"""Forks real sidecar processes from one that has done the imports, which makes each cost milliseconds, not seconds.

Run as a program, it takes four descriptors for each sidecar over its stdin: the three streams, and a socket. On that
it reads the arguments, environment and folder, and answers with the process id and later the exit code.
"""

import atexit
import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from tempfile import TemporaryFile

_LOCALE = {"LANG": "C.UTF-8"}


def can_fork():
    """Not with variables that an interpreter reads only as it starts."""
    return (
        sys.platform == "linux"
        and {name: value for name, value in os.environ.items() if name.startswith(("LANG", "LC_", "PYTHON", "TZ"))}
        == _LOCALE
    )


@cache
def _control():
    ours, theirs = socket.socketpair()
    with theirs:
        argv = [sys.executable, "-P", __file__]
        process = subprocess.Popen(argv, stdin=theirs, cwd=Path(__file__).parent, env=_LOCALE)
    atexit.register(lambda: (ours.close(), process.wait()))
    return ours


@contextmanager
def forked(args, streams):
    """A sidecar with the present environment and folder. Yields its id, and a way to wait for its exit code."""
    ours, theirs = socket.socketpair()
    with theirs:
        socket.send_fds(_control(), [b"?"], [each.fileno() for each in (*streams, theirs)])
    with ours, ours.makefile() as answers:
        ours.sendall(json.dumps([args, dict(os.environ), os.getcwd()]).encode() + b"\n")
        yield int(answers.readline()), lambda: int(answers.readline())


def run(args, text):
    """As `subprocess.run` with that input, whose output is captured as text."""
    with TemporaryFile("w+") as stdin, TemporaryFile("w+") as stdout, TemporaryFile("w+") as stderr:
        stdin.write(text)
        stdin.seek(0)
        with forked(args, (stdin, stdout, stderr)) as (_, wait):
            code = wait()
        return subprocess.CompletedProcess(args, code, *(each.seek(0) or each.read() for each in (stdout, stderr)))


def _main():
    import gc

    import anyio
    import filelock  # noqa: F401

    from sidecar.cli import commands, main, serve  # noqa: F401
    from sidecar.cli.run import command  # noqa: F401
    from sidecar.history.entries import ENTRY_TYPES
    from sidecar.wire import sdk

    sdk.build_models_lazily()
    sdk._import()
    anyio.run(anyio.sleep, 0)
    for entry in ENTRY_TYPES.values():
        entry.model_rebuild()
    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    control = socket.socket(fileno=os.dup(0))
    while ends := socket.recv_fds(control, 1, 4)[1]:
        if not os.fork():
            try:
                control.close()
                _attend(main, ends[:3], socket.socket(fileno=ends[3]))
            finally:
                os._exit(0)
        for each in ends:
            os.close(each)


def _attend(main, streams, caller):
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    with caller.makefile() as asked:
        args, env, cwd = json.loads(asked.readline())
    if not (pid := os.fork()):
        caller.close()
        for number, each in enumerate(streams):
            os.dup2(each, number)
            os.close(each)
        sys.stdin, sys.stdout, sys.stderr = open(0), open(1, "w"), open(2, "w", 1)  # noqa: SIM115
        os.environ.update(env)
        os.chdir(cwd)
        sys.argv[1:] = args
        try:
            main()
        except BaseException as error:
            sys.excepthook(type(error), error, error.__traceback__)
            os._exit(1)
    for each in streams:
        os.close(each)
    caller.sendall(b"%d\n" % pid)
    caller.sendall(b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))


if __name__ == "__main__":
    _main()
