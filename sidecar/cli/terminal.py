"""Questions on the user's terminal."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import anyio
from rich.console import Console
from rich.text import Text

from sidecar.base.text import printable
from sidecar.events import AcpOutcome, Ask


async def typed_line(prompt: Callable[[], None]) -> str:
    """From the terminal itself, since stdin may have carried the task. What was typed before `prompt` is dropped."""
    if sys.platform == "win32":
        prompt()
        return await anyio.to_thread.run_sync(sys.stdin.readline, abandon_on_cancel=True)
    import termios

    try:
        if os.isatty(0):
            terminal = os.dup(0)
        else:
            terminal = os.open("/dev/tty", os.O_RDONLY)
    except OSError:
        return ""
    try:
        termios.tcflush(terminal, termios.TCIFLUSH)
        prompt()
        await anyio.wait_readable(terminal)
        return os.read(terminal, 1 << 16).decode(errors="replace")
    finally:
        os.close(terminal)


class Terminal:
    """Questions on stderr, one at a time."""

    def __init__(self) -> None:
        self._one_question = anyio.Lock()

    async def ask(self, ask: Ask) -> bool:
        typed = await self._typed(ask.question, ask.data(), "Allow? [y/N] ")
        return typed.lower() in ("y", "yes")

    async def answer(self, outcome: AcpOutcome) -> str | None:
        heading = f"Child {outcome.child_id} ({outcome.engine}) has a question"
        return await self._typed(heading, [("It asks", outcome.question or "")], "Answer, or Enter for later: ") or None

    async def _typed(self, heading: str, data: list[tuple[str, str]], prompt: str) -> str:
        async with self._one_question:
            with self.cleared() as console:
                typed = ""
                try:
                    console.print(Text(f"\n{heading}", style="bold"))
                    for caption, text in data:
                        quoted = "\n".join(f"  │ {line}" for line in printable(text).splitlines())
                        console.print(Text.assemble((f"{caption}:\n", "dim"), quoted))
                    typed = await typed_line(lambda: console.print(Text(prompt, style="bold"), end=""))
                    return typed.strip()
                finally:
                    if not typed.endswith("\n"):  # withdrawn, or the end of input
                        console.print()

    @contextmanager
    def cleared(self) -> Iterator[Console]:
        """Nothing else is drawn during the block."""
        yield Console(stderr=True, markup=False, highlight=False, emoji=False)
