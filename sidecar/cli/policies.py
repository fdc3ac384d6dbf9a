"""`acp-sidecar policies`: what each policy decides, and what the engines do without asking."""

import json
import shlex

from sidecar.base.jsonio import Json
from sidecar.base.text import printable
from sidecar.cli.flags import configured
from sidecar.cli.tables import table
from sidecar.config.loading import with_policy_file
from sidecar.config.models import Config
from sidecar.events import TOOL_KINDS
from sidecar.permissions.policy import PASSTHROUGH, Policy, can_write

_KINDS = (*TOOL_KINDS, "unknown")
_PASSTHROUGH = "For the lead only: no strict profile, fence or sandbox. Its requests reach the editor unchanged."


def policies_command(wanted: str | None, output: str, file: str | None) -> int:
    config = configured(file)
    if wanted == PASSTHROUGH:
        if output == "json":
            print(json.dumps({"policy": wanted, "description": _PASSTHROUGH}))
        else:
            print(_PASSTHROUGH)
        return 0
    chosen = config.policies
    if wanted:
        config, name = with_policy_file(config, wanted)
        chosen = {name: config.policy(name)}
    if output == "json":
        print(*(json.dumps(_facts(config, *each)) for each in chosen.items()), sep="\n")
        return 0
    if wanted:
        parts = _detail(*next(iter(chosen.items())))
    else:
        parts = _overview(config)
    if gaps := [[name, gap] for name, spec in config.engines.items() for gap in spec.strict.unenforced]:
        parts.append(table(["ENGINE", "WHAT IT DOES WHATEVER THE POLICY SAYS"], gaps))
    print("\n\n".join(parts))
    return 0


def _decisions(policy: Policy, *, sandboxed: bool) -> dict[str, str]:
    held = sandboxed and policy.sandbox != "off"
    return {kind: policy.decide(kind, sandboxed=held) for kind in _KINDS}


def _facts(config: Config, name: str, policy: Policy) -> Json:
    return {
        "policy": name,
        "description": policy.description,
        "sandboxed": _decisions(policy, sandboxed=True),
        "unsandboxed": _decisions(policy, sandboxed=False),
        "sandbox": policy.sandbox,
        "commands": policy.commands,
        "tools": policy.tools,
        "hosts": policy.hosts,
        "readable": policy.readable,
        "env": policy.env,
        "writable": policy.writable,
        "hidden": policy.hidden,
        "unenforced": {name: spec.strict.unenforced for name, spec in config.engines.items() if spec.strict.unenforced},
    }


def _column(policy: Policy) -> list[str]:
    inside = _decisions(policy, sandboxed=True)
    outside = _decisions(policy, sandboxed=False)
    return ["/".join(dict.fromkeys([inside[kind], outside[kind]])) for kind in _KINDS]


def _overview(config: Config) -> list[str]:
    columns = [_column(policy) for policy in config.policies.values()]
    described = [[name, policy.description] for name, policy in config.policies.items()]
    return [
        table(["KIND", *config.policies], list(zip(_KINDS, *columns, strict=True))),
        printable(f"a/b: in the sandbox/without it. Children get {config.children.policy} unless another is named."),
        table(["POLICY", "DESCRIPTION"], [*described, [PASSTHROUGH, _PASSTHROUGH]]),
    ]


def _detail(name: str, policy: Policy) -> list[str]:
    inside = _decisions(policy, sandboxed=True)
    outside = _decisions(policy, sandboxed=False)
    writable = "; in it the project is " + ("writable" if can_write(policy, sandboxed=True) else "not writable")
    facts = {
        "Sandbox": "off" if policy.sandbox == "off" else policy.sandbox + writable,
        "Commands allowed all the same": ", ".join(f"`{shlex.join(prefix)}`" for prefix in policy.commands),
        "MCP tools allowed all the same": ", ".join(policy.tools),
        "Hosts besides the engine's": ", ".join(policy.hosts),
        "Also readable": ", ".join(policy.readable),
        "Secrets that it gets": ", ".join(policy.env),
        "Also writable": ", ".join(policy.writable),
        "Also hidden": ", ".join(policy.hidden),
    }
    return [
        printable(f"{name}: {policy.description}" if policy.description else name),
        table(["KIND", "SANDBOXED", "NOT SANDBOXED"], [[kind, inside[kind], outside[kind]] for kind in _KINDS]),
        printable("\n".join(f"{caption}: {fact}" for caption, fact in facts.items() if fact)),
    ]
