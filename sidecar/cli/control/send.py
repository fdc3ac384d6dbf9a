"""`send`."""

import re
from contextlib import suppress

import anyio

from sidecar.base.errors import ConfigError, SidecarError
from sidecar.cli.control.naming import named, require_user
from sidecar.cli.control.sending import Sending
from sidecar.cli.process import complain, started_up_for_agents
from sidecar.cli.records.latest import is_short_id, stored_id
from sidecar.cli.records.sessions import opened_store
from sidecar.cli.run.exit_codes import exit_code
from sidecar.cli.typed_text import typed_text
from sidecar.config.loading import shipped_config
from sidecar.landing.request import UPDATE_TASK, follow_up_of

_SHORTEST_ID = 4


def send_command(
    words: tuple[str, ...],
    file: str | None,
    output: str,
    config: str | None,
    *,
    update: bool,
    check: str | None,
) -> int:
    require_user("send")
    prefix = None
    if words and _is_id(words[0], is_alone=len(words) == 1 and not (file or update)):
        prefix = words[0]
        words = words[1:]
    found = named(prefix) if prefix is not None and not is_short_id(prefix) else None
    if update and not (words or file):
        words = (UPDATE_TASK,)
    text = typed_text(words, file, shipped_config(), "message", "TEXT")
    found = found or named(stored_id(prefix, is_sent_to=True))  # only now, since a job may have written that text
    sending = Sending(found.session, found.one(), follow_up_of(text, update=update, check=check), config, output)
    started_up_for_agents()
    return anyio.run(_send, sending)


def _is_id(word: str, *, is_alone: bool) -> bool:
    """A mistyped name must not become a message to the latest job, so only a sentence or a lone word can be one."""
    if len(word.split()) > 1 or word == "-":
        return False
    if not is_alone or is_short_id(word) or re.fullmatch("[0-9a-f]{8,}", word):
        return True
    with opened_store() as store, suppress(ConfigError):
        return bool(store.find_job(word) or (len(word) >= _SHORTEST_ID and store.find(word)))
    return False


async def _send(sending: Sending) -> int:
    try:
        return exit_code(await sending.outcome())
    except SidecarError as error:
        complain(error)
        return exit_code(error)
