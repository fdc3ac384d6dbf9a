"""Tool phases, for the `strict` profile: each tool goes from active through warned to blocked."""

import re
from collections import deque
from dataclasses import dataclass, field
from typing import Literal

from sidecar.events import GuardAction, Phase
from sidecar.progress.change import Change
from sidecar.progress.reading import Reading, overlap
from sidecar.progress.settings import CircuitSettings

RULE = "tool_phase"
Problem = Literal["fixable", "transient", "fatal"]
_MAX_TOOLS = 256
_RESULTS_KEPT = 3
_MIN_WORDS = 10
_EXEMPT = re.compile(r"(?i:todo|delegate|^sidecar\.|^task$|^agent$)|(?:(?<![a-z])p|P)lan(?:s|ner|ning)?(?![a-z])")
_STATUS = r"(?:^|(?:http(?:/[\d.]+)?|status|code|error)\W{1,3})"
_AS_WORDS = r"(?<![\w/.-])(?:{})(?![\w/]|[.-]\w)"  # not as part of a file's or a function's name
_ERRORS: tuple[tuple[Problem, str], ...] = (  # the first that matches; any other error is the model's to fix
    (
        "transient",
        rf"rate.?limit\w*|too many requests|{_STATUS}(?:429|50[234])|timed? ?out|timeouterror|connection(?:\w*error)?"
        r"|unavailable|overloaded|temporar(?:y|ily)",
    ),
    (
        "fatal",
        rf"unauthori[sz]ed|{_STATUS}401|(?:un|not )authenticated|failed to authenticate|not logged in|please log ?in"
        r"|(?:authentication|log ?in)[ _]?(?:failed|required|error)|(?:invalid|missing|no)[ _]api.?key"
        r"|api.?key (?:is )?(?:invalid|missing|not|required|expired)|not configured|configuration error"
        r"|internal (?:server )?error",
    ),
)
_PARTIAL = re.compile(
    r"^\W*(?:no (?:results|matches|files)\b|partial results?\b|results? (?:may be|are|is) incomplete)", re.IGNORECASE
)
_ACTIONS: dict[Phase, GuardAction] = {"active": "recover", "warned": "warn", "blocked": "block"}


@dataclass
class _Tool:
    kind: str
    phase: Phase = "active"
    problems: int = 0
    results: deque[frozenset[str]] = field(default_factory=lambda: deque(maxlen=_RESULTS_KEPT))


class ToolPhases:
    def __init__(self, settings: CircuitSettings) -> None:
        self._settings = settings
        self._tools: dict[str, _Tool] = {}

    def blocks(self, name: str) -> bool:
        return name in self._tools and self._tools[name].phase == "blocked"

    def resets(self) -> list[Change]:
        raised = [tool for tool in self._tools.values() if tool.phase != "active"]
        return [Change("reset", RULE, tool.phase, "active", kind=tool.kind) for tool in raised]

    def call(self, step: Reading) -> Change | None:
        if step.step.kind == "think" or _EXEMPT.search(step.tool[:200]):
            return None
        if step.tool not in self._tools and len(self._tools) >= _MAX_TOOLS:
            del self._tools[min(self._tools, key=lambda name: self._tools[name].phase != "active")]
        tool = self._tools.setdefault(step.tool, _Tool(step.step.kind))
        before = tool.phase
        problem = self._problem(step, tool)
        tool.problems = tool.problems + 1 if problem else 0
        tool.phase = self._phase(tool, problem)
        if tool.phase == before:
            return None
        reason = f"a {tool.kind} tool has given {tool.problems} poor result(s) in a row"
        if tool.phase == "blocked":
            reason += " and is now blocked"
        return Change(_ACTIONS[tool.phase], RULE, before, tool.phase, tool.problems, tool.kind, reason)

    def _phase(self, tool: _Tool, problem: Problem | None) -> Phase:
        if problem is None:
            return "active"
        if (
            tool.phase == "blocked"
            or problem == "fatal"
            or (problem == "transient" and tool.problems >= self._settings.tool_block)
        ):
            return "blocked"
        if tool.problems >= self._settings.tool_warn:
            return "warned"
        return tool.phase

    def _problem(self, step: Reading, tool: _Tool) -> Problem | None:
        if step.failed:
            start = step.output[:500].lower()
            return next((kind for kind, signs in _ERRORS if re.search(_AS_WORDS.format(signs), start)), "fixable")
        if not step.reported or step.writes:
            return None
        words = frozenset(word for word in step.output_words if len(word) >= 3)
        repeats = len(words) >= _MIN_WORDS and any(
            overlap(words, other) >= self._settings.tool_overlap for other in tool.results
        )
        tool.results.append(words)
        if repeats or not step.output.strip() or _PARTIAL.search(step.output[:200]):
            return "fixable"
        return None
