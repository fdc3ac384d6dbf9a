"""`replay`: the circuit over recorded runs."""

import gzip
import json
import os
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sidecar.base.errors import ConfigError
from sidecar.base.text import one_line
from sidecar.cli.flags import configured
from sidecar.config.reading import decode_text, validated
from sidecar.progress.trajectories import Run, replay


def recorded_runs(file: str) -> Iterator[tuple[str, Any]]:
    """Where each run stands, and its JSON. The file may be gzipped; `-` is stdin."""
    try:
        if file == "-":
            data = sys.stdin.buffer.read()
        else:
            data = Path(os.path.expanduser(file)).read_bytes()
        if data.startswith(b"\x1f\x8b"):
            data = gzip.decompress(data)
    except (OSError, EOFError, zlib.error) as error:
        raise ConfigError(f"cannot read {file}: {getattr(error, 'strerror', None) or error}") from None
    for number, line in enumerate(decode_text(data, file).split("\n"), 1):
        if line.strip():
            try:
                value = json.loads(line)
            except (ValueError, RecursionError) as error:
                raise ConfigError(f"{file}, line {number}: {error}; each line must hold one run, as JSON") from None
            yield f"{file}, line {number}", value


def replay_command(file: str, circuit: str | None, output: str, config: str | None) -> int:
    settings = configured(config, circuit=circuit).circuit
    runs = 0
    stopped = 0
    for where, value in recorded_runs(file):
        run = validated(Run, value, where)
        result = replay(run, settings)
        runs += 1
        stopped = stopped + (result.stop_step is not None)
        if output == "json":
            print(
                json.dumps(
                    {"id": run.id, "stopStep": result.stop_step, "warnStep": result.warn_step, "reason": result.reason}
                )
            )
        else:
            warned = ""
            if result.warn_step is not None:
                warned = f"warned at step {result.warn_step}, "
            if result.stop_step is None:
                end = "ran to its end"
            else:
                end = f"stopped at step {result.stop_step} ({result.reason})"
            print(f"{one_line(str(run.id))}: {warned}{end}")
    if output == "text":
        print(f"The {settings.profile} circuit stopped {stopped} of {runs} runs. Steps count from 0.")
    return 0
