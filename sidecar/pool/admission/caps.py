"""The limits on what an agent may ask for."""

import os
from collections.abc import Iterable

from sidecar.base.errors import Refused
from sidecar.config.models import ChildSettings, Config
from sidecar.environments.local.launching.variables import PARENT_VARIABLE
from sidecar.history.entries import Delegated, Entry
from sidecar.progress.tree import repeated_delegation


def check_depth(caps: ChildSettings, depth: int) -> None:
    if outer := os.environ.get(PARENT_VARIABLE):
        raise Refused(
            f"this acp-sidecar runs inside child {outer} of another, whose caps hold for the whole tree; "
            "only that one's tools can start children, as far as its children.max_depth allows"
        )
    if depth > caps.max_depth:
        raise Refused(f"children.max_depth ({caps.max_depth}) is reached; do the work yourself")


def check_total(caps: ChildSettings, total: int) -> None:
    if total >= caps.max_total:
        raise Refused(
            f"children.max_total ({caps.max_total}) is reached for this user message; report back to the user"
        )


def too_long(config: Config) -> Refused:
    return Refused(
        f"the task is longer than limits.max_line_bytes ({config.limits.max_line_bytes}); "
        "put the text in a file of the project, and name that file in the task"
    )


def check_size(config: Config, task: str) -> None:
    limit = config.limits.max_line_bytes
    if len(task) > limit or (len(task) > limit // 4 and len(task.encode(errors="replace")) > limit):
        raise too_long(config)


def check_repeats(config: Config, task: str, epoch: Iterable[Entry]) -> None:
    earlier = [(entry.task, entry.outcome) for entry in epoch if isinstance(entry, Delegated)]
    if way := repeated_delegation(config.circuit, task, earlier):
        raise Refused(
            f"repeated_delegation: {config.circuit.repeated_delegation} children have failed the same way ({way}) on "
            "much the same task; change the approach, or report to the user"
        )
