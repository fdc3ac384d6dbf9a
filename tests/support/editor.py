"""A raw ACP client on real pipes, standing in for an editor. It keeps every frame."""

import asyncio
import inspect
import itertools
import json


class ErrorReply(Exception):
    def __init__(self, error):
        super().__init__(error["message"])
        self.code, self.data = error["code"], error.get("data")


async def eventually(condition, seconds=30):
    """Wait until `condition()` is true, and return its value. The limit only keeps a broken test from hanging."""
    async with asyncio.timeout(seconds):
        while not (value := condition()):
            await asyncio.sleep(0.01)
    return value


def choosing(kind):
    """A handler for permission requests that picks the option of this kind."""

    def choose(params):
        option = next(each["optionId"] for each in params["options"] if each["kind"] == kind)
        return {"outcome": {"outcome": "selected", "optionId": option}}

    return choose


class Editor:
    def __init__(self, reader, writer, cwd):
        self.cwd, self.writer = str(cwd), writer
        self.frames = []
        """(sender, frame): "client" is this editor, "agent" the sidecar."""
        self.handlers = {"session/request_permission": choosing("reject_once")}
        """By method; plain or async."""
        self.reading = asyncio.Event()
        """Clear it to stall."""
        self.reading.set()
        self.process = self.session = self.greeting = self.opened = None
        self._ids, self._waiting, self._serving = itertools.count(1), {}, set()
        self.listening = asyncio.create_task(self._listen(reader))

    def send(self, **frame):
        frame = {"jsonrpc": "2.0", **frame}
        self.frames.append(("client", frame))
        self.writer.write(json.dumps(frame).encode() + b"\n")

    def request(self, method, **params):
        """Sent at once. Await it for the result, or ErrorReply."""
        number = next(self._ids)
        self._waiting[number] = asyncio.get_running_loop().create_future()
        self.send(id=number, method=method, params=params)
        return self._waiting[number]

    async def initialize(self, capabilities=None):
        self.greeting = await self.request("initialize", protocolVersion=1, clientCapabilities=capabilities or {})
        return self.greeting

    async def open(self, method="session/new", **params):
        """Open a session, and make it the one that the other methods mean."""
        self.opened = await self.request(method, **{"cwd": self.cwd, "mcpServers": [], **params})
        self.session = self.opened.get("sessionId") or params["sessionId"]
        return self.session

    def prompt(self, *steps, session=None):
        """A text, or steps for the mock agent."""
        text = steps[0] if isinstance(steps[0], str) else json.dumps(steps)
        return self.request(
            "session/prompt", sessionId=session or self.session, prompt=[{"type": "text", "text": text}]
        )

    def cancel(self, session=None):
        self.send(method="session/cancel", params={"sessionId": session or self.session})

    def received(self, method):
        return [
            frame.get("params") for sender, frame in self.frames if sender == "agent" and frame.get("method") == method
        ]

    def updates(self, kind=None, session=None):
        every = [
            each["update"] for each in self.received("session/update") if each["sessionId"] == (session or self.session)
        ]
        return [update for update in every if kind in (None, update.get("sessionUpdate"))]

    def text(self, session=None):
        return "".join(update["content"].get("text", "") for update in self.updates("agent_message_chunk", session))

    async def _unstalled(self, reader):
        """Left to itself, the stream would go on reading into its buffer, and the sidecar would feel no stall."""
        if not self.reading.is_set():
            reader._transport.pause_reading()
            await self.reading.wait()
            reader._transport.resume_reading()
        return True

    async def _line(self, reader):
        try:
            return await reader.readline()
        except ConnectionError:  # the sidecar has gone with input unread; open requests must fail, not hang
            return b""

    async def _listen(self, reader):
        while await self._unstalled(reader) and (line := await self._line(reader)).endswith(b"\n"):
            frame = json.loads(line)
            self.frames.append(("agent", frame))
            if "method" in frame and "id" in frame:
                self._serving.add(asyncio.create_task(self._serve(frame)))
            elif "method" not in frame and (waiting := self._waiting.pop(frame["id"], None)) and not waiting.done():
                if "error" in frame:
                    waiting.set_exception(ErrorReply(frame["error"]))
                else:
                    waiting.set_result(frame["result"])
        for task in self._serving:
            task.cancel()
        for waiting in self._waiting.values():
            if not waiting.done():
                waiting.set_exception(EOFError("the sidecar has gone"))
                waiting.exception()

    async def _serve(self, frame):
        if frame["method"] not in self.handlers:
            return self.send(id=frame["id"], error={"code": -32601, "message": "Method not found"})
        result = self.handlers[frame["method"]](frame.get("params"))
        self.send(id=frame["id"], result=await result if inspect.isawaitable(result) else result)
