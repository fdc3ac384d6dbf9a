"""One open session, between the editor and its conversation."""

import asyncio
from functools import partial
from typing import Any, get_args

from sidecar.agents.agent import Agent
from sidecar.agents.connection import handshake
from sidecar.agents.requests.asking import unified
from sidecar.agents.spec import Answer
from sidecar.base.errors import ConfigError, unknown
from sidecar.base.jsonio import Json, as_object, as_objects, as_text, dig
from sidecar.base.redact import masked
from sidecar.base.text import clip, label, one_line, quoted
from sidecar.editor import frames, options
from sidecar.editor.children import ChildrenView, SubagentView
from sidecar.editor.own_calls import readable_title
from sidecar.editor.prompts import command_in, is_avantes, newest
from sidecar.editor.questions import card_call, offer_for_turn, question_call
from sidecar.editor.writer import SessionWriter
from sidecar.events import LEAD, Ask, Edit
from sidecar.history.entries import Prompted, Shown
from sidecar.history.record import Record
from sidecar.history.rows import new_id
from sidecar.pool.pool import ChildPool
from sidecar.session.announcements import Announcements
from sidecar.session.commands import Commands
from sidecar.session.conversation import WAS_CANCELLED, Conversation, Interrupted
from sidecar.session.front import Card, Choice
from sidecar.session.lead import Lead, is_fixed
from sidecar.session.links import LeadLinks
from sidecar.session.markdown import code
from sidecar.session.wording import SHOWN_CHARS
from sidecar.wire.peer import INVALID_PARAMS, Peer, RpcError, when_answered

REPEAT_COMMANDS_S = (0.5, 2, 5, 15)
_DEAF_BETWEEN_TURNS = ("CodeCompanion.nvim",)
_HIDES_DIFFS = ("CodeCompanion.nvim", "agent-shell")
_WATCHED = ("available_commands_update", "config_option_update", "current_mode_update", "session_info_update")


class EditorSession:
    def __init__(self, peer: Peer, links: LeadLinks, pool: ChildPool, record: Record, params: Json) -> None:
        self.pool = pool
        self.session_id = pool.context.session.id
        self.capabilities = as_object(links.hello.get("clientCapabilities"))
        self.writer = SessionWriter(peer, self.session_id)
        self._links = links
        self.hold = self.writer.hold
        self._release_opening = self.hold()
        self.lead = Lead(pool, links, self, record, params)
        self.conversation = Conversation(pool, self.lead, self)
        self._view = (ChildrenView if self.capabilities.get("subagents") is None else SubagentView)(pool, self.writer)
        self._commands_from = -1  # the count of the lead whose commands the editor has
        self._commands: list[Json] = []
        self._warned: set[str] = set()  # since the user last spoke
        self._prompts: list[Prompted] = []  # unanswered, oldest first
        self._previous: list[Json] = []  # the latest prompt, as it came
        self._repeats: list[asyncio.TimerHandle] = []
        self._client = as_text(dig(links.hello, "clientInfo.name"))
        self.announcements = Announcements(self.conversation, between_turns=self._client not in _DEAF_BETWEEN_TURNS)
        pool.context.ask = self.ask
        pool.context.takes_questions = True
        pool.context.editor = self
        loop = asyncio.get_running_loop()
        pool.context.tell = lambda words: loop.call_soon_threadsafe(self.warn, words)
        pool.listeners += [self._view.on_event, self.announcements.on_event]
        pool.watchers.append(self._view.on_move)

    # From the editor

    async def prompt(self, params: Json) -> Json:
        blocks = params.get("prompt")
        if not isinstance(blocks, list) or len(as_objects(blocks)) != len(blocks):
            raise RpcError(INVALID_PARAMS, "prompt must be a list of content blocks")
        if is_avantes(blocks):
            self._client = "avante"
        said = Prompted(origin="user", blocks=newest(blocks, self._previous))
        self._previous = blocks
        command = command_in(said.blocks, self.pool.context.roots[0])
        self._warned.clear()
        self._prompts.append(said)
        try:
            with self.announcements.turn():
                if command:
                    return await Commands(self.conversation).run(*command, said)
                return await self.conversation.prompt(params | {"prompt": said.blocks})
        except Interrupted:
            return WAS_CANCELLED
        except asyncio.CancelledError:  # `$/cancel_request`; a prompt that is still queued takes no other with it
            if command or self._prompts[0] is said:
                self.conversation.cancel()
            raise
        finally:
            self._prompts = [other for other in self._prompts if other is not said]
            when_answered(self.conversation.take_holds())

    async def set_option(self, params: Json) -> Json:
        option = params.get("configId")
        value = params.get("value")
        session = self.pool.context.session
        config = self.pool.config
        reply = {}
        if option == options.POLICY_OPTION:
            config.policy(as_text(value))
            self.pool.context.child_policy = as_text(value)
            session.settings["child_policy"] = self.pool.context.child_policy
            self.conversation.touch("")
        elif option == options.LEAD_OPTION:
            engine = config.engine(as_text(value)).name
            await self.conversation.in_turn(lambda: self.conversation.hand_over(engine))
        elif option in options.stand_ins(self._state):
            await self._choose(option, value)
        else:
            agent = await self.conversation.running_lead()
            if option == (handshake.option_of(self._state, "mode") or {}).get("id"):
                what = "mode"
            else:
                what = as_text(option)
            _check_free(agent, what, value)
            reply = as_object(await self.forward("session/set_config_option", params))
            self._take_options(reply.get("configOptions"))
            self._remember(what, value)
        return reply | {"configOptions": self.options()}

    async def set_mode(self, params: Json) -> Any:
        _check_free(await self.conversation.running_lead(), "mode", params.get("modeId"))
        reply = await self.forward("session/set_mode", params)
        self._remember("mode", params.get("modeId"))
        return reply

    async def _choose(self, what: str, value: Any) -> None:
        offered = [each["value"] for option in self.options() if option.get("id") == what for each in option["options"]]
        if value not in offered:
            raise ConfigError(unknown(what, value, offered))
        agent = await self.conversation.running_lead()
        _check_free(agent, what, value)
        await handshake.choose(agent.link, agent.opened, what, value)
        self._remember(what, value)

    def _take_options(self, offered: object) -> None:
        """A choice that has been changed since, by the lead or by another choice, is not to come back."""
        if isinstance(offered, list):
            self._state["configOptions"] = offered
            for what, chosen in list(self.lead.choices.items()):
                if (value := (handshake.option_of(self._state, what) or {}).get("currentValue", chosen)) != chosen:
                    self._remember(what, value)

    def _remember(self, what: str, value: Any) -> None:
        if isinstance(value, str | bool):
            self.lead.choices[what] = value
            if what == "mode":
                as_object(self._state.get("modes"))["currentModeId"] = value
                (handshake.option_of(self._state, "mode") or {})["currentValue"] = value
            self.conversation.touch("")

    async def forward(self, method: str, params: Json) -> Any:
        """A request that is the lead's business. What the lead sends after its answer stays after it."""
        agent = await self.conversation.running_lead()
        reply = await agent.request(method, params)
        when_answered(self.writer.hold())
        if method == "_session/steering" and dig(reply, "outcome") in ("injected", "startedNewTurn"):
            self.lead.record.append(Prompted(origin="user", blocks=as_objects(params.get("prompt"))))
        elif method == "session/set_model":
            self._remember("model", params.get("modelId"))
        return reply

    @property
    def _state(self) -> Json:
        return self.lead.agent.opened.reply if self.lead.agent else {}

    def options(self) -> list[Json]:
        return options.all_options(self.pool, self.lead.engine, self._state)

    def state(self) -> Json:
        """For the response that opens the session."""
        return {key: value for key, value in self._state.items() if key != "sessionId"} | {
            "configOptions": self.options()
        }

    def announced(self) -> None:
        """The editor knows the session now."""
        self.writer.known = True
        self._release_opening()
        self._offer_commands()
        if self._client == "zed":
            self.repeat_commands()
        self.announcements.begin()
        self.conversation.begin()

    def shown_again(self) -> None:
        """The editor has loaded a session that was open already, and has begun its view of it anew."""
        self._offer_commands(again=True)
        self.repeat_commands()

    def repeat_commands(self) -> None:
        """Zed loses those that come while it builds the view of a thread, and then refuses every command."""
        later = asyncio.get_running_loop().call_later
        offer = partial(self._offer_commands, again=True)
        self._stop_repeating()
        self._repeats = [later(seconds, offer) for seconds in REPEAT_COMMANDS_S]

    def leave(self) -> None:
        """The editor is closing the session, or has gone."""
        self.announcements.end()
        self._stop_repeating()

    def _stop_repeating(self) -> None:
        while self._repeats:
            self._repeats.pop().cancel()

    # From the lead

    def on_notification(self, message: Json) -> None:
        params = message["params"]
        update = params.get("update")
        if type(update) is dict and update.get("sessionUpdate") in _WATCHED and params["sessionId"] == self.session_id:
            self._note(update, message)
        else:
            if type(update) is dict and type(title := update.get("title")) is str and "sidecar" in title:
                update["title"] = readable_title(title, update.get("rawInput"))
            self.writer.send(message)

    def _note(self, update: Json, message: Json) -> None:
        kind = update["sessionUpdate"]
        if kind == "available_commands_update":
            self._commands = options.all_commands(update.get("availableCommands"))
            update["availableCommands"] = self._commands
            self._commands_from = self.lead.starts
        elif self.lead.starting and kind != "session_info_update":
            return  # the strict profile and the user's choices are being set; the end state is sent
        elif kind == "config_option_update":
            self._take_options(update.get("configOptions"))
            update["configOptions"] = self.options()
        elif kind == "current_mode_update":
            self._remember("mode", update.get("currentModeId"))
        elif kind == "session_info_update" and as_text(update.get("title")) and not self.lead.is_behind:
            self.pool.context.session.title = one_line(masked(update["title"]), 200)
            self.conversation.touch("")
        self.writer.send(message)
        if kind == "current_mode_update" and "mode" in options.stand_ins(self._state):
            self._offer_options()

    async def on_request(self, method: str, params: Any) -> Any:
        return await self.writer.request(method, params)

    # For the conversation

    async def pace(self) -> None:
        await self._links.pace()

    async def request(self, method: str, params: Json) -> Any:
        return await self.writer.request(method, params | {"sessionId": self.session_id})

    async def ask(self, ask: Ask) -> Answer:
        session_id = self._view.session_for(ask.child_id)
        call_id = f"sidecar-ask-{new_id()}"
        chosen = None
        call = question_call(call_id, ask, self.pool.context.roots[0])
        self.writer.update(call, session_id)
        try:
            # After such a yes, avante would answer every question itself, of any kind and any child.
            request = frames.permission_request(
                session_id, call, None if self._client == "avante" else offer_for_turn(ask)
            )
            reply = await self.writer.request("session/request_permission", request)
            if dig(reply, "outcome.outcome") == "selected":
                chosen = dig(reply, "outcome.optionId")
        except (RpcError, ConnectionError):
            pass  # no answer is no approval
        finally:
            for_turn = chosen == frames.ALLOW_FOR_TURN and ask.repeatable
            yes = for_turn or chosen == frames.ALLOW
            self.writer.update(frames.tool_update(call_id, "completed" if yes else "failed"), session_id)
        if yes and ask.verdict and ask.diff and ask.child_id == LEAD:  # a reopened thread shows what has landed
            self.lead.record.append(Shown(update=call | {"status": "completed"}))
        return "for the turn" if for_turn else yes

    async def choose(self, card: Card) -> Choice:
        call_id = f"sidecar-card-{new_id()}"
        choice: Choice = "leave"
        call = card_call(call_id, card, self.pool.context.roots[0], shows_diffs=self._client not in _HIDES_DIFFS)
        self.writer.update(call)
        try:
            request = frames.choice_request(self.session_id, call, card.next_name)
            reply = await self.writer.request("session/request_permission", request)
            if dig(reply, "outcome.outcome") == "selected" and dig(reply, "outcome.optionId") in get_args(Choice):
                choice = dig(reply, "outcome.optionId")
        except (RpcError, ConnectionError):
            pass  # no answer leaves it
        finally:
            words = "Chosen." if choice == "apply" else "Not applied."  # in place of the diffs, which an apply shows
            self.writer.update(frames.tool_update(call_id, "completed", card.title, f"{card.markdown}\n\n{words}"))
        return choice

    def show_edit(self, title: str, edit: Edit) -> Json:
        if self._client in _HIDES_DIFFS:
            patch = unified({"path": "", "oldText": edit.old or "", "newText": edit.new or ""}).split("\n", 2)[-1]
            return self.say(f"{code(title)}\n\n{quoted(clip(patch, SHOWN_CHARS), 'diff')}")
        self.writer.interject(update := frames.file_change(title, edit, self.pool.context.roots[0]))
        self.writer.interject(frames.tool_update(update["toolCallId"], "completed"))  # avante waits for one
        return update

    def titled(self, title: str) -> None:
        self.writer.update(frames.titled(title))

    def say(self, markdown: str) -> Json:
        self.writer.interject(update := frames.own_words(markdown))
        return update

    def warn(self, text: str) -> None:
        if text not in self._warned and len(self._warned) < 100:
            self._warned.add(text)
            if dig(self.capabilities, "session.notices") is None:
                self.say(f"acp-sidecar: {label(text, 600)}")
            else:
                self.writer.interject(frames.notice(one_line(text, 600)))

    def lead_changed(self) -> None:
        self._offer_options()
        self._offer_commands()

    def _offer_options(self) -> None:
        self.writer.update({"sessionUpdate": "config_option_update", "configOptions": self.options()})

    def _offer_commands(self, *, again: bool = False) -> None:
        if self._commands_from != self.lead.starts:
            self._commands = options.all_commands([])
            again = True
        if again:
            self.writer.update({"sessionUpdate": "available_commands_update", "availableCommands": self._commands})


def _check_free(agent: Agent, what: str, value: Any) -> None:
    if is_fixed(agent, what) and value != agent.spec.engine.strict.mode:
        raise ConfigError(f"the lead runs under the policy {agent.record.row.policy}, which fixes its mode")
