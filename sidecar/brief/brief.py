"""The part of a child's terms that shapes its work, and the words in which it is told."""

from pydantic import Field

from sidecar.agents.runner import note
from sidecar.base.jsonio import Json, encode
from sidecar.events import Value
from sidecar.history.entries import Prompted


class Brief(Value):
    prompt: str = ""
    """Its role's."""
    needs_commands: bool = False
    """Its answer is worth nothing if every command that it tried was refused."""
    effort: str | None = None
    wishes: dict[str, str] = Field(default_factory=dict)
    """A model and an effort that are dropped where the engine has no such thing."""
    answer_schema: Json | None = None
    retries: int = 0
    """After an answer that misfits."""
    servers: tuple[str, ...] = ()
    """Only their names, since their settings hold secrets."""

    def for_another_engine(self) -> "Brief":
        wishes = self.wishes | ({"effort": self.effort} if self.effort else {})
        return self.model_copy(update={"effort": None, "wishes": wishes})

    def words(self, *, knows_role: bool) -> list[Prompted]:
        parts = []
        if self.prompt and not knows_role:
            parts = [f"Work in this role:\n\n{self.prompt}"]
        if self.answer_schema is not None:
            parts.append(
                "Your last message must be one JSON value and nothing else. A program reads it. "
                f"It must fit this JSON Schema:\n{encode(self.answer_schema).decode()}"
            )
        return list(map(note, parts))
