"""A trivial ACP agent. The last line of a prompt says what it does.

flood N     N chunks of about 190 bytes on the wire, as fast as they are taken
paced N     N chunks 2 ms apart, each holding the time at which it was written
stream N    N chunks, ten every 10 ms, until cancelled
wait        one chunk, and then nothing until cancelled
clock N     one chunk with the time at which it was prompted, and then N seconds of work
steps N     N finished tool calls, each with a line of prose
mcp         start the session's MCP server, and report how long its first answer takes
"""

import json
import os
import select
import sys
import time
from typing import Any

OUT = sys.stdout.buffer
SERVERS: list[Any] = []


def frame(**members: Any) -> bytes:
    return json.dumps({"jsonrpc": "2.0", **members}, separators=(",", ":")).encode() + b"\n"


def update(session: str, **fields: Any) -> bytes:
    return frame(method="session/update", params={"sessionId": session, "update": fields})


def chunk(session: str, text: str) -> bytes:
    return update(session, sessionUpdate="agent_message_chunk", content={"type": "text", "text": text})


def turn(session: str, verb: str, count: int) -> str:
    if verb == "wait":
        OUT.write(chunk(session, "Waiting.\n\n"))
        OUT.flush()
        select.select([0], [], [])
        return "cancelled"
    if verb == "clock":
        OUT.write(chunk(session, f"Prompted at {time.perf_counter()} s."))
        OUT.flush()
        time.sleep(count)
        return "end_turn"
    line = chunk(session, "Chunk %07d of a long answer. ")
    for number in range(count):
        if verb == "steps":
            call = {"toolCallId": os.urandom(6).hex(), "title": "Read", "kind": "read", "status": "completed"}
            OUT.write(chunk(session, f"Now file {number}."))
            OUT.write(
                update(session, sessionUpdate="tool_call", rawInput={"n": number}, rawOutput=f"{number} " * 60, **call)
            )
        elif verb == "paced":
            OUT.write(chunk(session, str(time.monotonic_ns())))
            OUT.flush()
            time.sleep(0.002)
        else:
            OUT.write(line % number)
        if verb == "stream" and number % 10 == 9:
            OUT.flush()
            if select.select([0], [], [], 0.01)[0]:
                return "cancelled"
    return "end_turn"


def mcp_start_s(server: Any) -> float:
    import subprocess

    began, env = time.perf_counter(), {each["name"]: each["value"] for each in server["env"]}
    hello = frame(id=1, method="initialize", params={"protocolVersion": "2025-06-18"})
    reply = subprocess.run([server["command"], *server["args"]], env=env, input=hello, capture_output=True).stdout
    assert b"serverInfo" in reply
    return time.perf_counter() - began


def answer(method: str, params: Any) -> Any:
    if method == "initialize":
        return {"protocolVersion": 1, "agentCapabilities": {}}
    if method == "session/new":
        SERVERS[:] = params["mcpServers"]
        return {"sessionId": os.urandom(4).hex()}
    if method != "session/prompt":
        return {}
    verb, _, count = params["prompt"][-1]["text"].splitlines()[-1].partition(" ")
    if verb == "mcp":
        return {"stopReason": "end_turn", "_meta": {"seconds": mcp_start_s(SERVERS[0])}}
    return {"stopReason": turn(params["sessionId"], verb, int(count or 1))}


if __name__ == "__main__":
    for request in map(json.loads, sys.stdin.buffer):
        if "id" in request and "method" in request:
            OUT.write(frame(id=request["id"], result=answer(request["method"], request.get("params"))))
            OUT.flush()
