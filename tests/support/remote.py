"""A remote machine with a home, a config and a state of its own, reached as an environment of type `command`."""

import json
import shlex
import shutil

from tests.support.world import SIDECAR


def remote_machine(world, name="box", **more):
    """It knows no mock engine, so it takes this machine's word for them."""
    home = world.root / name
    home.mkdir()
    (home / "runtime.json").write_text(json.dumps({}))
    variables = {"HOME": home, "PATH": world.bin, "TEST_WORLD": world.root, "LANG": "C.UTF-8", "REMOTE": name}
    variables |= {"ACP_SIDECAR_STATE": home / "state", "ACP_SIDECAR_CONFIG": home / "runtime.json"}
    command = [shutil.which("env"), "-i", *(f"{key}={value}" for key, value in variables.items())]
    world.configure(
        {"environments": {name: {"type": "command", "command": command, "sidecar": shlex.join(SIDECAR), **more}}}
    )
    return home
