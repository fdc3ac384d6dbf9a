"""A policy as a program writes it."""

from typing import Any, Self

from pydantic import model_validator

from sidecar.config.loading import shipped_config
from sidecar.permissions.policy import Policy, extended


class AcpPermissionPolicy(Policy):
    """A decision for each tool kind. With no arguments it rejects everything; `extends` names a shipped policy."""

    @classmethod
    def named(cls, name: str) -> Self:
        """A shipped policy: `none`, `read-only`, `review`, `edit`, `ask` or `full`."""
        return cls(**shipped_config().policy(name).model_dump())

    @model_validator(mode="before")
    @classmethod
    def _with_its_base(cls, data: Any) -> Any:
        if isinstance(data, dict) and isinstance(data.get("extends"), str):
            return extended(shipped_config().policy(data["extends"]), Policy.model_validate(data)).model_dump()
        return data
