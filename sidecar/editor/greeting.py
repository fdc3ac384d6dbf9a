"""Our answer to `initialize`: the lead's, with what the sidecar adds."""

from sidecar.agents.frames import PROTOCOL_VERSION, identity
from sidecar.base.jsonio import Json, as_object, as_objects, dig
from sidecar.config.engine import AcpEngineSpec
from sidecar.wire import sdk

LOGIN_METHOD = "sidecar-login"
LOGIN_FLAG = "--login"
_OURS = ("list", "resume", "close", "delete", "fork")
_BY_STORED_ID = ("archive", "status", "title")  # these take ids of sessions that are not open, which the lead lacks


def greeting(hello: Json, leads: Json, spec: AcpEngineSpec | None) -> Json:
    """`leads` is the lead's own answer; empty when it could not start."""
    capabilities = as_object(leads.get("agentCapabilities"))
    sessions = as_object(capabilities.get("sessionCapabilities"))
    sessions = {name: value for name, value in sessions.items() if name not in _BY_STORED_ID} | {
        name: {} for name in _OURS
    }
    return leads | {
        "protocolVersion": PROTOCOL_VERSION,
        "agentInfo": sdk.dump(identity()),
        "agentCapabilities": capabilities | {"loadSession": True, "sessionCapabilities": sessions},
        "authMethods": _auth_methods(hello, leads, spec),
    }


def _auth_methods(hello: Json, leads: Json, spec: AcpEngineSpec | None) -> list[Json]:
    """A terminal method reruns our command, not the lead's, so its arguments go behind our flag."""
    methods = []
    for method in as_objects(leads.get("authMethods")):
        if method.get("type") == "terminal":
            method = method | {"args": [LOGIN_FLAG, "--", *(method.get("args") or ())]}
        methods.append(method)
    name = f"Log in to {spec.name}" if spec else "Set up an agent"
    if spec:
        hint = spec.login.hint
    else:
        hint = "Run `acp-sidecar doctor` in a terminal."
    if dig(hello, "clientCapabilities.auth.terminal") is True:
        ours = sdk.schema.TerminalAuthMethod(
            id=LOGIN_METHOD, name=name, description=hint, type="terminal", args=[LOGIN_FLAG]
        )
        return [*methods, sdk.dump(ours)]
    return methods or [sdk.dump(sdk.schema.AuthMethodAgent(id=LOGIN_METHOD, name=name, description=hint))]
