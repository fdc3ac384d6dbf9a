"""Why a script that is there cannot be run."""

import os
import shutil
from collections.abc import Mapping

from sidecar.base.text import one_line


def missing_interpreter(engine: str, program: str, env: Mapping[str, str]) -> str:
    """The cause and the fix, if the interpreter on the program's `#!` line cannot be found."""
    try:
        with open(program, "rb") as file:
            line = os.fsdecode(file.readline(512))
    except OSError:
        return ""
    words = line[2:].split() if line.startswith("#!") else []
    path = env.get("PATH", os.defpath)
    if words and os.path.basename(words[0]) == "env":
        name = next((word for word in words[1:] if not word.startswith("-") and "=" not in word), "")
        if name and not shutil.which(name, path=path):
            return (
                f"\nIts interpreter, `{one_line(name)}`, is not on the PATH that was searched: {one_line(path, 2000)}\n"
                f"Install it, or set engines.{engine}.env.PATH to a list that has its folder. "
                "An editor may not have your shell's PATH."
            )
    elif words and not os.path.exists(words[0]):
        return f"\nIts interpreter, {one_line(words[0])}, does not exist. Install {engine} again."
    return ""
