"""The circuit's profile and thresholds."""

from typing import Annotated, Literal, get_args

from pydantic import Field, PositiveInt

from sidecar.base.settings import Settings, one_of

Profile = Literal["balanced", "strict", "off"]
Share = Annotated[float, Field(gt=0, le=1)]
Window = Annotated[int, Field(gt=0, le=1000)]


class CircuitSettings(Settings):
    """Each threshold is named after its rule."""

    profile: Annotated[Profile, one_of("circuit profile", get_args(Profile))] = "balanced"

    # balanced
    stale_steps: PositiveInt = 8
    stale_window: Window = 9
    stale_warn_steps: PositiveInt = 5
    stale_warn_window: Window = 6
    stale_long_steps: PositiveInt = 18
    stale_long_window: Window = 30
    stale_in_a_row: Window = 14
    stale_failures: PositiveInt = 3
    """The failure in a row from which on each is fruitless."""
    same_result: PositiveInt = 14
    same_answer: PositiveInt = 14
    same_call: PositiveInt = 40
    endless_wait: PositiveInt = 20
    files_unchanged: Annotated[int, Field(ge=20)] = 60
    """Tries of a child since it last changed its work. It is asked to finish at half."""

    # strict
    same_action: PositiveInt = 3
    consecutive_malformed: PositiveInt = 2
    similar_tool_error: PositiveInt = 2
    long_text_repeat: PositiveInt = 3
    long_text_chars: PositiveInt = 400
    long_text_similarity: Share = 0.97
    similar_action: PositiveInt = 5
    similar_action_warn: PositiveInt = 3
    similar_action_overlap: Share = 0.7
    stalled: PositiveInt = 15
    stalled_warn: PositiveInt = 8
    stalled_warnings: PositiveInt = 3
    tool_warn: PositiveInt = 3
    tool_block: PositiveInt = 5
    tool_overlap: Share = 0.8

    # both
    prose_loop: PositiveInt = 16_000
    """Characters of repeated prose, with no tool call in between. It warns at half."""
    repeated_delegation: PositiveInt = 2
    same_failures: PositiveInt = 2
    """Retries of a check in a row that leave the same tests failing."""

    def is_tuned(self, rule: str) -> bool:
        """Whether the user has set a threshold of this rule."""
        return any(key.startswith(rule.removesuffix("_steps")) for key in self.model_fields_set)
