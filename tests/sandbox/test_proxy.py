"""The proxy by itself. Names resolve from a table, and every connection ends at a server of the test's."""

import os
import socket
from base64 import b64encode

import anyio
import pytest

from sidecar.sandbox import Egress, HostList
from sidecar.sandbox.proxy import Proxy
from tests.support.servers import Site

PUBLIC = "93.184.216.34"
GET = "GET /page HTTP/1.0\r\n\r\n"


class Client(anyio.abc.ByteStream):
    """The agent's end: it says one thing, and keeps what comes back."""

    def __init__(self, text):
        self.unread, self.answer = text.encode(), b""

    async def receive(self, max_bytes=65536):
        data, self.unread = self.unread[:max_bytes], self.unread[max_bytes:]
        if not data:
            raise anyio.EndOfStream
        return data

    async def send(self, data):
        self.answer += data

    async def send_eof(self):
        pass

    aclose = send_eof


class Network:
    def __init__(self, site):
        self.site, self.names, self.yes, self.at_work = site, {}, False, False
        self.asked, self.notes, self.looked_up, self.dialled = [], [], [], []

    async def getaddrinfo(self, host, port, **options):
        self.looked_up.append(host)
        if not (addresses := self.names.get(host, [PUBLIC])):
            raise socket.gaierror("no such name")
        return [(None, None, None, "", (address, port)) for address in addresses]

    async def connect_tcp(self, host, port):
        self.dialled.append(host)
        return await anyio.abc.SocketStream.from_socket(self._to_site())

    def _to_site(self):
        connection = socket.socket()
        connection.connect(("127.0.0.1", self.site.port))
        return connection

    async def decide(self, host, port):
        self.asked.append((host, port))
        return self.yes

    async def send(self, text, **lists):
        client = Client(text)
        await Proxy(HostList(**lists), Egress(self.decide, self.notes.append, lambda: self.at_work)).serve(client)
        return client.answer.decode()

    async def tunnel(self, target, **lists):
        return await self.send(f"CONNECT {target} HTTP/1.1\r\n\r\n{GET}", **lists)


@pytest.fixture
def net(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with Site() as site:
        network = Network(site)
        monkeypatch.setattr(anyio, "getaddrinfo", network.getaddrinfo)
        monkeypatch.setattr(anyio, "connect_tcp", network.connect_tcp)
        yield network


@pytest.fixture
def upstream(net, monkeypatch):
    for name in ("HTTPS_PROXY", "HTTP_PROXY"):
        monkeypatch.setenv(name, "http://me:p%40ss@proxy.test:8080")
    return net


@pytest.mark.parametrize("lists", [{"provider": ("api.test",)}, {"configured": ("*.test:443",)}])
async def test_a_listed_host_is_reached_at_the_address_that_was_checked(net, lists):
    assert (await net.tunnel("API.test.:443", **lists)).endswith("welcome")
    assert (net.dialled, net.asked, net.notes) == ([PUBLIC], [], [])


@pytest.mark.parametrize("target", ["other.test:443", "api.test.other.test:443", "xapi.test:443", "api.test:22"])
async def test_a_refusal_names_the_host_and_the_fix_and_looks_nothing_up(net, target):
    answer = await net.tunnel(target, configured=("api.test:443",))

    assert answer.startswith("HTTP/1.1 403") and f'add "{target}" to the hosts' in answer
    assert net.notes[0] in answer and len(net.asked) == 1
    assert net.looked_up == net.dialled == []


async def test_an_unlisted_host_is_reached_after_a_yes(net):
    net.yes = True

    assert (await net.tunnel("other.test:443")).endswith("welcome")
    assert net.asked == [("other.test", 443)]


async def test_a_needless_host_is_refused_in_silence_unless_the_user_lists_it(net):
    assert "403" in await net.tunnel("stats.test:443", needless=("stats.test",))
    assert net.asked == net.notes == []
    assert "welcome" in await net.tunnel("stats.test:443", needless=("stats.test",), configured=("stats.test",))


async def test_a_host_that_an_engine_tries_at_its_start_is_asked_about_once_it_is_at_work(net):
    net.yes = True
    assert "403" in await net.tunnel("code.test:443", at_start=("code.test",))
    assert net.asked == net.notes == []
    net.at_work = True
    assert "welcome" in await net.tunnel("code.test:443", at_start=("code.test",))


@pytest.mark.parametrize(
    "address", ["127.0.0.1", "10.0.0.1", "169.254.0.1", "100.64.0.1", "fe80::1%lo", "::ffff:10.0.0.1", "64:ff9b::a00:1"]
)
async def test_a_name_that_leads_to_a_private_address_must_be_listed_in_full(net, address):
    net.names["api.test"], net.yes = [PUBLIC, address], True
    for lists in ({"provider": ("*.test",)}, {"configured": ("*.test",)}, {}):
        assert "private address" in await net.tunnel("api.test:443", **lists)
    assert net.dialled == []
    assert "welcome" in await net.tunnel("api.test:443", configured=("api.test",))
    assert "welcome" in await net.tunnel("api.test:443", provider=("api.test",))


@pytest.mark.parametrize("target", ["localhost:81", "127.0.0.1:81", "[::1]:81", "10.0.0.1:80"])
async def test_nobody_is_asked_about_an_address_that_a_yes_would_not_open(net, target):
    assert "private address" in await net.tunnel(target, configured=("localhost:80",))
    assert net.asked == net.dialled == []


async def test_plain_http_goes_to_the_host_that_was_judged(net):
    head = "POST http://api.test/a?b HTTP/1.1\r\nHost: other.test\r\nProxy-Authorization: x\r\nContent-Length: 2"

    assert (await net.send(f"{head}\r\n\r\nhi", provider=("api.test",))).endswith("welcomehi")
    assert net.site.requests == [("POST", "/a?b", {"Host": "api.test", "Content-Length": "2", "Connection": "close"})]


@pytest.mark.parametrize(
    "line",
    [
        "GET / HTTP/1.1",
        "CONNECT api.test HTTP/1.1",
        "CONNECT *.test:443 HTTP/1.1",
        "CONNECT api.test:99999 HTTP/1.1",
        "CONNECT é.test:443 HTTP/1.1",
        "GET\thttp://other.test/\tHTTP/1.1\n\n http://api.test/ HTTP/1.1",
        "",
    ],
)
async def test_what_is_no_proxy_request_is_turned_away(net, line):
    assert (await net.send(f"{line}\r\n\r\n", configured=("*.test",))).startswith("HTTP/1.1 400")
    assert net.dialled == []


async def test_a_name_that_does_not_resolve_is_a_gateway_error(net):
    net.names["api.test"] = []

    assert (await net.tunnel("api.test:443", provider=("api.test",))).startswith("HTTP/1.1 502")


async def test_an_upstream_proxy_gets_the_tunnel_and_its_login_even_if_the_name_does_not_resolve_here(upstream):
    upstream.names["api.test"] = []

    assert (await upstream.tunnel("api.test:443", provider=("api.test",))).endswith("welcome")
    method, target, headers = upstream.site.requests[0]
    assert (upstream.dialled, method, target) == (["proxy.test"], "CONNECT", "api.test:443")
    assert headers["Proxy-Authorization"] == f"Basic {b64encode(b'me:p@ss').decode()}"


async def test_an_upstream_proxy_widens_nothing_and_its_refusal_is_passed_on(upstream):
    assert "403" in await upstream.tunnel("other.test:443", provider=("api.test",))
    assert upstream.dialled == []
    assert "upstream proxy refused" in await upstream.tunnel("refused.test:443", provider=("refused.test",))


async def test_an_upstream_proxy_gets_one_plain_request_a_connection(upstream):
    two = "".join(f"GET http://{host}/ HTTP/1.1\r\n\r\n" for host in ("api.test", "other.test"))

    assert "welcome" in await upstream.send(two, provider=("api.test",))
    assert upstream.site.paths == ["http://api.test:80/"]


async def test_no_proxy_is_honoured(upstream, monkeypatch):
    monkeypatch.setenv("NO_PROXY", ".test")
    await upstream.tunnel("api.test:443", provider=("api.test",))

    assert upstream.dialled == [PUBLIC]


async def test_a_socks_proxy_is_named_as_the_cause_and_not_bypassed(net, monkeypatch):
    monkeypatch.setenv("ALL_PROXY", "socks5://proxy.test:1080")
    await net.tunnel("api.test:443", provider=("api.test",))

    assert "cannot use a socks5 proxy" in net.notes[0] and net.dialled == []


async def test_a_chunked_body_goes_through_an_upstream_proxy_with_no_second_length(upstream):
    head = "POST http://api.test/ HTTP/1.1\r\nTransfer-Encoding: chunked\r\nContent-Length: 1\r\n\r\n"
    await upstream.send(f"{head}2\r\nhi\r\n0\r\n\r\nGET http://other.test/ HTTP/1.1\r\n\r\n", provider=("api.test",))

    [(_, _, headers)] = upstream.site.requests
    assert headers["Transfer-Encoding"] == "chunked" and "Content-Length" not in headers


async def test_an_upstream_proxys_refusal_reaches_the_notes(upstream):
    await upstream.tunnel("refused.test:443", provider=("refused.test",))

    assert upstream.notes == ["The upstream proxy refused refused.test (HTTP 403)."]
