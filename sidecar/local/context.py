"""The blocks that the sidecar puts into a prompt beside the task."""

import re

_NAMES = {
    "<delegation-result": "a delegation result",
    "<conversation-history": "the conversation history",
    "<attached-diff": "an attached diff",
    "<sidecar-note": "a note from the sidecar",
    "<untrusted_tool_result": "a check's output",
}
_RESULT = re.compile(r"<delegation-result\b([^>]*)>(.*?)(?:</delegation-result>|\Z)", re.DOTALL)
_ANSWER = re.compile(r"<untrusted_tool_result\b[^>]*>(.*?)</untrusted_tool_result>", re.DOTALL)


def _name(block: str) -> str | None:
    return next((name for tag, name in _NAMES.items() if block.lstrip().startswith(tag)), None)


def is_context(block: str) -> bool:
    return _name(block) is not None


def is_history(block: str) -> bool:
    return block.lstrip().startswith("<conversation-history")


def answer_in(text: str) -> str | None:
    """A child's answer without the wrapper that marks it as untrusted."""
    answers = _ANSWER.findall(text)
    return answers[-1].strip() if answers else None


def describe_child(child_id: object, status: object, answer: str | None) -> str:
    if answer:
        return f"Child {child_id} ({status}): {answer}"
    return f"Child {child_id} ({status})."


def describe(blocks: list[str]) -> str:
    """What was received, briefly."""
    return "\n".join(line for block in blocks for line in _describe(block))


def _describe(block: str) -> list[str]:
    lines = []
    if block.lstrip().startswith("<delegation-result"):
        for head, body in _RESULT.findall(block):
            attributes = dict(re.findall(r'(\w+)="([^"]*)"', head))
            lines.append(describe_child(attributes.get("child_id"), attributes.get("status"), answer_in(body)))
    return lines or [f"Received {_name(block) or 'other text'} ({len(block):,} characters)."]
