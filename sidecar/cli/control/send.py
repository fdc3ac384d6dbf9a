"""`send`."""

import anyio

from sidecar.base.errors import SidecarError
from sidecar.cli.control.naming import named, require_user
from sidecar.cli.control.sending import Sending
from sidecar.cli.process import complain, started_up
from sidecar.cli.run.exit_codes import exit_code
from sidecar.cli.typed_text import typed_text
from sidecar.config.loading import shipped_config
from sidecar.landing.request import UPDATE_TASK, follow_up_of


def send_command(
    prefix: str,
    words: tuple[str, ...],
    file: str | None,
    output: str,
    config: str | None,
    *,
    update: bool,
    check: str | None,
) -> int:
    require_user("send")
    found = named(prefix)
    row = found.one()
    if update and not (words or file):
        words = (UPDATE_TASK,)
    text = typed_text(words, file, shipped_config(), "message", "TEXT")
    sending = Sending(found.session, row, follow_up_of(text, update=update, check=check), config, output)
    started_up()
    return anyio.run(_send, sending)


async def _send(sending: Sending) -> int:
    try:
        return exit_code(await sending.outcome())
    except SidecarError as error:
        complain(error)
        return exit_code(error)
