"""A check, as it was asked for."""

from sidecar.events import Value


class Check(Value):
    command: str
    retries: int
    no_worse: bool = False
    """Tests that failed before may still fail."""
    is_users: bool = False
    """The user has written it, so the programs that it names are shown to it."""
