"""Choosing the reporter for a format."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from sidecar.cli.run.reporters import JsonReporter, Reporter, TextReporter
from sidecar.pool.pool import ChildPool


@contextmanager
def reporter_for(output: str, pool: ChildPool) -> Iterator[Reporter]:
    """It follows the pool's events, and on a terminal asks its questions, until the block ends."""
    if output == "text" and sys.stderr.isatty():
        from sidecar.cli.run.live import LiveReporter

        reporter: Reporter = LiveReporter(pool)
    else:
        reporter = {"text": TextReporter, "json": JsonReporter, "quiet": Reporter}[output](pool)
    pool.listeners.append(reporter.on_event)
    try:
        yield reporter
    finally:
        pool.listeners.remove(reporter.on_event)
        reporter.close()
