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
    lines = [as_text(params.get("message")).strip()]
    for field in map(as_object, as_object(dig(params, "requestedSchema.properties")).values()):
        choices = as_objects(field.get("oneOf")) or as_objects(dig(field, "items.anyOf"))
        plain = field.get("enum")
        is_free_text_beside_choices = not (choices or plain) and len(lines) > 1 and lines[-1].startswith("- ")
        if is_free_text_beside_choices:
            continue
        lines.append(as_text(field.get("description")) or ("" if choices else as_text(field.get("title"))))
        for choice in choices:
            words = (as_text(choice.get("title")) or as_text(choice.get("const")), as_text(choice.get("description")))
            lines.append(f"- {': '.join(filter(None, words))}")
        if isinstance(plain, list) and not choices:
            lines += [f"- {each}" for each in plain]
    return clip("\n".join(dict.fromkeys(filter(None, lines))), _LONGEST) or "It asks for input, without saying what."


def ending_with(question: str) -> Ending:
    return Ending("question", f"It asks: {one_line(question, 1000)}", "question")
