"""Running each attempt's new tests on its rivals' code."""

import anyio

from sidecar.base.redact import masked
from sidecar.base.text import clip, one_line, printable
from sidecar.checks.examination import Examination
from sidecar.checks.mixing import mixed
from sidecar.checks.runner import CheckRunner
from sidecar.events import Objection
from sidecar.runners.report import Case
from sidecar.workspaces.blobs import Change, Changes, File
from sidecar.workspaces.snapshot import Snapshot


async def objection(author_id: str, author: Examination, rival: Examination, runner: CheckRunner) -> Objection | None:
    """`runner` is in the rival's environment. A test counts if it loads there, and fails twice."""
    doubtful = set(author.verdict.added)
    if not doubtful:
        return None
    crossed = await anyio.to_thread.run_sync(_with_tests_of, author, rival)
    failed: list[Case] = []
    for _ in range(2):
        report = (await runner.run(crossed, only=sorted(doubtful))).report
        cases = []
        if report:
            cases = [case for name, case in sorted(report.cases.items()) if name in doubtful]
        failed = [case for case in cases if case.status == "failed" and not (case.is_load_error or case.lacks_name)]
        doubtful = {case.id for case in failed}
        if not failed:
            return None
    first = failed[0]
    return Objection(
        child_id=author_id, test=one_line(masked(first.id), 500), output=printable(masked(clip(first.output, 1500)))
    )


def _with_tests_of(author: Examination, rival: Examination) -> Snapshot:
    """The rival's code, with the author's test files whole. Two sets of tests are never merged."""
    code = rival.snapshot.overlaid(rival.split.users_tests)
    tests = author.snapshot.overlaid(author.split.users_code)
    assert code.store and tests.store
    changes: Changes = {}
    for name in author.split.users_tests.keys() & tests.changes.keys():
        old, new = tests.changes[name]
        present = code.changes[name].new if name in code.changes else old
        if new is None:
            changes[name] = Change(present, None)
            continue
        text = tests.store.read(new)
        if present and name in code.changes:
            text = mixed(name, code.store.read(present), text, (), ())
        elif old:
            code.store.add(tests.store.read(old))
        changes[name] = Change(present, File(new.mode, code.store.add(text)))
    return code.overlaid(changes)
