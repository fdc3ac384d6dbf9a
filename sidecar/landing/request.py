"""What `apply` and `land` are asked for, by any door."""

from pydantic import NonNegativeInt, model_validator

from sidecar.base.settings import Settings
from sidecar.child.grant import FollowUp

NOTHING_PASSED = "Nothing to land: no unapplied job has an attempt that passed."
UPDATE_TASK = "Make your work fit the present files."
"""For a `send --update` with no words."""


def follow_up_of(text: str, *, update: bool, check: str | None) -> FollowUp:
    if update:
        return FollowUp(text if text.strip() else UPDATE_TASK, "", check)
    return FollowUp(text, None, check)


class Destination(Settings):
    branch: str | None = None
    """Make this git branch instead."""
    message: str | None = None
    """Its commit message."""
    no_check: bool = False

    @model_validator(mode="after")
    def _message_is_for_a_branch(self) -> "Destination":
        if self.message is not None and (self.branch is None or not self.message.strip()):
            raise ValueError("a message needs words, and a branch to commit to; add --branch NAME")
        return self


class ApplyRequest(Destination):
    paths: tuple[str, ...] = ()
    """Only these."""


class LandRequest(Destination):
    child_ids: tuple[str, ...] = ()
    """In order."""
    passed: bool = False
    """Each job's best that passed."""
    retries: NonNegativeInt = 0
    """Times that one which conflicts or fails goes back to its child."""

    @model_validator(mode="after")
    def _names_something(self) -> "LandRequest":
        if not (self.child_ids or self.passed):
            raise ValueError("name the attempts to land, or add --passed for all that passed")
        return self
