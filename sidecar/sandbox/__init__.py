"""The OS sandbox: bubblewrap on Linux, `srt` on macOS."""

import sys

import anyio

from sidecar.sandbox import bubblewrap, srt
from sidecar.sandbox.backend import Backend, Confinement, Egress, HostList, Jail

__all__ = ["Backend", "Confinement", "Egress", "HostList", "Jail", "probe"]
_found: list[Backend | str] = []


async def probe() -> Backend | str:
    """The backend that works here, tried once; else why there is none, with the fix."""
    if not _found:
        if sys.platform == "linux":
            _found.append(await bubblewrap.probe())
        elif sys.platform == "darwin":
            _found.append(await anyio.to_thread.run_sync(srt.probe))
        else:
            _found.append(f"there is none for {sys.platform}; run acp-sidecar inside WSL 2 to have one.")
    return _found[0]
