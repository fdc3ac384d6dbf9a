"""The whole page: the jobs, newest first, and then the timeline."""

import time
from importlib.resources import files
from string import Template

from sidecar.cli.page.jobs import job_section
from sidecar.cli.page.markup import text
from sidecar.cli.page.timeline import timeline
from sidecar.cli.records.report import SessionReport
from sidecar.pool.summary import usage_words


def page(report: SessionReport) -> str:
    session = report.session
    name = f"Session {session.id[:8]}"
    when = time.strftime("%Y-%m-%d %H:%M", time.localtime(session.created))
    jobs = [job_section(job) for job in reversed(report.jobs)]
    return Template(files("sidecar.cli.page").joinpath("page.html").read_text("utf-8")).substitute(
        title=text(session.title or name),
        jobs="\n".join(jobs) or f"<h1>{text(session.title or name)}</h1>",
        facts=text(" · ".join(filter(None, [name, when, session.cwd, usage_words(report.usage)]))),
        **timeline(report),
    )
