import asyncio
import json
import math

import anyio
import pytest

from sidecar.wire.channel import Channel
from sidecar.wire.peer import connected


class Other:
    """The other end of a channel, and its listener."""

    def __init__(self):
        self.seen, self.sent, self.writable = [], asyncio.Queue(), asyncio.Event()
        self.incoming = asyncio.Queue()
        self.channel = Channel(self, self, self, math.inf)
        self.writable.set()

    def write(self, *frames):
        self.incoming.put_nowait(b"".join(json.dumps({"jsonrpc": "2.0", **each}).encode() + b"\n" for each in frames))

    async def receive(self):
        if data := await self.incoming.get():
            return data
        raise anyio.EndOfStream

    async def send(self, item):
        await self.writable.wait()
        for line in item.splitlines():
            self.sent.put_nowait(json.loads(line))

    def on_notification(self, message):
        self.seen.append(message["method"])

    async def on_request(self, method, params):
        self.seen.append(method)
        await (asyncio.Event().wait() if method == "slow" else asyncio.sleep(0))


async def test_nothing_overtakes_a_response_or_a_request_written_before_it():
    other = Other()
    async with connected(other.channel) as peer:

        async def ask():
            other.seen.append(await peer.request("question"))

        asking = asyncio.create_task(ask())
        answer = {"id": (await other.sent.get())["id"], "result": "2"}
        other.write({"method": "1"}, answer, {"method": "3"}, {"id": "a", "method": "4"}, {"method": "5"})
        other.write()
        await asking
        await other.channel.ended.wait()

    assert other.seen == list("12345")


async def test_a_request_that_waits_holds_up_nothing():
    other = Other()
    async with connected(other.channel):
        other.write({"id": 1, "method": "slow"}, {"id": 2, "method": "quick"})

        assert (await other.sent.get())["id"] == 2


async def test_an_open_request_fails_when_the_other_side_is_gone():
    other = Other()
    async with connected(other.channel) as peer:
        other.write()
        with pytest.raises(ConnectionError):
            await peer.request("question")


async def test_sending_never_waits_and_the_backlog_tells_a_producer_to():
    other = Other()
    other.writable.clear()
    async with connected(other.channel) as peer:
        for number in range(100):
            peer.notify("n", [number])
        assert other.channel.backlog > 0
        other.writable.set()
        await other.channel.drained(0)

    assert [other.sent.get_nowait()["params"][0] for _ in range(100)] == list(range(100))
