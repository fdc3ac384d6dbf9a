"""A sandbox's only way out: an HTTP proxy with an allow-list, and fixed forwards to allowed ports and sockets."""

import base64
import socket
import time
from collections.abc import AsyncIterable, AsyncIterator, Iterator, Mapping
from contextlib import AbstractAsyncContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import SplitResult, unquote, urlsplit

import anyio
from anyio.abc import ByteStream
from anyio.streams.buffered import BufferedByteReceiveStream

from sidecar.permissions.hosts import host_matches, is_loopback, is_plainly_private, is_public, join_host, split_host
from sidecar.sandbox.backend import Egress, HostList
from sidecar.sandbox.services import service_at
from sidecar.wire.sockets import BROKEN, Handler

if TYPE_CHECKING:
    import h11

_HEAD_BYTES = 65536
_HEAD_S = 30
_CONNECT_S = 30
_HOP_HEADERS = {b"connection", b"keep-alive", b"host"}
_ONLY_BASIC = " It wants a login: put USER:PASSWORD@ in its URL, or for NTLM or Kerberos use a local relay such as px."


class _Denied(Exception):
    pass


class Proxy:
    def __init__(self, hosts: HostList, egress: Egress, proxies: Mapping[str, str] | None = None) -> None:
        self._hosts = hosts
        self._egress = egress
        self._proxies = proxies or {}
        self._vital_open = 0
        self._down_since: float | None = None

    def _is_vital(self, host: str, port: int) -> bool:
        return any(host_matches(pattern, host, port) for pattern in self._hosts.vital)

    @contextmanager
    def _connected(self, host: str, port: int) -> Iterator[None]:
        vital = self._is_vital(host, port)
        self._vital_open += vital
        if vital:
            self._down_since = None
        try:
            yield
        finally:
            self._vital_open -= vital

    def _failed(self, host: str, port: int, began: float, cause: object) -> None:
        if self._is_vital(host, port) and not self._vital_open:
            self._down_since = self._down_since or began
            words = f"{join_host(host, port)} cannot be reached ({str(cause) or 'no answer'})"
            self._egress.unreachable(words, time.monotonic() - self._down_since)

    def loopback_ports(self) -> dict[int, str]:
        """Clients don't use a proxy for loopback, so each allowed port there is forwarded as it is."""
        return {port: host for host, port in map(split_host, self._hosts.configured) if port and is_loopback(host)}

    def forwarder(self, host: str, port: int) -> Handler:
        async def forward(client: ByteStream) -> None:
            async with self._using(port):
                try:
                    server = await anyio.connect_tcp(host, port)
                except OSError as error:
                    return self._failed(host, port, time.monotonic(), error)
                async with server:
                    with self._connected(host, port):
                        await _splice(client, server, client)

        return forward

    def socket_forwarder(self, path: Path) -> Handler:
        """Unlike a mount of the socket itself, this outlasts a restart of its server."""

        async def forward(client: ByteStream) -> None:
            async with self._using(path):
                try:
                    server = await anyio.connect_unix(path)
                except OSError as error:
                    return self._egress.refused(f"Nothing listens at {path} ({error.strerror}). Start that service.")
                async with server:
                    await _splice(client, server, client)

        return forward

    def _using(self, address: int | Path) -> AbstractAsyncContextManager[None]:
        connections = self._egress.connections
        if connections:
            return connections.to(service_at(address))
        return nullcontext()

    async def serve(self, client: ByteStream) -> None:
        import h11

        reader = BufferedByteReceiveStream(client)
        asked = h11.Connection(h11.SERVER)
        sent = h11.Connection(h11.CLIENT)
        with anyio.fail_after(_HEAD_S):
            head = await reader.receive_until(b"\r\n\r\n", _HEAD_BYTES) + b"\r\n\r\n"
        asked.receive_data(head.replace(b" HTTP/1.1\r\n", b" HTTP/1.0\r\n", 1))  # which needs no Host: we ignore that
        began = time.monotonic()
        try:
            if not isinstance(request := asked.next_event(), h11.Request):
                raise ValueError
            method = request.method.decode()
            target = request.target.decode()
            host, port = split_host(target)
            proxied = method == "CONNECT" or (method.isalpha() and target.startswith("http://"))
            if port is None or "*" in host or not proxied:
                raise ValueError
            server, upstream = await self._connect(host, port, "https" if method == "CONNECT" else "http")
        except (ValueError, h11.ProtocolError):
            return await client.send(_response("400 Bad Request", "This is an HTTP proxy; give it a host and a port."))
        except _Denied as denial:
            return await client.send(_response("403 Forbidden", str(denial)))
        except BROKEN as error:
            self._failed(host, port or 0, began, error)
            return await client.send(_response("502 Bad Gateway", f"Cannot reach that host: {error}"))
        async with server:
            if upstream or method != "CONNECT":
                await server.send(sent.send(h11.Request(**_head(request, join_host(host, port), upstream))))
            if method != "CONNECT":
                with self._connected(host, port):
                    return await _splice(client, server, _one_body(reader, asked, sent))
            status = 0
            with anyio.fail_after(_CONNECT_S), suppress(h11.ProtocolError):
                while upstream and sent.their_state is h11.SEND_RESPONSE:
                    if isinstance(event := sent.next_event(), h11.Response):
                        status = event.status_code
                    elif event is h11.NEED_DATA:
                        sent.receive_data(await server.receive())
            if upstream and sent.their_state is not h11.SWITCHED_PROTOCOL:
                words = f"The upstream proxy refused {host} (HTTP {status or 'unreadable'})."
                self._egress.refused(words + (_ONLY_BASIC if status == 407 else ""))
                self._failed(host, port, began, "the upstream proxy refused it")
                return await client.send(_response("502 Bad Gateway", words))
            await client.send(b"HTTP/1.1 200 Connection established\r\n\r\n" + sent.trailing_data[0])
            with self._connected(host, port):
                await _splice(client, server, reader)

    async def _connect(self, host: str, port: int, scheme: str) -> tuple[ByteStream, SplitResult | None]:
        def listed(patterns: tuple[str, ...]) -> bool:
            return any(host_matches(pattern, host, port) for pattern in patterns)

        by_name = listed(tuple(each for each in self._hosts.configured + self._hosts.provider if "*" not in each))
        fix = f'To allow it, add "{join_host(host, port)}" to the hosts of the policy or the engine.'
        private = f"acp-sidecar refused {host}, which leads to a private address. {fix}"
        if not by_name and is_plainly_private(host):  # the user is not asked a question whose yes would be void
            raise self._deny(private)
        if not listed(self._hosts.configured + self._hosts.provider):
            if listed(self._hosts.needless) or (listed(self._hosts.at_start) and not self._egress.at_work()):
                raise _Denied(f"acp-sidecar refused {host}. {fix}")
            if not await self._egress.decide(host, port):
                raise self._deny(f"acp-sidecar refused a connection to {host}. {fix}")
        upstream = _upstream(scheme, host, port, self._proxies)
        if upstream and upstream.scheme not in ("http", "https"):
            raise self._deny(f"acp-sidecar cannot use a {upstream.scheme} proxy. Set HTTPS_PROXY to an HTTP proxy.")
        with anyio.fail_after(_CONNECT_S):
            addresses = await _resolve(host, port, may_fail=bool(upstream))
            if not by_name and not all(map(is_public, addresses)):
                raise self._deny(private)
            if upstream and upstream.hostname:
                tls = upstream.scheme == "https"
                where = upstream.hostname, upstream.port or (443 if tls else 80)
                if tls:
                    return await anyio.connect_tcp(*where, tls=True), upstream
                return await anyio.connect_tcp(*where), upstream
            for address in addresses[:-1]:  # the addresses that were checked: the name could give others next time
                with suppress(OSError), anyio.move_on_after(5):
                    return await anyio.connect_tcp(address, port), None
            return await anyio.connect_tcp(addresses[-1], port), None

    def _deny(self, words: str) -> _Denied:
        self._egress.refused(words)
        return _Denied(words)


async def _resolve(host: str, port: int, *, may_fail: bool) -> list[str]:
    """Behind an upstream proxy, outside names often do not resolve at all."""
    try:
        return list(
            dict.fromkeys(str(each[4][0]) for each in await anyio.getaddrinfo(host, port, type=socket.SOCK_STREAM))
        )
    except OSError:
        if may_fail:
            return []
        raise


def _upstream(scheme: str, host: str, port: int, own: Mapping[str, str]) -> SplitResult | None:
    """The proxy that the agent's own settings, or else the sidecar's environment, name for this host."""
    from urllib.request import getproxies_environment, proxy_bypass_environment  # type: ignore[attr-defined]

    proxies = getproxies_environment() | {name.removesuffix("_proxy"): url for name, url in own.items()}
    url = proxies.get(scheme) or proxies.get("all")
    if not url or is_loopback(host) or proxy_bypass_environment(join_host(host, port), proxies):
        return None
    return urlsplit(url if "://" in url else f"http://{url}")


def _head(request: "h11.Request", authority: str, upstream: SplitResult | None) -> dict[str, Any]:
    url = urlsplit(request.target.decode())
    tunnel = request.method == b"CONNECT"
    path = (url.path or "/") + (f"?{url.query}" if url.query else "")
    headers = [(b"Host", authority.removesuffix(":80").encode())]
    if upstream and upstream.username:
        login = f"{unquote(upstream.username)}:{unquote(upstream.password or '')}"
        headers.append((b"Proxy-Authorization", b"Basic " + base64.b64encode(login.encode())))
    dropped = {name for name, _ in request.headers if name in _HOP_HEADERS or name.startswith(b"proxy-")}
    if b"transfer-encoding" in dict(request.headers):  # the next hop might go by the length instead
        dropped.add(b"content-length")
    kept = [(name, value) for name, value in request.headers.raw_items() if name.lower() not in dropped]
    if not tunnel:
        headers += [*kept, (b"Connection", b"close")]
    if tunnel:
        target = authority
    elif upstream:
        target = f"http://{authority}{path}"
    else:
        target = path
    return {"method": request.method, "target": target, "headers": headers}


def _response(status: str, text: str) -> bytes:
    body = f"{text}\n".encode()
    head = f"HTTP/1.1 {status}\r\nContent-Type: text/plain\r\nContent-Length: {len(body)}\r\nConnection: close\r\n\r\n"
    return head.encode() + body


async def _one_body(
    client: AsyncIterable[bytes], asked: "h11.Connection", sent: "h11.Connection"
) -> AsyncIterator[bytes]:
    """And nothing after it: an upstream proxy would carry a second request on this connection to any host."""
    import h11

    with suppress(h11.ProtocolError):
        async for data in client:
            if asked.their_state is h11.SEND_BODY:
                asked.receive_data(data)
            while asked.their_state is h11.SEND_BODY and isinstance(event := asked.next_event(), h11.Event):
                yield sent.send(event) or b""


async def _splice(client: ByteStream, server: ByteStream, outgoing: AsyncIterable[bytes]) -> None:
    async def copy(source: AsyncIterable[bytes], target: ByteStream) -> None:
        try:
            async for data in source:
                await target.send(data)
            await target.send_eof()
        except (*BROKEN, NotImplementedError):
            both.cancel_scope.cancel()

    async with anyio.create_task_group() as both:
        both.start_soon(copy, outgoing, server)
        both.start_soon(copy, server, client)
