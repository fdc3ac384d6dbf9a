"""The slash commands. They need no model, so they work even when the lead ignores MCP or is out of quota."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from sidecar.base.errors import ConfigError, SidecarError
from sidecar.base.jsonio import Json
from sidecar.base.text import clip, label, quoted
from sidecar.brief.request import OPTIONS
from sidecar.child.supervisor import ChildSupervisor
from sidecar.config.models import AUTO
from sidecar.config.reading import validated
from sidecar.control.detaching import detach_from
from sidecar.environments.local.launching.launch import is_installed
from sidecar.events import LEAD, total_usage
from sidecar.history.entries import Prompted, block_text
from sidecar.landing.request import ApplyRequest, LandRequest, follow_up_of
from sidecar.landing.wording import landing_lines
from sidecar.pool.admission.engines import chosen_engine
from sidecar.pool.summary import usage_words
from sidecar.session.card import chosen_attempt
from sidecar.session.conversation import ENDED, WAS_CANCELLED, Conversation, Interrupted
from sidecar.session.detached import stop_detached
from sidecar.session.markdown import code, inert, line, set_off
from sidecar.session.parsing import parse_delegate, words_and_flags
from sidecar.session.wording import SHOWN_CHARS, result_text
from sidecar.wire.peer import RpcError

if TYPE_CHECKING:
    from sidecar.workspaces.apply.transaction import ApplyResult
    from sidecar.workspaces.diff_view import FileChange

COMMANDS: dict[str, tuple[str, str]] = {
    "delegate": ("[ENGINE[,ENGINE…]] [FLAGS] TASK", "Hand a task to other agents"),
    "children": ("", "List this session's children"),
    "send": ("ID [--update] [--check COMMAND] TEXT", "Steer a running child, or follow up with a finished one"),
    "stop": ("[ID]", "Stop a child, or all of them"),
    "diff": ("ID [--stat | --patch]", "Show the changes in a child's worktree"),
    "apply": ("ID [PATH…] [--branch NAME] [-m TEXT] [--no-check]", "Merge a child's worktree into the project"),
    "land": ("[ID…] [--passed] [--retries N] [--branch NAME] [-m TEXT]", "Merge several attempts, tested together"),
    "undo": ("[ID]", "Take back the latest apply, of this thread or of one child"),
    "discard": ("ID", "Throw a child's worktree away"),
    "lead": ("ENGINE", "Move this conversation to another agent"),
}
_LISTED = 200


_DESTINATION = {"--branch": True, "--message": True, "--no-check": False}


class Commands:
    def __init__(self, conversation: Conversation) -> None:
        self._conversation = conversation
        self._pool = conversation.pool
        self._say = conversation.say
        self._cancels = conversation.cancels
        self._content: tuple[Json, ...] = ()

    async def run(self, name: str, rest: str, said: Prompted) -> Json:
        """Returns the prompt's response. A mistake is answered in the conversation, not as a protocol error."""
        self._conversation.lead.record.append(said.model_copy(update={"origin": "command"}))
        self._content = tuple(block for block in said.blocks if block.get("type") != "text")
        handler: Callable[[str], Awaitable[Json | None]] = getattr(self, f"_{name}")
        reply = None
        try:
            reply = await handler(rest)
        except Interrupted:
            pass
        except (SidecarError, RpcError) as error:
            usage = ""
            if isinstance(error, ConfigError):
                usage = f"\n\n{_usage(name)}"
            self._say(f"/{name} failed:\n\n{_reason(error)}{usage}")
        await self._pool.ledger.flush()
        return WAS_CANCELLED if self._cancelled else reply or ENDED

    @property
    def _cancelled(self) -> bool:
        return self._conversation.cancels != self._cancels

    async def _delegate(self, rest: str) -> None:
        config = self._pool.config
        for block in (each for each in self._content if each.get("type") != "resource_link"):
            rest = "".join(rest.rsplit(block_text(block), 1)).strip()  # the words that stood for it
        requests = await self._pool.attempts_of(
            parse_delegate(rest, [*config.engines, AUTO]).implying(content=self._content)
        )
        for request in requests:
            if request.plan is None:
                chosen_engine(config, request.engine or config.children.engine, self._pool.breakers)
        self._pool.new_epoch()
        self._conversation.touch(requests[0].task)
        if requests[0].detach:
            short = (await detach_from(self._pool, requests))[:8]
            self._pool.notify()
            return self._say(
                f"**Job {short}** runs detached, also when this thread is closed. Its result comes here. "
                f"`/stop {short}` stops it."
            )
        try:
            job = await self._pool.submit(LEAD, requests, by_user=True)
        except ConfigError:
            raise
        except SidecarError as error:
            return self._say(f"No child was started:\n\n{_reason(error)}")
        if self._cancelled:
            return await self._pool.stop(job.children)
        await job.launched(None, 2 if requests[0].background or len(requests) > 1 else None)
        for request, each in zip(requests, job.attempts, strict=True):
            if isinstance(each, SidecarError):
                self._say(
                    f"No child was started{f' on {request.engine}' if request.engine else ''}:\n\n{_reason(each)}"
                )
            elif not job.ranks or each.progress.background:
                await self._report(each)
        if job.ranks and not requests[0].background:
            await job.ended()
            reported = [job.best] if job.best else job.children
            for child in reported:
                await self._report(child)
            await self._offer(job.best)

    async def _offer(self, best: ChildSupervisor | None) -> None:
        ranking = best.outcome.ranking if best and best.outcome else None
        if ranking and not self._cancelled and (chosen := await chosen_attempt(self._conversation, ranking)):
            try:
                await self._apply_child(chosen.id, ApplyRequest(), is_typed=False)
            except SidecarError as error:
                self._say(f"Child {chosen.id} was not applied:\n\n{_reason(error)}")

    async def _report(self, child: ChildSupervisor) -> None:
        if child.progress.background:
            return self._say(
                f"**Child {child.id}** ({child.engine}) works in the background while this thread is open. "
                f"`/stop {child.id}` stops it."
            )
        await child.ended()
        if child.outcome:
            self._say(result_text(child))
            if child.outcome.ranking and child.outcome.ranking.applied:
                self._show(await self._changes(child.id), [])

    async def _send(self, rest: str) -> None:
        words, flags, text = words_and_flags(rest, {"--update": False, "--check": True}, until=1)
        if not (words and (text or "update" in flags)):
            raise ConfigError("name a child, and say what it is to do")
        [child_id] = words
        message = follow_up_of(text, update="update" in flags, check=flags.get("check"))
        was_running = (await self._pool.find(LEAD, child_id)).running
        self._pool.new_epoch()
        child = await self._pool.send(LEAD, child_id, message, by_user=True)
        if self._cancelled and not was_running:
            child.stop()
        if was_running:
            self._say(f"Sent to child {child.id}.")
        else:
            if job := await self._pool.find_job(LEAD, child.grant.job):  # an answer has it go on
                await job.ended()
                child = job.best or child
            await self._report(child)
            await self._offer(child)

    async def _children(self, rest: str) -> None:
        states = await self._pool.states()
        rows = [
            f"| {each.child_id} | {each.engine} | {each.status}{', worktree' if each.has_worktree else ''} "
            f"| {usage_words(each.usage)} | {label(each.task, 60).replace('|', '¦')} |"
            for each in states
        ]
        total = usage_words(total_usage(each.usage for each in states))
        footer = f"\nIn all: {total}" if total else ""
        table = ["| Child | Engine | State | Usage | Task |", "|---|---|---|---|---|", *rows, footer]
        if rows:
            self._say("\n".join(table))
        else:
            self._say("This session has no children yet. Start one with `/delegate TASK`.")

    async def _stop(self, rest: str) -> None:
        if rest and await stop_detached(self._pool, rest):
            return self._say(f"Stopped job {line(rest)}.")
        if rest:
            named = [await self._pool.find(LEAD, rest)]
        else:
            named = self._pool.running()
        running = [child for child in named if child.running]
        await self._pool.stop(running)
        if running:
            self._say(f"Stopped {', '.join(child.id for child in running)}.")
        else:
            self._say("Nothing was running.")

    async def _diff(self, rest: str) -> None:
        words, flags, _ = words_and_flags(rest, {"--stat": False, "--patch": False})
        if len(words) > 1:
            raise ConfigError("name one child")
        child_id = _one_id("".join(words))
        if flags:
            if patch := await self._pool.worktrees.diff(LEAD, child_id, stat="stat" in flags, binary=False):
                return self._say(quoted(clip(patch, SHOWN_CHARS), "diff"))
        elif changes := await self._pool.worktrees.files(LEAD, child_id):
            self._say(f"**Child {child_id}** has changed {_count(changes)}:")
            return self._show(changes, [])
        self._say(f"Child {child_id} has changed nothing.")

    async def _changes(self, child_id: str) -> list[FileChange]:
        """Of work that has landed, whether or not they can be read."""
        with suppress(SidecarError):
            return await self._pool.worktrees.files(LEAD, child_id)
        return []

    def _show(self, changes: list[FileChange], notes: list[str]) -> None:
        """A diff for each file that has one, and a line for each other."""
        lines = []
        for name, edit, remark in changes:
            remark = f" ({remark})" if remark else ""
            if edit:
                self._conversation.show_edit(name + remark, edit)
            else:
                lines.append(f"- {code(name)}{remark}")
        if len(lines) > _LISTED:
            lines[_LISTED:] = [f"- and {len(lines) - _LISTED} more"]
        if text := "\n\n".join(filter(None, ["\n".join(lines), *map(line, notes)])):
            self._say(text)

    async def _apply(self, rest: str) -> None:
        words, flags, _ = words_and_flags(rest, _DESTINATION)
        child_id = _one_id("".join(words[:1]))
        await self._apply_child(
            child_id, validated(ApplyRequest, flags | {"paths": words[1:]}, "/apply"), is_typed=True
        )

    async def _apply_child(self, child_id: str, request: ApplyRequest, *, is_typed: bool) -> None:
        branch = request.branch
        applied = await self._pool.worktrees.apply(LEAD, child_id, request, ask_s=None, is_typed=is_typed)
        if applied.files and not branch:
            part = "some of " if request.paths else ""
            self._conversation.tell_lead(f"The user applied {part}the changes of child {child_id} to the project.")
        await self._say_applied(f"Applied the changes of child {child_id}", child_id, applied)
        if applied.files and not branch:
            self._say(f"`/undo {child_id}` takes them back.")

    async def _land(self, rest: str) -> None:
        words, flags, _ = words_and_flags(rest, _DESTINATION | {"--passed": False, "--retries": True})
        request = validated(LandRequest, flags | {"child_ids": words}, "/land")
        self._pool.new_epoch()
        result = await self._pool.worktrees.land(LEAD, request, ask_s=None)
        if result.landed and not result.branch:
            ids = ", ".join(each.child_id for each in result.landed)
            self._conversation.tell_lead(f"The user applied the changes of these children to the project: {ids}.")
        self._say("  \n".join(map(line, landing_lines(result, by_record=False, was_retried=bool(request.retries)))))

    async def _undo(self, rest: str) -> None:
        child_id = rest or await self._pool.worktrees.latest_applied(LEAD)
        applied = await self._pool.worktrees.undo(LEAD, child_id, ask_s=None)
        self._conversation.tell_lead(f"The user took back the latest apply of child {child_id}.")
        await self._say_applied(f"Took back the changes of child {child_id}", child_id, applied, as_diffs=False)

    async def _say_applied(self, heading: str, child_id: str, applied: ApplyResult, *, as_diffs: bool = True) -> None:
        from sidecar.workspaces.diff_view import FileChange

        self._say(f"{heading}:" if applied.files else "No file was changed.")
        known = {}
        if as_diffs:
            known = {each.name: each for each in await self._changes(child_id)}
        self._show([known.get(name, FileChange(name, None, "")) for name in applied.files], applied.notes)

    async def _discard(self, rest: str) -> None:
        await self._pool.worktrees.discard(LEAD, _one_id(rest), ask_s=None)
        self._conversation.tell_lead(f"The user discarded the changes of child {rest}.")
        self._say(f"Discarded the worktree of child {rest}.")

    async def _lead(self, rest: str) -> Json | None:
        conversation = self._conversation
        config = self._pool.config
        if not rest:
            installed = ", ".join(name for name, spec in config.engines.items() if is_installed(spec))
            self._say(f"The lead is {conversation.lead.engine}. Installed: {installed}. Change it with `/lead ENGINE`.")
            return None
        engine = chosen_engine(config, rest, self._pool.breakers, conversation.lead.engine)

        async def move() -> Json | None:
            await conversation.hand_over(engine)
            self._say(f"{engine} is the lead now.")
            messages = await conversation.lead.background.unanswered()
            if not messages:
                return None
            return await conversation.converse(messages[-1].repeated(), {})

        reply: Json | None = await conversation.in_turn(move)
        return reply


def _usage(name: str) -> str:
    values = {flag: each.flag.value.removesuffix("_OR_FILE") for flag, each in OPTIONS.items()}  # only `run` takes one
    flags = ", ".join(code(f"{flag} {value}".strip()) for flag, value in values.items())
    return f"Usage: `/{name} {COMMANDS[name][0]}`" + (f"  \nFlags: {flags}" if name == "delegate" else "")


def _reason(error: Exception) -> str:
    """It may hold an engine's words, and a command in backticks."""
    return set_off(inert(str(error)))


def _count(changes: list[FileChange]) -> str:
    if len(changes) == 1:
        return "1 file"
    return f"{len(changes)} files"


def _one_id(rest: str) -> str:
    if not rest:
        raise ConfigError("name a child; `/children` lists them")
    return rest
