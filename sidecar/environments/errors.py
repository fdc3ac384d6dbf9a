"""How an environment fails."""

from sidecar.base.errors import AcpUnavailable

MAX_FILE_BYTES = 16 << 20


class Lost(AcpUnavailable):
    """The connection to an environment has ended, or never came about."""

    def __init__(self, message: str) -> None:
        super().__init__(message, "environment")


class OffLimits(Exception):
    """A path leads out of the fence, once its links are followed."""


class TooLarge(Exception):
    def __init__(self) -> None:
        super().__init__(f"a file is larger than the tool bridge's limit of {MAX_FILE_BYTES >> 20} MiB")
