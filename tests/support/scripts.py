"""Short spellings of the mock agent's steps, and of what it was answered."""


def call(kind, *paths, ask=True, fields=None, **step):
    """A tool call. `fields` go into the call, and the other keywords into the step."""
    described = {"kind": kind} if kind else {}
    return {
        "call": described | {"locations": [{"path": str(path)} for path in paths]} | (fields or {}),
        "ask": ask,
        **step,
    }


def amend(call_id, **fields):
    return {"update": {"sessionUpdate": "tool_call_update", "toolCallId": call_id, **fields}}


def request(method, **params):
    return {"request": method, "params": params}


def read(path, **params):
    return request("fs/read_text_file", path=str(path), **params)


def write(path, content="changed\n"):
    return request("fs/write_text_file", path=str(path), content=content)


def start(command, *args, **params):
    return request("terminal/create", command=command, args=list(args), **params)


def terminal(method):
    """A request about the latest terminal."""
    return request(f"terminal/{method}", terminalId="$terminal")


def choices(mock):
    """The option picked for each permission request; None for `cancelled`."""
    results = (reply.get("result") or {} for reply in mock.replies())
    return [result["outcome"].get("optionId") for result in results if "outcome" in result]


def error_codes(mock):
    """For each request of the agent, its error code or None."""
    return [reply.get("error", {}).get("code") for reply in mock.replies()]


def decisions(events):
    return [(each.tool_kind, each.decision, each.matched_by) for each in events if each.kind == "child_permission"]


class User:
    """An `on_ask` that gives these answers in turn, then no."""

    def __init__(self, *answers):
        self.answers, self.asked = iter(answers), []

    def __call__(self, ask):
        self.asked.append(ask)
        return next(self.answers, False)
