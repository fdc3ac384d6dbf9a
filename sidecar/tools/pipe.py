"""The `sidecar` MCP server as an agent starts it: a pipe from stdio to the sidecar, where the tools really live.

Usage: ACP_SIDECAR_TOKEN=... python -IS pipe.py SOCKET_OR_PORT

Agents wait for their MCP servers before the first prompt, so this imports next to nothing.
"""

import os
import socket
import sys
import threading
from contextlib import suppress


def upwards(link: socket.socket) -> None:
    with suppress(OSError):
        while data := os.read(0, 65536):
            link.sendall(data)
        link.shutdown(socket.SHUT_WR)


def main(address: str) -> None:
    try:
        if sys.platform == "win32":
            link = socket.create_connection(("127.0.0.1", int(address)))
        else:
            link = socket.socket(socket.AF_UNIX)
            link.connect(address)
        link.sendall(os.environ.get("ACP_SIDECAR_TOKEN", "").encode() + b"\n")
    except OSError as error:
        sys.exit(f"acp-sidecar is not there ({error}); this server lives only as long as the session that made it")
    threading.Thread(target=upwards, args=(link,), daemon=True).start()
    with suppress(OSError):
        while data := link.recv(65536):
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()
    os._exit(0)


if __name__ == "__main__":
    main(sys.argv[1])
