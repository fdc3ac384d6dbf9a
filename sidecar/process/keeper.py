"""Runs one command and sees to it that none of its descendants outlives it, or the sidecar.

Usage: python -IS keeper.py LIFELINE_FD SCRATCH_FOLDER NICENESS [JOIN PID] COMMAND...

The sidecar holds the other end of the lifeline. A byte on it asks for SIGTERM; its end, which comes also when the
sidecar is killed, means SIGKILL. Agents start commands in sessions of their own, so a process group is not enough:
on Linux orphans are adopted by this process, and elsewhere the tree is noted twice a second.

One runs beside each agent, so it imports next to nothing.
"""

import _signal as signal  # type: ignore[import-not-found]
import os
import select
import sys
import time

LINUX = sys.platform == "linux"
PR_SET_PDEATHSIG = 1
PR_SET_CHILD_SUBREAPER = 36
TERM_GRACE_S = 0.3
STDOUT_ASIDE = "ACP_SIDECAR_STDOUT"
"""Bubblewrap keeps its stdout open, which would hide that the command has closed it. So it passes by another number."""


JOIN = "--in-namespaces-of"
"""With a process id, before a command that is to see that process's mounts."""


def join(pid: str) -> None:
    import ctypes

    for namespace in [os.open(f"/proc/{pid}/ns/{name}", os.O_RDONLY) for name in ("user", "mnt")]:
        if ctypes.CDLL(None, use_errno=True).setns(namespace, 0):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def prctl(option: int, value: int) -> None:
    if LINUX:
        import ctypes

        ctypes.CDLL(None).prctl(option, value, 0, 0, 0)


def parents() -> dict[int, int]:
    """Each live process's parent."""
    if not LINUX:
        with os.popen("exec /bin/ps -axo pid=,ppid=,comm=") as listing:
            rows = [line.split(None, 2) for line in listing]
        return {int(row[0]): int(row[1]) for row in rows if row[2:] != ["/bin/ps\n"]}
    found = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        try:
            with open(f"/proc/{name}/stat", "rb") as file:
                found[int(name)] = int(file.read().rpartition(b")")[2].split()[1])
        except (OSError, IndexError):
            continue
    return found


class Tree:
    def __init__(self, main: int) -> None:
        self.main = main
        self.status: int | None = None
        self.members: set[int] = set()

    def survey(self) -> set[int]:
        table = parents()
        members = (self.members & table.keys()) if not LINUX else set()
        while more := {pid for pid, parent in table.items() if parent in members or parent == os.getpid()} - members:
            members |= more
        self.members = members
        return members

    def signal(self, number: int) -> None:
        for pid in self.survey():
            try:
                os.kill(pid, number)
            except OSError:
                continue

    def reap(self) -> bool:
        """Collect the dead, and say whether anything may still live."""
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self.main:
                    self.status = ended[1]
        except ChildProcessError:
            return not LINUX and bool(self.survey())
        return True

    def end(self) -> None:
        began = time.monotonic()
        if self.reap():
            self.signal(signal.SIGTERM)
        while self.reap() and (waited := time.monotonic() - began) < 5:  # a setuid descendant cannot be killed
            if waited > TERM_GRACE_S:
                self.signal(signal.SIGKILL)
            time.sleep(0.005)


def start(argv: list[str], niceness: int) -> int:
    if pid := os.fork():
        return pid
    try:
        os.setpgid(0, 0)
        if niceness:
            os.nice(niceness)
        if argv[0] == JOIN:
            holder = argv[1]
            argv = argv[2:]
            join(holder)
        prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and a child would inherit that
            signal.signal(number, signal.SIG_DFL)
        if os.environ.get(STDOUT_ASIDE) == "wanted":
            os.environ[STDOUT_ASIDE] = str(aside := os.dup(1))
            os.set_inheritable(aside, True)
            os.dup2(2, 1)
        os.execvp(argv[0], argv)
    except OSError as error:
        os.write(2, os.fsencode(f"cannot run {argv[0]}: {error.strerror}\n"))
    os._exit(127)


def watch(tree: Tree, lifeline: int) -> None:
    """Return when the command or the sidecar has ended."""
    signals, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake)
    for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    while tree.reap() and tree.status is None:
        ready = select.select([lifeline, signals], [], [], None if LINUX else 0.5)[0]
        if not ready:
            tree.survey()
        if signals in ready and set(os.read(signals, 256)) - {signal.SIGCHLD}:
            return
        if lifeline in ready:
            if not os.read(lifeline, 1):
                return
            tree.signal(signal.SIGTERM)


def main(inherited: str, scratch: str, niceness: str, *argv: str) -> None:
    lifeline = os.dup(int(inherited))  # a low number, as select needs, that the command does not inherit
    os.close(int(inherited))
    prctl(PR_SET_CHILD_SUBREAPER, 1)
    tree = Tree(start(list(argv), int(niceness)))
    nowhere = os.open(os.devnull, os.O_RDWR)
    os.dup2(nowhere, 0)
    os.dup2(nowhere, 1)
    watch(tree, lifeline)
    tree.end()
    if scratch and select.select([lifeline], [], [], 0)[0]:
        import shutil

        shutil.rmtree(scratch, ignore_errors=True)
    if tree.status is not None:
        code = os.waitstatus_to_exitcode(tree.status)
    else:
        code = 1
    if code < 0:  # die as the command did
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if -code != signal.SIGKILL:
            signal.signal(-code, signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    os._exit(code & 255)


if __name__ == "__main__":
    main(*sys.argv[1:])
