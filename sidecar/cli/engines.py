"""`acp-sidecar engines`: what is configured and what is installed. It starts nothing."""

import json

from sidecar.cli.flags import configured
from sidecar.cli.programs import as_typed, off_path, program_of
from sidecar.cli.tables import table


def engines_command(output: str, file: str | None) -> int:
    rows = []
    for spec in configured(file).engines.values():
        program = program_of(spec)
        if output == "json":
            facts = {"engine": spec.name, "installed": bool(program), "command": program or spec.command}
            more = {"description": spec.description, "auto": spec.auto, "install": spec.install or None}
            print(json.dumps(facts | more | {"fallback": spec.fallback, "unenforced": spec.strict.unenforced}))
        elif program:
            rows.append([spec.name, "yes", program])
        elif hidden := off_path(spec):
            rows.append([spec.name, "not on PATH", hidden])
        else:
            rows.append([spec.name, "no", f"{spec.command}  ({spec.install})" if spec.install else spec.command])
    if rows:
        print(table(["ENGINE", "INSTALLED", "COMMAND"], rows))
        print(f"\n`{as_typed('doctor')}` starts each one and checks its login.")
    return 0
