"""A launch on this machine."""

from dataclasses import dataclass, fields
from pathlib import Path

from sidecar.environments.launch_spec import LaunchSpec
from sidecar.permissions.fence import Fence
from sidecar.sandbox import Backend


@dataclass(frozen=True, kw_only=True)
class LocalSpec(LaunchSpec):
    fence: Fence
    sandbox: Backend | None

    @classmethod
    def of(cls, spec: LaunchSpec, fence: Fence, sandbox: Backend | None) -> "LocalSpec":
        given = {each.name: getattr(spec, each.name) for each in fields(LaunchSpec)}
        return cls(**given, fence=fence, sandbox=sandbox)

    @property
    def shares_home(self) -> bool:
        """A lead is the user's own agent, with their home folder, if we know where it writes there."""
        return self.is_lead and self.engine.footprint.is_known

    @property
    def cwd(self) -> Path:
        return self.fence.roots[0]
