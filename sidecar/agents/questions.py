"""A child's question, from the closing line of its answer or from its own question tool. No I/O."""

import re

from sidecar.agents.turn import Ending
from sidecar.base.jsonio import Json, as_object, as_objects, as_text, dig
from sidecar.base.text import clip, one_line

INVITATION = (
    "If you cannot go on without a decision that is not yours to make, end your turn with a line that begins "
    "`QUESTION:`. You will get an answer, and your work is kept. Decide small things yourself."
)
_LONGEST = 4000
_MARK = re.compile(r"[*_# ]{0,6}QUESTION[*_]{0,2}:[*_]{0,2}")
_ITEM = re.compile(r"\s|[-*•]|\(?\w{1,2}[.)] ")


def closing_question(words: str) -> str | None:
    """Only more questions and a list of choices may follow it. One in a quotation or a code block is none."""
    lines = words[-4 * _LONGEST :].strip().splitlines()
    marked = [number for number, line in enumerate(lines) if _MARK.match(line)]
    for start in marked[-20:]:
        is_in_code = sum(line.startswith("```") for line in lines[:start]) % 2
        paragraphs = re.split(r"\n\s*\n", "\n".join(lines[start:]))
        if not is_in_code and all(_MARK.match(each) or _ITEM.match(each) for each in paragraphs):
            text = "\n".join(
                _MARK.sub("", line, count=1).strip() if _MARK.match(line) else line for line in lines[start:]
            )
            return clip(text.strip().removesuffix("**"), _LONGEST) or None
    return None


def elicited_question(params: Json) -> str:
    """The form of an `elicitation/create`, in words."""
    message = as_text(params.get("message")).strip()
    lines = [message]
    with_choices: tuple[str, ...] = ()
    for name, field in as_object(dig(params, "requestedSchema.properties")).items():
        choices = _choices(as_object(field))
        if choices:
            with_choices = (name,)
        elif name.startswith(with_choices):  # the field for an answer that is not among them
            continue
        words = dict.fromkeys(as_text(dig(field, key)).strip() for key in ("title", "description"))
        lines.append(": ".join(each for each in words if each and each != message))
        lines += [f"- {choice}" for choice in choices]
    return clip("\n".join(filter(None, lines)), _LONGEST) or "It asks for input, without saying what."


def _choices(field: Json) -> list[str]:
    choices = []
    for choice in as_objects(field.get("oneOf")) or as_objects(dig(field, "items.anyOf")):
        label = as_text(choice.get("title")) or as_text(choice.get("const"))
        choices.append(": ".join(filter(None, (label, as_text(choice.get("description"))))))
    plain = field.get("enum") or dig(field, "items.enum")
    if not choices and isinstance(plain, list):
        return [str(each) for each in plain]
    return choices


def ending_with(question: str) -> Ending:
    return Ending("question", f"It asks: {one_line(question, 1000)}", "question")
