"""From a started process to a session that is ready for a prompt: initialize, login, session, strict mode, model."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any

from sidecar.agents import failures, frames
from sidecar.agents.connection.link import Link, LinkDown
from sidecar.agents.spec import AgentSpec
from sidecar.base import awake, log, redact
from sidecar.base.errors import AcpUnavailable
from sidecar.base.jsonio import Json, as_object, as_objects, as_text, dig, merged
from sidecar.base.text import one_line
from sidecar.wire.peer import LOGIN_NEEDED, RpcError

_PROMPT_CAPABILITIES = {"image": "image", "audio": "audio", "resource": "embeddedContext"}


@dataclass(frozen=True)
class Opened:
    session_id: str
    reply: Json
    """The engine's answer, with its modes and options as they stand after the handshake."""
    reloaded: bool


@asynccontextmanager
async def explained(link: Link) -> AsyncIterator[None]:
    """Bound a handshake, and turn each way that it fails into AcpUnavailable.

    For a lead the engine's own errors pass, since the editor acts on their codes.
    """
    seconds = link.spec.config.limits.handshake_s
    engine = link.spec.engine

    def with_fix(message: str, error_class: str) -> str:
        ours = link.obstacles(
            message, wants_login=failures.class_of(engine, message) == "login" or error_class == "login"
        )
        ours += "".join(f"\n{words}" for words in link.refusals)
        check = "\nCheck that this command starts an ACP agent; `acp-sidecar doctor` tries each engine."
        if error_class == "unavailable" and link.spec.sandboxed and not engine.footprint.is_known:
            check += " To see whether the sandbox is in its way, run it with `--sandbox off`."
        return message + (ours or (check if error_class == "unavailable" else ""))

    try:
        with awake.fail_after(seconds):
            yield
    except TimeoutError:
        message = link.explain(f"did not finish its handshake within limits.handshake_s ({seconds:g} s)")
        raise AcpUnavailable(with_fix(message, "unavailable")) from None
    except LinkDown as error:
        raise AcpUnavailable(with_fix(str(error), "unavailable")) from None
    except RpcError as error:
        error_class = failures.class_of_error(engine, error)
        message = failures.described(engine, link.greeting, error_class, failures.words_of(error))
        if link.spec.is_lead:
            raise RpcError(error.code, with_fix(message, error_class), error.data) from None
        if error_class == "engine":
            message = link.explain(f"refused its handshake: {one_line(redact.masked(failures.words_of(error)))}")
            error_class = "unavailable"
        raise AcpUnavailable(with_fix(message, error_class), error_class) from None


async def greet(link: Link, params: Json) -> Json:
    if link.greeting is None:
        greeting = as_object(await link.request("initialize", params))
        if (version := greeting.get("protocolVersion")) != frames.PROTOCOL_VERSION:
            raise LinkDown(link.explain(f"speaks ACP version {one_line(repr(version), 20)}, not 1"))
        link.greeting = greeting
    return link.greeting


def offers(link: Link, capability: str) -> bool:
    found = dig(link.greeting, f"agentCapabilities.{capability}")
    return found is not None and found is not False


def takes(link: Link, block: Json) -> bool:
    """Whether the engine takes this type of content in a prompt."""
    capability = _PROMPT_CAPABILITIES.get(as_text(block.get("type")))
    return not capability or offers(link, f"promptCapabilities.{capability}")


def takes_system_prompt(link: Link, spec: AgentSpec) -> bool:
    return bool(spec.system_prompt) and offers(link, "sessionCapabilities.systemPrompt")


async def open_session(
    link: Link, spec: AgentSpec, attach: Callable[[str], None], earlier: str | None, *, fork: bool
) -> Opened:
    """Reload (or fork) the engine's session `earlier` if it can; else open a new one."""
    params = _session_params(link, spec)
    method = _reload_method(link, fork) if earlier else None
    opened = None
    if earlier and method:
        if not fork:
            attach(earlier)
        try:
            reply = await _with_login(link, method, params | {"sessionId": earlier})
            opened = Opened(_session_id(link, reply) if fork else earlier, reply, True)
        except RpcError as error:  # also at a missing login: some ask more of it here than for a new session
            log.info("the engine could not reload its session", engine=spec.engine_name, error=error)
    if opened is None:
        reply = await _with_login(link, "session/new", params)
        opened = Opened(_session_id(link, reply), reply, False)
    attach(opened.session_id)
    if spec.policy and spec.engine.strict.mode:
        await choose(link, opened, "mode", spec.engine.strict.mode)
    link.models = choices_of(opened.reply, "model")
    if model := spec.model or spec.engine.model:
        try:
            await choose(link, opened, "model", model)
        except RpcError as error:
            if failures.class_of_error(spec.engine, error) != "engine" and model in link.models:
                raise
            cause = one_line(redact.masked(failures.words_of(error)), 300)
            words = f"{spec.engine_name} rejected the model {one_line(model, 100)!r} ({cause})."
            raise AcpUnavailable(words + (failures.on_offer(link.models) or " Leave the model out.")) from None
    return opened


def choices_of(reply: Json, option: str) -> list[str]:
    groups = as_objects((option_of(reply, option) or {}).get("options"))
    values = [each.get("value") for group in groups for each in as_objects(group.get("options")) or [group]]
    if option == "model" and not values:
        values = [each.get("modelId") for each in as_objects(dig(reply, "models.availableModels"))]
    return [value for value in values if isinstance(value, str)]


def _reload_method(link: Link, fork: bool) -> str | None:
    ways = {"session/resume": "sessionCapabilities.resume", "session/load": "loadSession"}
    if fork:
        ways = {"session/fork": "sessionCapabilities.fork"}
    return next((method for method, capability in ways.items() if offers(link, capability)), None)


def _session_id(link: Link, reply: Json) -> str:
    if session_id := as_text(reply.get("sessionId")):
        return session_id
    raise LinkDown(link.explain("opened a session without a sessionId"))


def _session_params(link: Link, spec: AgentSpec) -> Json:
    """The editor's parameters, less what this engine cannot take, with our tools and the strict profile."""
    params = spec.session_params | frames.new_session(str(spec.cwd))
    for server in as_objects(spec.session_params.get("mcpServers")):
        secrets = as_objects(server.get("env")) + as_objects(server.get("headers"))
        redact.remember(as_text(secret.get("value")) for secret in secrets)
        if server.get("type", "stdio") == "stdio" or offers(link, f"mcpCapabilities.{server['type']}"):
            params["mcpServers"].append(server)
    if spec.tools:
        params["mcpServers"].append(spec.tools.server())
        if spec.engine.tools.session_meta:
            params["_meta"] = merged(spec.engine.tools.session_meta, as_object(params.get("_meta")))
    if len(spec.fence.roots) > 1:
        params["additionalDirectories"] = [str(root) for root in spec.fence.roots[1:]]
    if takes_system_prompt(link, spec):
        params["systemPrompt"] = frames.system_prompt(spec.system_prompt)
    for optional in ("additionalDirectories", "systemPrompt"):
        if not offers(link, f"sessionCapabilities.{optional}"):
            params.pop(optional, None)
    if link.process.session_meta:
        return merged(params, {"_meta": link.process.session_meta})
    return params


async def _with_login(link: Link, method: str, params: Json) -> Json:
    try:
        return as_object(await link.request(method, params))
    except RpcError as error:
        if not await logged_in_after(link, error):
            raise
    return as_object(await link.request(method, params))


async def logged_in_after(link: Link, error: RpcError) -> bool:
    """If `error` asks for a login and the engine's file names a way, take it."""
    login = link.spec.engine.login
    by_key = (method for method, keys in login.key_methods.items() if any(map(link.process.has_key, keys)))
    method = login.method or next(by_key, None)
    if error.code != LOGIN_NEEDED or not method:
        return False
    await link.request("authenticate", frames.authenticate(method))
    return True


def option_of(reply: Json, what: str) -> Json | None:
    """The config option that has this id, else this category."""
    options = as_objects(reply.get("configOptions"))
    return next((option for key in ("id", "category") for option in options if option.get(key) == what), None)


def model_of(reply: Json) -> str | None:
    return as_text((option_of(reply, "model") or {}).get("currentValue") or dig(reply, "models.currentModelId")) or None


async def choose(link: Link, opened: Opened, what: str, value: Any) -> None:
    """Set the mode, the model or another option, whichever way the engine offers, and keep `opened.reply` true."""
    reply = opened.reply
    option = option_of(opened.reply, what)
    if what == "mode" and (reply.get("modes") or not option):
        if dig(reply, "modes.currentModeId") != value:
            await link.request("session/set_mode", frames.set_mode(opened.session_id, value))
        as_object(reply.get("modes"))["currentModeId"] = value
    elif option:
        if option.get("currentValue") != value:
            request = frames.set_option(opened.session_id, as_text(option.get("id")), value)
            options = as_object(await link.request("session/set_config_option", request)).get("configOptions")
            reply["configOptions"] = options or reply["configOptions"]
    elif what == "model" and isinstance(reply.get("models"), dict):
        await link.request("session/set_model", {"sessionId": opened.session_id, "modelId": value})
        reply["models"]["currentModelId"] = value
    else:
        raise AcpUnavailable(
            f"{link.spec.engine_name} offers no way to choose its {what} over ACP; leave the {what} out"
        )
    if option:
        option["currentValue"] = value
