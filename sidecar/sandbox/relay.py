"""Runs inside the sandbox: listens on loopback ports, copies their bytes to the sidecar's sockets, and runs a command.

Usage: python -IS relay.py PORT=SOCKET... -- LAYER... -- COMMAND...

With layers, the command runs under `renames.py`.

It starts before each sandboxed command, so it imports next to nothing until the command is on its way.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import os
import sys


def listen(port: int) -> list[_socket.socket]:
    listeners = []
    for family, address in ((_socket.AF_INET, "0.0.0.0"), (_socket.AF_INET6, "::1")):  # there is only loopback here
        try:
            listener = _socket.socket(family)
            listener.bind((address, port))
            listener.listen(128)
        except OSError:
            continue
        listeners.append(listener)
    return listeners


def serve(routes: dict[_socket.socket, str]) -> None:
    import select
    import socket
    import threading
    from contextlib import suppress

    def copy(source: socket.socket, target: socket.socket) -> None:
        try:
            while data := source.recv(65536):
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)
        except OSError:  # end both directions, or an agent waits for ever on the other
            for side in (source, target):
                with suppress(OSError):
                    side.shutdown(socket.SHUT_RDWR)

    def carry(inner: socket.socket, path: str) -> None:
        with inner, socket.socket(socket.AF_UNIX) as outer, suppress(OSError):
            inner.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            outer.connect(path)
            back = threading.Thread(target=copy, args=(outer, inner))
            back.start()
            copy(inner, outer)
            back.join()

    servers = {socket.socket(fileno=listener.detach()): path for listener, path in routes.items()}
    while True:
        for server in select.select(list(servers), [], [])[0]:
            with suppress(OSError, RuntimeError):
                threading.Thread(target=carry, args=(server.accept()[0], servers[server])).start()


def main(args: list[str]) -> None:
    if (aside := os.environ.pop("ACP_SIDECAR_STDOUT", "")).isdigit():  # where the keeper has put our stdout
        os.dup2(int(aside), 1)
        os.close(int(aside))
    split = args.index("--")
    last = args.index("--", split + 1)
    layers = args[split + 1 : last]
    command = args[last + 1 :]
    pairs = (route.split("=", 1) for route in args[:split])
    routes = {listener: path for port, path in pairs for listener in listen(int(port))}
    if os.fork() == 0:
        if os.fork() == 0:  # twice, so that the command does not find a child that it never started
            os.setsid()
            nowhere = os.open(os.devnull, os.O_RDWR)
            for stream in (0, 1, 2):
                os.dup2(nowhere, stream)
            serve(routes)
        os._exit(0)
    os.wait()
    for listener in routes:
        listener.close()
    for number in (_signal.SIGPIPE, _signal.SIGXFSZ):
        _signal.signal(number, _signal.SIG_DFL)
    try:
        if layers:
            sys.path.append(os.path.dirname(__file__))
            __import__("renames").run(layers, command)
        os.execvp(command[0], command)
    except OSError as error:
        print(f"cannot run {command[0]} in the sandbox: {error.strerror}", file=sys.stderr)
        sys.exit(127)


if __name__ == "__main__":
    main(sys.argv[1:])
