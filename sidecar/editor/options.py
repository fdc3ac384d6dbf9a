"""A session's config options and commands: the lead's own, with the sidecar's beside them."""

from sidecar.agents.connection import handshake
from sidecar.base.jsonio import Json, as_object, as_objects, as_text
from sidecar.editor import frames
from sidecar.environments.local.launching.launch import is_installed
from sidecar.pool.pool import ChildPool
from sidecar.session.commands import COMMANDS

LEAD_OPTION = "lead"
POLICY_OPTION = "child_policy"
_LEGACY = {
    "mode": ("modes", "currentModeId", "availableModes", "id"),
    "model": ("models", "currentModelId", "availableModels", "modelId"),
}


def all_options(pool: ChildPool, engine: str, reply: Json) -> list[Json]:
    """`reply` is the lead's state, as it answered `session/new`."""
    config = pool.config
    engines = [
        (name, f"Lead: {name}", spec.description)
        for name, spec in config.engines.items()
        if name == engine or is_installed(spec)
    ]
    policies = [(name, f"Children: {name}", policy.description) for name, policy in config.policies.items()]
    theirs = [
        option
        for option in as_objects(reply.get("configOptions"))
        if option.get("id") not in (LEAD_OPTION, POLICY_OPTION)
    ]
    return [
        *theirs,
        *(_as_option(what, reply) for what in stand_ins(reply)),
        frames.select(LEAD_OPTION, "Lead agent", engine, engines),
        frames.select(POLICY_OPTION, "Child policy", pool.context.child_policy, policies),
    ]


def stand_ins(reply: Json) -> list[str]:
    """An editor that sees any config option ignores the older `modes` and `models`, so those need options too."""
    return [
        what
        for what, (key, *_) in _LEGACY.items()
        if as_object(reply.get(key)) and not handshake.option_of(reply, what)
    ]


def _as_option(what: str, reply: Json) -> Json:
    key, current, available, value = _LEGACY[what]
    choices = [
        (as_text(each.get(value)), as_text(each.get("name")), as_text(each.get("description")))
        for each in as_objects(reply[key].get(available))
    ]
    return frames.select(what, what.capitalize(), as_text(reply[key].get(current)), choices, category=what)


def all_commands(theirs: object) -> list[Json]:
    kept = [command for command in as_objects(theirs) if as_text(command.get("name")) not in COMMANDS]
    return [*kept, *(frames.command(name, hint, words) for name, (hint, words) in COMMANDS.items())]
