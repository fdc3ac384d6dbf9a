"""An environment: a way to start one process elsewhere, with its stdio attached."""

from typing import Annotated, Literal, Self

from pydantic import PositiveFloat, PositiveInt, model_validator

from sidecar.base.settings import Settings, one_of


class EnvironmentSettings(Settings):
    """Where `--on` runs a child."""

    type: Annotated[Literal["ssh", "slurm", "command"], one_of("type", ("ssh", "slurm", "command"))]
    host: str = ""
    """For `ssh`: a destination, as your own ssh config knows it."""
    args: tuple[str, ...] = ()
    """More options for `ssh` or `srun`."""
    command: tuple[str, ...] = ()
    """For `command`: what starts the process. The worker's command line is appended."""
    sidecar: str = "acp-sidecar"
    """The remote command."""
    setup: str | None = None
    """A shell command to run in each new remote workspace, such as `npm ci`."""
    forward_env: tuple[str, ...] = ()
    """The variables that travel."""
    max_parallel: PositiveInt = 8
    start_s: PositiveFloat | None = None
    """How long the worker may take to answer, not counting Slurm's queue. By default `limits.handshake_s`, and 600 for
    `command`, which may have an image to pull."""

    @model_validator(mode="after")
    def _fits_its_type(self) -> Self:
        for key, owner in (("host", "ssh"), ("command", "command")):
            if bool(getattr(self, key)) != (self.type == owner):
                raise ValueError(f"type {self.type} {'needs a' if self.type == owner else 'takes no'} `{key}`")
        return self
