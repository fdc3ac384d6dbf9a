"""Runs inside the sandbox, around a command, and lets that command rename the folders that a layer began with.

An overlay that is mounted without privileges refuses such a rename with EXDEV, on which `git mv`, Vite and `os.rename`
fail. So a seccomp filter pauses each rename while this process makes the folder anew in the layer, with the same
contents. Then the call goes on as it was made. This process has no more rights than the command, and decides nothing.

It stays the command's ancestor, since on many systems only an ancestor may read a call's arguments.
`relay.py` loads it before each sandboxed command, so it imports next to nothing.
"""

import _signal  # type: ignore[import-not-found]
import _thread
import ctypes
import errno
import os
import stat
import struct
import sys

LIBC = ctypes.CDLL(None, use_errno=True)
MACHINES = {"x86_64": (0xC000003E, 317, (82, 264, 316)), "aarch64": (0xC00000B7, 277, (38, 276))}
"""The kernel's number for each, that of its call `seccomp`, and those of its calls that rename."""
PLAIN_RENAME = 82
AT_FDCWD = -100
PATH_MAX = 4096
SET_CHILD_SUBREAPER = 36
LOAD = 0x20
JUMP_IF_EQUAL = 0x15
RETURN = 0x06
ALLOW = 0x7FFF0000
NOTIFY = 0x7FC00000
SET_FILTER = 1
NEW_LISTENER = 8
KEEP_SPECULATION = 4
WAIT_KILLABLE = 32
RECEIVE = ctypes.c_ulong(0xC0502100)
SEND = ctypes.c_ulong(0xC0182101)
CONTINUE = 1


def pause_renames() -> int:
    """Those of this thread and all that it starts. Returns the descriptor that tells of them, or -1."""
    if os.uname().machine not in MACHINES or sys.maxsize < 1 << 32:
        return -1
    machine, seccomp, calls = MACHINES[os.uname().machine]
    steps = [(LOAD, 0, 0, 4), (JUMP_IF_EQUAL, 0, len(calls) + 1, machine), (LOAD, 0, 0, 0)]
    steps += [(JUMP_IF_EQUAL, len(calls) - number, 0, call) for number, call in enumerate(calls)]
    steps += [(RETURN, 0, 0, ALLOW), (RETURN, 0, 0, NOTIFY)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    flags = NEW_LISTENER | KEEP_SPECULATION
    listener: int = LIBC.syscall(seccomp, SET_FILTER, flags | WAIT_KILLABLE, program)  # since Linux 5.19
    if listener >= 0:
        return listener
    return int(LIBC.syscall(seccomp, SET_FILTER, flags, program))


def serve(listener: int, layers: set[int]) -> None:
    while True:
        notice = ctypes.create_string_buffer(80)
        if LIBC.ioctl(listener, RECEIVE, notice):
            if ctypes.get_errno() in (errno.EINTR, errno.ENOENT):
                continue
            return os.close(listener)
        key, pid, _, call, _, _, first, second = struct.unpack_from("QIIiIQQQ", notice)
        try:
            if call == PLAIN_RENAME:
                folder = AT_FDCWD
                address = first
            else:
                folder = ctypes.c_int(first).value
                address = second
            found = os.lstat(path := path_at(pid, folder, address))
            if stat.S_ISDIR(found.st_mode) and found.st_dev in layers:
                make_anew(path)
        except (OSError, OverflowError, RecursionError):
            pass  # the call itself will tell its caller what is wrong
        LIBC.ioctl(listener, SEND, ctypes.create_string_buffer(struct.pack("QqiI", key, 0, 0, CONTINUE)))


def path_at(pid: int, folder: int, address: int) -> str:
    """The path that a process has passed to a call, as this one can reach it."""
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        name = os.fsdecode(os.pread(memory.fileno(), PATH_MAX, address).partition(b"\0")[0])
    if name.startswith("/"):
        start = "root"
    elif folder == AT_FDCWD:
        start = "cwd"
    else:
        start = f"fd/{folder}"
    return f"/proc/{pid}/{start}/{name}".rstrip("/")


def make_anew(path: str) -> None:
    """Only if the layer began with it. Where a part of it cannot be moved, all is put back."""
    parent, name = os.path.split(path)
    descriptor = os.open(parent, os.O_PATH)  # the caller may end meanwhile, and its part of /proc with it
    try:
        old, new = (f"/proc/self/fd/{descriptor}/{each}" for each in (name, f".acp-sidecar-{os.urandom(4).hex()}"))
        os.mkdir(new)
        try:
            if is_stuck(old, new):
                try:
                    move_contents(old, new)
                    os.rename(new, old)
                except BaseException:
                    move_contents(new, old)
                    raise
        finally:
            if os.path.isdir(new):
                os.rmdir(new)
    finally:
        os.close(descriptor)


def is_stuck(folder: str, empty: str) -> bool:
    """A rename onto a folder with something in it always fails, and its error tells."""
    os.mkdir(f"{empty}/full")
    try:
        os.rename(folder, empty)
    except OSError as error:
        return error.errno == errno.EXDEV
    finally:
        os.rmdir(f"{empty}/full")
    return False


def move_contents(source: str, target: str) -> None:
    found = os.stat(source)
    for name in os.listdir(source):
        old = f"{source}/{name}"
        new = f"{target}/{name}"
        try:
            os.rename(old, new)
        except OSError as error:
            if error.errno not in (errno.EXDEV, errno.ENOTEMPTY) or not stat.S_ISDIR(os.lstat(old).st_mode):
                raise
            os.makedirs(new, exist_ok=True)
            move_contents(old, new)
            os.rmdir(old)
    os.chmod(target, stat.S_IMODE(found.st_mode))
    os.utime(target, ns=(found.st_atime_ns, found.st_mtime_ns))


def run(paths: list[str], command: list[str]) -> None:
    """Exit as the command does, or become it where no filter can be had. `paths` are those of the layers."""
    listeners = list[int]()
    ready = _thread.allocate_lock()
    layers = {os.stat(path).st_dev for path in paths if os.path.isdir(path)}

    def serve_when_ready() -> None:
        with ready:
            serve(listeners[0], layers)

    with ready:
        _thread.start_new_thread(serve_when_ready, ())  # before the filter, so that its own renames go through
        listeners.append(pause_renames())
        if listeners[0] < 0:
            os.execvp(command[0], command)
    LIBC.prctl(SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    stops = (_signal.SIGTERM, _signal.SIGINT, _signal.SIGHUP, _signal.SIGQUIT)
    for number in stops:  # the command gets them too, and the sandbox must last until it has ended
        _signal.signal(number, _signal.SIG_IGN)
    child = os.posix_spawnp(command[0], command, os.environ, setsigdef=stops)
    os.closerange(0, 3)
    while (ended := os.wait())[0] != child:
        pass
    code = os.waitstatus_to_exitcode(ended[1])
    os._exit(code if code >= 0 else 128 - code)
