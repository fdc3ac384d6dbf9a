"""A scriptable ACP agent, for what no well-behaved agent would do. Usage: mock_agent.py LOG_FOLDER OPTIONS_JSON

A prompt whose last text block is a JSON list runs those steps. Any other prompt runs the next list of the option
`rounds`, else the option `always`, else says "ok". A child whose last words are missing sends a link, which adds
nothing to its answer but keeps its turn from being a silent one; `end` leaves that out.

Steps:
    {"say": TEXT}  {"think": TEXT}  {"update": UPDATE}  {"notify": METHOD, "params": {...}}
    {"raw": TEXT}                  bytes on stdout, as Latin-1        {"stderr": TEXT}
    {"call": TOOL_CALL, "ask": true, "options": [...], "then": STEPS, "output": TEXT, "status": "completed",
     "on_reject": STEPS}           announce, ask, run `then`, finish; "ask": false skips the asking
    {"request": METHOD, "params": {...}}     "$terminal" stands for the id of the latest terminal
    {"mcp": TOOL, "args": {...}, "give_up_after": SECONDS}            a call to the MCP server `sidecar`
    {"sleep": SECONDS}  {"hang": true}  {"until": PATH}  {"repeat": N or "forever", "steps": STEPS}
    {"python": CODE}               with `agent`, `session` and `os` at hand
    {"exit": CODE}  {"end": RESULT}  {"error": ERROR}

Options: `greeting` and `session` (merged over the answers to initialize and session/new), `reloads`, `steering`,
`needs_login`, `ignore_cancel`, `ignore_sigterm`, `ignore_eof`, and `on`: {METHOD: STEPS}, run before METHOD is served.

Every frame goes to LOG_FOLDER/PID.jsonl as {"from": "client" | "agent" | "mcp", "frame": ...}.
"""

import itertools
import json
import os
import signal
import subprocess
import sys
import threading
import time
import uuid

OPTIONS = [
    {"optionId": "always", "name": "Always", "kind": "allow_always"},
    {"optionId": "yes", "name": "Yes", "kind": "allow_once"},
    {"optionId": "no", "name": "No", "kind": "reject_once"},
]


class Answer(Exception):
    """Ends the request that is being served, with these members."""


class Pending:
    def __init__(self, write):
        self.write, self.ids, self.waiting = write, itertools.count(), {}

    def request(self, method, params, timeout=None):
        number = next(self.ids)
        done = self.waiting[number] = threading.Event()
        self.write({"id": number, "method": method, "params": params})
        return done.reply if done.wait(timeout) else {"id": number, "gave_up": True}

    def receive(self, frame):
        if done := self.waiting.pop(frame.get("id"), None):
            done.reply = frame
            done.set()


class Session:
    def __init__(self, session_id, params):
        self.id, self.params = session_id, params
        self.cancelled = threading.Event()
        self.busy = self.spoke = False
        self.terminal = self.mcp = None


class Agent:
    def __init__(self, folder, options):
        self.options, self.sessions, self.logged_in = options, {}, False
        self.rounds = iter(options.get("rounds", []))
        self.log = open(os.path.join(folder, f"{time.time_ns()}-{os.getpid()}.jsonl"), "a", buffering=1)  # noqa: SIM115
        self.lock = threading.Lock()
        self.client = Pending(self.send)

    def note(self, sender, frame):
        self.log.write(json.dumps({"from": sender, "frame": frame}) + "\n")

    def raw(self, data):
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()

    def send(self, frame):
        frame = {"jsonrpc": "2.0", **frame}
        with self.lock:
            self.note("agent", frame)
            self.raw(json.dumps(frame).encode() + b"\n")

    def update(self, session, **update):
        session.spoke = False
        self.send({"method": "session/update", "params": {"sessionId": session.id, "update": update}})

    def listen(self):
        for line in sys.stdin.buffer:
            frame = json.loads(line)
            with self.lock:
                self.note("client", frame)
            session = self.sessions.get((frame.get("params") or {}).get("sessionId"))
            if "method" not in frame:
                self.client.receive(frame)
            elif "id" in frame:
                if session and frame["method"] == "session/prompt":
                    if session.busy:
                        self.note("fault", "a second prompt was sent to a busy session")
                    session.busy = True
                    session.cancelled.clear()
                threading.Thread(target=self.answer, args=(frame, session), daemon=True).start()
            elif frame["method"] == "session/cancel" and session and not self.options.get("ignore_cancel"):
                session.cancelled.set()
        if self.options.get("ignore_eof"):
            time.sleep(600)
        os._exit(0)

    def answer(self, frame, session):
        method, params = frame["method"], frame.get("params") or {}
        try:
            self.run(session or Session("new", params), self.options.get("on", {}).get(method, []))
            reply = {"result": self.serve(method, params, session)}
        except Answer as answer:
            reply = answer.args[0]
        if session and method == "session/prompt":
            session.busy = False
        self.send({"id": frame["id"], **reply})

    def serve(self, method, params, session):
        options = self.options
        if method == "initialize":
            sessions = {"close": {}} | ({"resume": {}, "fork": {}} if options.get("reloads") else {})
            meta = {"_meta": {"steering": {"supported": True}}} if options.get("steering") else {}
            greeting = {"protocolVersion": 1, "agentCapabilities": {"sessionCapabilities": sessions}, **meta}
            return greeting | options.get("greeting", {})
        if method in ("session/new", "session/fork", "session/resume", "session/load"):
            if options.get("needs_login") and not self.logged_in:
                raise Answer({"error": {"code": -32000, "message": "Authentication required"}})
            new = method in ("session/new", "session/fork")
            session_id = f"mock-{uuid.uuid4().hex[:8]}" if new else params["sessionId"]
            self.sessions[session_id] = Session(session_id, params)
            return ({"sessionId": session_id} if new else {}) | options.get("session", {})
        if method == "session/prompt":
            try:
                steps = json.loads(params["prompt"][-1].get("text", ""))
            except (ValueError, IndexError):
                steps = None
            if not isinstance(steps, list):
                steps = next(self.rounds, options.get("always", [{"say": "ok"}]))
            session.spoke = False
            self.run(session, steps)
            if not session.spoke and "ACP_SIDECAR_CHILD_ID" in os.environ:
                link = {"type": "resource_link", "name": "done", "uri": "mock:done"}
                self.update(session, sessionUpdate="agent_message_chunk", content=link)
            return {"stopReason": "end_turn"}
        if method == "session/set_config_option":
            known = options.get("session", {}).get("configOptions", [])
            for option in known:
                if option["id"] == params["configId"]:
                    option["currentValue"] = params["value"]
            return {"configOptions": known}
        if method == "_session/steering" and options.get("steering"):
            return {"outcome": "injected" if session.busy else "promptRequired"}
        if method == "_echo":
            return {"echo": params}
        self.logged_in |= method == "authenticate"
        if method in ("authenticate", "session/set_mode", "session/set_model", "session/close"):
            return {}
        raise Answer({"error": {"code": -32601, "message": "Method not found"}})

    def run(self, session, steps):
        for step in steps:
            getattr(self, f"do_{next(iter(step))}")(session, step)
            if session.cancelled.is_set() and session.busy:
                raise Answer({"result": {"stopReason": "cancelled"}})

    def do_say(self, session, step):
        self.update(session, sessionUpdate="agent_message_chunk", content={"type": "text", "text": step["say"]})
        session.spoke = bool(step["say"].strip())

    def do_think(self, session, step):
        self.update(session, sessionUpdate="agent_thought_chunk", content={"type": "text", "text": step["think"]})

    def do_update(self, session, step):
        self.update(session, **step["update"])

    def do_notify(self, session, step):
        self.send({"method": step["notify"], "params": step.get("params", {"sessionId": session.id})})

    def do_raw(self, session, step):
        with self.lock:
            self.raw(step["raw"].encode("latin-1"))

    def do_stderr(self, session, step):
        print(step["stderr"], file=sys.stderr, flush=True)

    def do_call(self, session, step, work=None):
        call = {"toolCallId": uuid.uuid4().hex[:8], "title": "A call", **step["call"]}
        ids = {"toolCallId": call["toolCallId"]}
        self.update(session, sessionUpdate="tool_call", **call)
        if step.get("ask", True):
            options = step.get("options", OPTIONS)
            params = {"sessionId": session.id, "toolCall": ids, "options": options}
            reply = self.client.request("session/request_permission", params)
            chosen = reply.get("result", {}).get("outcome", {}).get("optionId")
            if not any(each["optionId"] == chosen and each["kind"].startswith("allow") for each in options):
                self.update(session, sessionUpdate="tool_call_update", status="failed", **ids)
                return self.run(session, step.get("on_reject", []))
        self.run(session, step.get("then", []))
        output, status = work() if work else (step.get("output"), step.get("status", "completed"))
        shown = (
            {} if output is None else {"content": [{"type": "content", "content": {"type": "text", "text": output}}]}
        )
        self.update(session, sessionUpdate="tool_call_update", status=status, **ids, **shown)

    def do_request(self, session, step):
        params = {
            key: session.terminal if value == "$terminal" else value for key, value in step.get("params", {}).items()
        }
        reply = self.client.request(step["request"], {"sessionId": session.id, **params})
        session.terminal = (reply.get("result") or {}).get("terminalId", session.terminal)

    def do_mcp(self, session, step):
        def work():
            server = session.mcp = session.mcp or self.start_mcp(session)
            params = {"name": step["mcp"], "arguments": step.get("args", {})}
            reply = {}
            thread = threading.Thread(
                target=lambda: reply.update(server.request("tools/call", params, step.get("give_up_after"))),
                daemon=True,
            )
            thread.start()
            while thread.is_alive() and not session.cancelled.is_set():
                thread.join(0.01)
            if reply.get("gave_up"):
                server.write({"method": "notifications/cancelled", "params": {"requestId": reply["id"]}})
            if "result" not in reply:
                return "gave up", "failed"
            text = reply["result"]["content"][0]["text"]
            with self.lock:
                self.note(
                    "mcp", {"tool": step["mcp"], "result": json.loads(text), "isError": reply["result"]["isError"]}
                )
            return text, "failed" if reply["result"]["isError"] else "completed"

        mark = {"mcp": {"server": "sidecar", "tool": step["mcp"]}}
        self.do_call(session, {"call": {"kind": "other", "rawInput": step.get("args", {}), "_meta": mark}}, work)

    def start_mcp(self, session):
        [entry] = [each for each in session.params["mcpServers"] if each["name"] == "sidecar"]
        env = os.environ | {each["name"]: each["value"] for each in entry["env"]}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 1, "text": True, "encoding": "utf-8"}
        process = subprocess.Popen([entry["command"], *entry["args"]], env=env, **pipes)
        server = Pending(lambda frame: process.stdin.write(json.dumps({"jsonrpc": "2.0", **frame}) + "\n"))
        threading.Thread(
            target=lambda: [server.receive(json.loads(line)) for line in process.stdout], daemon=True
        ).start()
        server.request("initialize", {"protocolVersion": "2025-06-18", "capabilities": {}})
        return server

    def do_sleep(self, session, step):
        session.cancelled.wait(step["sleep"])

    def do_hang(self, session, step):
        session.cancelled.wait()

    def do_until(self, session, step):
        while not os.path.exists(step["until"]) and not session.cancelled.wait(0.01):
            pass

    def do_repeat(self, session, step):
        for _ in itertools.count() if step["repeat"] == "forever" else range(step["repeat"]):
            self.run(session, step["steps"])

    def do_python(self, session, step):
        exec(step["python"], {"agent": self, "session": session, "os": os})

    def do_exit(self, session, step):
        os._exit(step["exit"])

    def do_end(self, session, step):
        raise Answer({"result": step["end"]})

    def do_error(self, session, step):
        raise Answer({"error": step["error"]})


if __name__ == "__main__":
    agent = Agent(sys.argv[1], json.loads(sys.argv[2]))
    if agent.options.get("ignore_sigterm"):
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    agent.listen()
