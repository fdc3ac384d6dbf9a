"""acp-sidecar: the safe, dependable way for one coding agent to hand work to another.

The names in `__all__` are the public API; every submodule is internal. They are imported at their first use, so that
the command line and the embedded engine start quickly.
"""

from sidecar.version import __version__

TYPE_CHECKING = False
if TYPE_CHECKING:
    from sidecar.api import *  # noqa: F403

__all__ = [  # noqa: F405
    "AcpEngineSpec",
    "AcpOutcome",
    "AcpPermissionPolicy",
    "AcpToolBridge",
    "AcpUnavailable",
    "Ask",
    "CheckResult",
    "CheckedTests",
    "ChildCheck",
    "ChildCompleted",
    "ChildEvent",
    "ChildFailed",
    "ChildGuard",
    "ChildInterrupted",
    "ChildMessage",
    "ChildPermission",
    "ChildReasoning",
    "ChildResumed",
    "ChildSpawned",
    "ChildState",
    "ChildTool",
    "ChildToolDone",
    "ChildWaiting",
    "ChildrenRanked",
    "ConfigError",
    "LandResult",
    "Message",
    "Objection",
    "PlanEnded",
    "Pool",
    "ProgressCircuit",
    "RankedAttempt",
    "Ranking",
    "Refused",
    "SidecarError",
    "Step",
    "Usage",
    "Verdict",
    "__version__",
    "completed_turn_prefix",
    "run_acp_child",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'sidecar' has no attribute {name!r}")
        from importlib import import_module

        return getattr(import_module("sidecar.api"), name)

    def __dir__() -> list[str]:
        return __all__
