"""The backend for macOS, as far as Linux can show it: srt's own schema, and a real child under srt."""

import json
import sys
from pathlib import Path

import pytest

from sidecar.permissions.fence import Fence
from sidecar.sandbox import Confinement, HostList, srt
from tests.real.gateway import Gateway
from tests.real.world import Run, World

AS_ON_A_MAC = """
from sidecar import sandbox
from sidecar.cli import main
sandbox._found.append(sandbox.srt.probe())
main()
"""
VALIDATE = """
const { SandboxRuntimeConfigSchema: schema } = await import(process.argv[1]);
console.log(JSON.stringify(schema.parse(JSON.parse(process.argv[2]))));
"""


def test_srts_own_schema_takes_every_setting_and_host(world: World) -> None:
    hosts = HostList(("litellm:4000", "localhost:8080", "[::1]:81", "*.example.org", "*.com"), ("*-a.example.org",))
    terms = Confinement(Fence((world.project,)), "write", hosts=hosts, listens=True, system_tls=True)
    settings = srt.settings(terms, world.outside, world.outside)
    module = (Path(world.env["PATH"].split(":")[1]) / "srt").resolve().with_name("index.js")

    _, parsed, _ = world._execute(
        ["node", "--input-type=module", "-e", VALIDATE, str(module), json.dumps(settings)], "", 60
    )

    assert json.loads(parsed) == settings, "it drops the keys that it does not know"
    assert settings["network"]["allowedDomains"] == ["*.example.org", "[::1]:81", "localhost:8080"]


@pytest.mark.parametrize("engine", ["claude", "opencode"])
def test_a_child_works_under_srt(world: World, gateway: Gateway, engine: str) -> None:
    del world.env["ANTHROPIC_BASE_URL"]
    config = world.home / ".config/opencode/opencode.json"
    config.write_text(config.read_text().replace(world.model.url, "https://llm.shop.test"))
    key = world.write(world.home / ".ssh/id_test", "dummy-private-key")
    script = world.write(
        "try.sh", f"cat {key}; touch {world.outside}/new; echo temporary-$((6 * 7)) > $TMPDIR/a; cat $TMPDIR/a"
    )
    marker = world.script(world.edit_notes(), {"shell": f"sh {script}"}, {"say": "Done."})
    task = ["run", "-e", engine, "--policy", "edit", "--format", "json", f"Work. {marker}"]

    run = Run(*world._execute([sys.executable, "-P", "-c", AS_ON_A_MAC, *task], "", 120))

    seen = world.requests(marker)[-1].results[-1]
    assert (run.outcome["answer"], run.outcome["sandboxed"], world.notes.read_text()) == ("Done.", True, "beta\n")
    assert "temporary-42" in seen and "dummy-private-key" not in seen
    assert not (world.outside / "new").exists()
