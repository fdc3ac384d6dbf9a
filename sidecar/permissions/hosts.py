"""Host patterns: `example.org`, `*.example.org`, `localhost:8080`, `[::1]:8080`. A policy may name a socket too."""

import ipaddress
import re
from collections.abc import Iterable
from contextlib import suppress
from fnmatch import fnmatchcase
from urllib.parse import urlsplit

_HOLDING_IPV4 = (ipaddress.ip_network("64:ff9b::/96"), ipaddress.ip_network("::/96"))  # NAT64, and an old notation


def split_host(text: str) -> tuple[str, int | None]:
    """The host and port of a pattern or a URL. Raises ValueError."""
    parts = urlsplit(text if "://" in text else f"//{text}")
    host = (parts.hostname or "").rstrip(".")
    if not re.fullmatch(r"[a-z0-9*_.:-]{1,253}", host):
        raise ValueError(f"{text!r} is no host; write it like example.org, *.example.org or localhost:8080")
    return host, parts.port or {"http": 80, "https": 443}.get(parts.scheme)


def join_host(host: str, port: int | None) -> str:
    name = f"[{host}]" if ":" in host else host
    return name if port is None else f"{name}:{port}"


def as_host_pattern(text: str) -> str:
    return join_host(*split_host(text.strip()))


def is_socket_path(text: str) -> bool:
    return text.startswith(("/", "~/"))


def as_host_or_socket(text: str) -> str:
    path = text.strip().removeprefix("unix://").removeprefix("unix:")
    if is_socket_path(path) and "\0" not in path:
        return path
    return as_host_pattern(text)


def hosts_in(urls: Iterable[str]) -> list[str]:
    """As patterns. What names no host is left out."""
    hosts = []
    for url in urls:
        with suppress(ValueError):
            hosts.append(as_host_pattern(url))
    return hosts


def host_matches(pattern: str, host: str, port: int) -> bool:
    name, only_port = split_host(pattern)
    return only_port in (None, port) and (fnmatchcase(host, name) or (is_loopback(name) and _same_loopback(name, host)))


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _same_loopback(one: str, other: str) -> bool:
    return {one, other} <= {"localhost", "127.0.0.1", "::1"}


def is_public(address: str) -> bool:
    parsed = ipaddress.ip_address(address.partition("%")[0])
    if isinstance(parsed, ipaddress.IPv6Address):
        if any(parsed in network for network in _HOLDING_IPV4):
            parsed = ipaddress.IPv4Address(parsed.packed[-4:])
        else:
            parsed = parsed.ipv4_mapped or parsed.sixtofour or parsed
    return parsed.is_global and not parsed.is_multicast


def is_plainly_private(host: str) -> bool:
    """Known without a look-up, which would itself carry a name out of the sandbox."""
    try:
        return not is_public(host)
    except ValueError:
        return host == "localhost"
