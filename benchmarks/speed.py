"""Measure the sidecar beside its peers, and print the table. Run it with `make bench [ARGS=PART]`."""

import os
import socket
import sys

from benchmarks import applying, evidence, plans, relay, remote, scale, startup, waits, worktrees
from benchmarks.rig import Rig

PARTS = {
    part.__name__.rpartition(".")[2]: part.rows
    for part in (relay, startup, waits, worktrees, evidence, applying, scale, remote, plans)
}


def main(names: list[str]) -> int:
    if "ACP_SIDECAR_AGENTS" not in os.environ or [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("This starts a real agent, which must not reach the network or your logins. Run `make bench`.")
    if unknown := set(names) - PARTS.keys():
        sys.exit(f"There is no part {unknown.pop()}; choose from {', '.join(PARTS)}.")
    print("| Measure | acp-sidecar | Beside | Result | Target |\n|---|---|---|---|---|")
    missed = 0
    for name in names or PARTS:
        for row in PARTS[name](Rig()):
            missed += row.figure > row.limit
            result = f"{row.figure:.2f}{row.unit}" + " (missed)" * (row.figure > row.limit)
            print(f"| {row.measure} | {row.ours} | {row.beside} | {result} | ≤ {row.limit:g}{row.unit} |", flush=True)
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
