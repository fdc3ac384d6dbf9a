"""vitest, jest and `node --test`. Each Node process loads their hooks by NODE_OPTIONS."""

import json
import posixpath
from collections.abc import Iterable, Sequence
from typing import ClassVar

from sidecar.runners.runner import EnvPrefix, Runner


class _InNode(Runner):
    missing_name = (
        r"ReferenceError: .* is not defined|TypeError: .* is not a (?:function|constructor)"
        r"|does not provide an export named|Named export .* not found|Cannot find (?:module|package)"
        r"|Failed to (?:load url|resolve import)|\bTS(?:2304|2305|2307|2339|2551|2554|2724)\b"
    )
    variables: ClassVar = {"TURBO_FORCE": "true", "NX_SKIP_NX_CACHE": "true"}

    def install(self) -> Iterable[EnvPrefix]:
        preload = str(self.context.hooks / "_acp_sidecar" / "preload.cjs")
        yield EnvPrefix("NODE_OPTIONS", f"--require {json.dumps(preload, ensure_ascii=False)}", " ")

    def is_started_by(self, argv: Sequence[str]) -> bool:
        """Also as in `node --experimental-vm-modules node_modules/jest/bin/jest.js`."""
        if argv and argv[0] == "node":
            script = next((word for word in argv[1:] if not word.startswith("-")), "")
            return "node_modules/" in script and posixpath.basename(script).partition(".")[0] == self.name
        return super().is_started_by(argv)


class Vitest(_InNode):
    name = "vitest"
    commands = ("vitest",)


class Jest(_InNode):
    name = "jest"
    commands = ("jest", "react-scripts test")


class NodeTest(_InNode):
    name = "node"

    def is_started_by(self, argv: Sequence[str]) -> bool:
        return "--test" in argv and argv[0] in ("node", "tsx")
