"""A pipeline that closes with `tail`, `tee` or `cat` only shows a command's output, so it must not hide its failure.

`pipefail` would change the meaning of every other pipe as well, and not every `sh` has it.
"""

import posixpath
import re
from collections.abc import Iterator

from sidecar.runners.shell.syntax import Edit, Pipeline, Stage

# Both halves write their exit code to descriptor 8, and the first that is not 0 becomes the pipeline's.
_BEFORE = "{ { ( trap 'echo $? >&8' EXIT; ( "
_BETWEEN = " ) 8>&- 9>&- ) | ( trap 'echo $? >&8' EXIT; ( "
_AFTER = ' ) >&9 ); } 8>&1 | ( read a; read b; [ "$a" = 0 ] || exit "${a:-1}"; exit "${b:-1}" ); } 9>&1'


def _program(stage: Stage) -> str:
    if not stage.words:
        return ""
    return posixpath.basename(stage.words[0].value)


def _only_shows(stage: Stage) -> bool:
    if any("<" in each for each in stage.redirects):
        return False
    if _program(stage) in ("tail", "cat"):
        return all(re.fullmatch(r"-.*|\+?\d+\w?|\$.*", word.value) for word in stage.words[1:])
    return _program(stage) == "tee"


def deciding_stages(pipeline: Pipeline) -> list[Stage]:
    """Its stages without the closing ones that only show the output."""
    stages = list(pipeline.stages)
    while len(stages) > 1 and not pipeline.is_negated and _only_shows(stages[-1]):
        stages.pop()
    return stages


def opening_edits(pipeline: Pipeline) -> Iterator[Edit]:
    """The edits that let the exit code through, and all of the output where no file would get more for it."""
    deciding = deciding_stages(pipeline)
    closing = pipeline.stages[len(deciding) :]
    if not closing:
        return
    yield Edit(deciding[0].start, deciding[0].start, _BEFORE)
    yield Edit(deciding[-1].end, closing[0].start, _BETWEEN)
    for stage in reversed(closing):
        if stage.diverts_output or _program(stage) == "tee":
            break
        if _program(stage) == "tail":  # it stays `tail`, which may be the only one of the three on PATH
            yield Edit(stage.words[0].end, stage.end, " -n +1")
    yield Edit(closing[-1].end, closing[-1].end, _AFTER)
