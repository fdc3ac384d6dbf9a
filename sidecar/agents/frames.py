"""The frames that the sidecar authors as a client, built from the SDK's models."""

from sidecar.base.jsonio import Json
from sidecar.config.engine import BridgePart
from sidecar.version import __version__
from sidecar.wire import sdk

PROTOCOL_VERSION = 1


def identity() -> "sdk.schema.Implementation":
    return sdk.schema.Implementation(name="acp-sidecar", title="ACP Sidecar", version=__version__)


def initialize(bridge: frozenset[BridgePart], *, takes_questions: bool = False) -> Json:
    files = sdk.schema.FileSystemCapabilities(read_text_file="read" in bridge, write_text_file="write" in bridge)
    offered = sdk.schema.ClientCapabilities(fs=files, terminal="terminal" in bridge)
    if takes_questions:
        offered = sdk.schema.ClientCapabilities.model_validate(sdk.dump(offered) | {"elicitation": {"form": {}}})
    return sdk.dump(
        sdk.schema.InitializeRequest(
            protocol_version=PROTOCOL_VERSION, client_capabilities=offered, client_info=identity()
        )
    )


def authenticate(method_id: str) -> Json:
    return sdk.dump(sdk.schema.AuthenticateRequest(method_id=method_id))


def new_session(cwd: str) -> Json:
    return sdk.dump(sdk.schema.NewSessionRequest(cwd=cwd, mcp_servers=[]))


def system_prompt(text: str) -> Json:
    block = sdk.schema.TextContentBlock(type="text", text=text)
    return sdk.dump(sdk.schema.SystemPrompt(mode="append", content=[block]))


def set_mode(session_id: str, mode: str) -> Json:
    return sdk.dump(sdk.schema.SetSessionModeRequest(session_id=session_id, mode_id=mode))


def set_option(session_id: str, option: str, value: str | bool) -> Json:
    if isinstance(value, bool):
        return sdk.dump(
            sdk.schema.SetSessionConfigOptionBooleanRequest(
                session_id=session_id, config_id=option, type="boolean", value=value
            )
        )
    return sdk.dump(
        sdk.schema.SetSessionConfigOptionSelectRequest(session_id=session_id, config_id=option, value=value)
    )


def permission_answer(option_id: str | None) -> Json:
    """None answers `cancelled`."""
    if option_id is None:
        return sdk.dump(sdk.schema.RequestPermissionResponse(outcome=sdk.schema.DeniedOutcome(outcome="cancelled")))
    chosen = sdk.schema.AllowedOutcome(outcome="selected", option_id=option_id)
    return sdk.dump(sdk.schema.RequestPermissionResponse(outcome=chosen))


def stdio_server(name: str, argv: list[str], env: dict[str, str]) -> Json:
    variables = [sdk.schema.EnvVariable(name=key, value=value) for key, value in env.items()]
    return sdk.dump(sdk.schema.McpServerStdio(name=name, command=argv[0], args=argv[1:], env=variables))
