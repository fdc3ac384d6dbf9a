"""What a remote child costs this side."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

from benchmarks.rig import SERVE, SIDECAR, Rig, Row

COUNTS = (10, 100)


def cost(rig: Rig, count: int) -> tuple[float, float]:
    """Megabytes while all are at work, and CPU seconds from the request to their end; both for one child."""
    with rig.editor(SERVE) as editor:
        editor.turn("/delegate trivial --on box stream 1")  # for the imports
        memory, cpu = editor.memory_mb(), editor.cpu_s()
        editor.prompt(f"/delegate trivial --on box --tries {count} wait")
        working: set[bytes] = set()
        for line in editor.lines():
            if b'"method":' not in line[:60]:
                raise RuntimeError("the children ended before all were at work")
            working.update(re.findall(rb"sidecar-child-0\.\d+", line) if b"Waiting." in line else ())
            if len(working) == count:
                break
        memory = editor.memory_mb() - memory
        editor.send("session/cancel", is_request=False, sessionId=editor.session)
        editor.result()
        return memory / count, (editor.cpu_s() - cpu) / count


def rows(rig: Rig) -> Iterator[Row]:
    file, most = Path(rig.env["ACP_SIDECAR_CONFIG"]), max(COUNTS)
    config = json.loads(file.read_text())
    command = ["env", f"ACP_SIDECAR_STATE={rig.root / 'remote'}"]
    config["environments"] = {"box": {"type": "command", "command": command, "sidecar": SIDECAR, "max_parallel": most}}
    config["children"]["max_total"] = most
    file.write_text(json.dumps(config))
    (rig.project / "notes.txt").write_text("alpha\n")
    rig.run("git", "init", "-q")
    (few_mb, few_s), (many_mb, many_s) = (cost(rig, count) for count in COUNTS)
    yield Row("Memory per remote child, of 100", f"{many_mb:.2f} MB", f"of 10: {few_mb:.2f} MB", many_mb / few_mb, 1.2)
    yield Row(
        "CPU per remote child, of 100", f"{many_s * 1e3:.0f} ms", f"of 10: {few_s * 1e3:.0f} ms", many_s / few_s, 1.5
    )
