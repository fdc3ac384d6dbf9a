"""What `land` has done, for a person."""

from sidecar.base.text import listed
from sidecar.events import Landed, LandResult, SetAside


def landing_lines(result: LandResult, *, by_record: bool, was_retried: bool) -> list[str]:
    """A shell knows an attempt by its record, and a session by its child's id."""

    def name(attempt: Landed | SetAside) -> str:
        return attempt.record_id[:8] if by_record else attempt.child_id

    lines = []
    count = len(result.landed) + len(result.set_aside)
    if count:
        where = f" on the branch {result.branch}" if result.branch else ""
        lines.append(f"Landed {len(result.landed)} of {count}{where}.")
    lines += result.notes
    for each in result.landed:
        lines.append(f"Landed {name(each)}: {listed(each.files, 5) or 'no changes'}")
        lines += each.notes
    lines += [f"Set aside {name(each)}: {each.message}" for each in result.set_aside]
    if not was_retried and any(each.reason in ("conflict", "check") for each in result.set_aside):
        lines.append("With --retries N, what conflicts or fails goes back to its child, with the present files.")
    return list(dict.fromkeys(lines))
