"""A question as a tool call. Some editors show only its title or its first diff, and none wraps a code block."""

import os
import re
from pathlib import Path

from sidecar.base.jsonio import Json
from sidecar.base.text import listed, quoted
from sidecar.editor import frames
from sidecar.events import LEAD, Ask, ToolKind
from sidecar.session.front import Card
from sidecar.session.markdown import code, line, plain, set_off, title_text

_COLUMNS = 64
_TITLE_FITS = 60
_MARKDOWN = re.compile(r"[\n*\[<`~\\]|\b_|_\b")
_CALLS: dict[ToolKind, str] = {
    "read": "reads",
    "edit": "edits",
    "delete": "deletions",
    "move": "moves",
    "search": "searches",
    "execute": "commands",
    "fetch": "network access",
}


def question_call(call_id: str, ask: Ask, folder: Path) -> Json:
    names = [os.path.relpath(path, folder) if Path(path).is_relative_to(folder) else path for path in ask.paths]
    names = [name for name in names if name != "."]
    sentence = ask.question.removesuffix(f" ({ask.tool_kind})")
    if ask.command:
        title = f"{_asker(ask)} $ {_on_one_line(ask.command)}"
        parts = [f"{plain(sentence)}." if ask.tool_kind != "execute" else ""]
        parts += [quoted(_folded(ask.command), "sh") if _MARKDOWN.search(ask.command) else ""]
    else:
        if names and sentence.endswith(" files"):
            wish = f"{sentence.removesuffix('files')}{listed(names)}"
        else:
            wish = sentence
        more = [listed(names) if wish == sentence else "", ask.detail or ""]
        title = title_text(" · ".join(filter(None, [wish, *more])), 30_000)
        parts = [plain(sentence) if len(title) > _TITLE_FITS else ""]
    if names and (ask.command or len(title) > _TITLE_FITS):
        parts.append("\n".join(f"- {code(name)}" for name in names))
    parts.append(set_off(plain(ask.detail)) if ask.detail else "")
    parts.append(quoted(ask.diff, "diff") if ask.diff and not ask.edits else "")
    alone = len(ask.edits) == 1 and len(names) <= 1 and not ask.command  # else that one diff would stand for all
    if ask.edits and not alone and not any(parts):
        parts.append(plain(sentence))
    if ask.verdict:
        verdicts = [each.partition(" · ") for each in ask.verdict.split("\n")]
        title = f"{', '.join(dict.fromkeys(title_text(word, 20) for word, _, _ in verdicts))} · {title}"
        parts.insert(0, "  \n".join(f"**{line(word)}** · {line(rest)}" for word, _, rest in verdicts))
    return frames.tool_call(
        call_id,
        title,
        "execute" if ask.command else ask.tool_kind,  # of this kind alone, Zed shows the whole title
        "pending",
        "\n\n".join(filter(None, parts)),
        paths=[] if ask.command else filter(os.path.isabs, ask.paths),
        diffs=[frames.diff_of(edit, folder) for edit in ask.edits],
        diffs_first=alone and not ask.verdict,
    )


def card_call(call_id: str, card: Card, folder: Path, *, shows_diffs: bool) -> Json:
    markdown = card.markdown if shows_diffs else f"{card.markdown}\n\n{card.patch}"
    diffs = [frames.diff_of(edit, folder) for edit in card.edits if shows_diffs]
    return frames.tool_call(call_id, card.title, "other", "pending", markdown, diffs=diffs, diffs_first=False)


def offer_for_turn(ask: Ask) -> str | None:
    """The name of the option that allows more of the same."""
    if ask.child_id == LEAD:
        whose = "this turn"
    else:
        whose = f"this turn of child {ask.child_id}"
    if not ask.repeatable:
        return None
    return f"Allow {_CALLS.get(ask.tool_kind, 'such calls')} for {whose}"


def _asker(ask: Ask) -> str:
    return f"{'lead' if ask.child_id == LEAD else f'child {ask.child_id}'} ({ask.engine})"


def _on_one_line(command: str) -> str:
    """Whole, with no blank stretch to push its end out of sight, and no image where a title is Markdown."""
    joined = re.sub(r"\n\s*", " ⏎ ", command.strip())
    joined = re.sub(r"\s{9,}", lambda found: f" ({len(found[0])} spaces) ", joined)
    return re.sub(r"(?<=\])(?=[(\[:])|(?<=<)(?=[A-Za-z])", "\u200b", joined)


def _folded(command: str) -> str:
    lines = re.sub(r"\n\s*\n", "\n\n", command.strip()).expandtabs(4).split("\n")
    return "\n".join("\n↪ ".join(each[at : at + _COLUMNS] for at in range(0, len(each), _COLUMNS)) for each in lines)
