"""Holds the overlays of one mount namespace, and lets other processes join it.

Usage: python -IS holder.py hold TRASH [-- MERGED UPPER WORK LOWER...]...
       python -IS holder.py join PID COMMAND...
       python -IS holder.py refresh PID MERGED...
       python -IS holder.py cover PID READ_ONLY_SOURCE PATH...

`hold` runs in a new user and mount namespace. It prints its process id once all is mounted, and waits for the end of
its input, which comes also when the sidecar is killed. Then it removes TRASH, the layers that are not kept.

It starts before each sandboxed agent, so it imports next to nothing.
"""

import ctypes
import os
import sys

LIBC = ctypes.CDLL(None, use_errno=True)
MNT_DETACH = 2
MS_REMOUNT = 32
MS_BIND = 4096
NS_GET_USERNS = 0xB701


def checked(result: int) -> None:
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def mount(trash: str, merged: str, *folders: str) -> None:
    """By descriptors, since the options have no room for long paths, and no way to spell some."""
    descriptors = [os.open(folder, os.O_PATH | os.O_DIRECTORY) for folder in folders]
    upper, work, *lowers = (f"/proc/self/fd/{each}" for each in descriptors)
    options = f"lowerdir={':'.join(lowers)},upperdir={upper},workdir={work},userxattr,index=off"
    if trash and merged.startswith(trash):
        options += ",volatile"  # or the whole disk is synced at the end
    checked(LIBC.mount(b"overlay", os.fsencode(merged), b"overlay", 0, options.encode()))
    for each in descriptors:
        os.close(each)


def hold(trash: str, *words: str) -> None:
    starts = [number for number, word in enumerate(words) if word == "--"]
    for start, end in zip(starts, [*starts[1:], len(words)], strict=False):
        mount(trash, *words[start + 1 : end])
    os.write(1, b"%d\n" % os.getpid())
    os.read(0, 1)
    if trash and starts:  # where bubblewrap made the mounts, we may not undo them
        import shutil

        for start in starts:
            checked(LIBC.umount2(os.fsencode(words[start + 1]), MNT_DETACH))
        shutil.rmtree(trash, ignore_errors=True)


def enter(pid: str) -> None:
    """Its mounts, and the user namespace that owns them. A sandbox's processes may be in one further in."""
    mounts = os.open(f"/proc/{pid}/ns/mnt", os.O_RDONLY)
    owner = LIBC.ioctl(mounts, NS_GET_USERNS)
    checked(owner < 0)
    for namespace in (owner, mounts):
        checked(LIBC.setns(namespace, 0))


def join(pid: str, *argv: str) -> None:
    enter(pid)
    os.execv(argv[0], argv)


def refresh(pid: str, *mounts: str) -> None:
    """An overlay remembers each name that it has looked up below. A remount makes it forget those not in use."""
    enter(pid)
    for merged in mounts:
        checked(LIBC.mount(None, os.fsencode(merged), None, MS_REMOUNT, None))


def cover(pid: str, source: str, *paths: str) -> None:
    """In a sandbox that has started. The new mounts are read-only, as their source is."""
    enter(pid)
    for path in paths:
        checked(LIBC.mount(os.fsencode(source), os.fsencode(path), None, MS_BIND, None))
        if not os.statvfs(path).f_flag & os.ST_RDONLY:
            sys.exit(f"{path} is not covered")


if __name__ == "__main__":
    try:
        globals()[sys.argv[1]](*sys.argv[2:])
    except OSError as error:
        sys.exit(error.strerror)
