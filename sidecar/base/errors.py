"""The errors that a user is meant to read. Each message names the cause and the fix."""

import errno
from collections.abc import Iterable


class SidecarError(Exception):
    """Something that the user can put right."""

    exit_code = 1


class ConfigError(SidecarError, ValueError):
    """A config file, flag or argument is wrong."""

    exit_code = 2


class Refused(SidecarError):
    """A request was understood and turned down: a cap, a conflict, a missing approval."""


class LedgerError(SidecarError):
    """The ledger cannot be used."""


class AcpUnavailable(SidecarError):
    """An engine could not start or failed its handshake, so no child exists."""

    exit_code = 4

    def __init__(self, message: str, error_class: str = "unavailable") -> None:
        super().__init__(message)
        self.error_class = error_class


def is_full_disk(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def explained(error: object) -> str:
    """An error's words; for a full disk, with the fix."""
    if not (isinstance(error, OSError) and is_full_disk(error)):
        return str(error)
    return f"cannot write {error.filename or 'to the disk'}: {error.strerror}. Free some space, and try again"


def unknown(what: str, word: object, valid: Iterable[str]) -> str:
    """Say that `word` is no known `what`, and offer the nearest one that is."""
    from difflib import get_close_matches

    names = sorted(valid)
    nearest = get_close_matches(str(word).lower(), names, n=1, cutoff=0.4)
    guess = f"did you mean {nearest[0]!r}? " if nearest else ""
    return f"unknown {what} {word!r}; {guess}Choose from: {', '.join(names) or '(none)'}"
