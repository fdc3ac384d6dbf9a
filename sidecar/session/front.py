"""What a conversation needs of the editor."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, Protocol

from sidecar.agents.spec import Answer, Editor, SessionRelay
from sidecar.base.jsonio import Json
from sidecar.events import Ask, Edit

Choice = Literal["apply", "next", "leave"]


@dataclass(frozen=True)
class Card:
    """An attempt that the user may apply."""

    title: str
    markdown: str
    edits: list[Edit]
    patch: str
    """The same as Markdown, for an editor that hides diffs."""
    next_name: str | None
    """The attempt that would be offered after it."""


class Front(Editor, SessionRelay, Protocol):
    async def ask(self, ask: Ask) -> Answer: ...

    async def choose(self, card: Card) -> Choice: ...

    async def pace(self) -> None:
        """Wait while the editor is behind with its reading."""

    def say(self, markdown: str) -> Json:
        """Put the sidecar's own words into the conversation. Returns the update, for the record."""

    def show_edit(self, title: str, edit: Edit) -> Json:
        """As `say`, for a changed file."""

    def titled(self, title: str) -> None:
        """The session has been given its first name."""

    def warn(self, text: str) -> None:
        """Tell the user something that is no part of the conversation."""

    def hold(self) -> Callable[[], None]:
        """Keep the lead's further updates back, until the result is called."""

    def lead_changed(self) -> None:
        """Its options and commands are new."""
