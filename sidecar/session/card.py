"""The card with which a ranking ends: each attempt that passed in turn, to apply or to leave."""

from sidecar.base.errors import SidecarError
from sidecar.base.tasks import task_group
from sidecar.base.text import clip, quoted
from sidecar.checks.ranking import verdict_word, would_apply
from sidecar.child.supervisor import ChildSupervisor
from sidecar.events import LEAD, RankedAttempt, Ranking
from sidecar.pool.summary import grounds_of, test_lines
from sidecar.session.conversation import Conversation
from sidecar.session.front import Card, Choice
from sidecar.session.markdown import code, line
from sidecar.session.wording import SHOWN_CHARS, attempt_facts
from sidecar.workspaces.metadata import is_open

_FILES_NAMED = 50


async def chosen_attempt(conversation: Conversation, ranking: Ranking) -> ChildSupervisor | None:
    """The one that the user wants applied. An editor may answer by itself, so only what `--apply` takes is offered."""
    if len(ranking.attempts) < 2 or ranking.applied or ranking.obstacle:
        return None
    cancels = conversation.cancels
    offers = []
    for place, ranked in enumerate(ranking.attempts, 1):
        child = await conversation.pool.find(LEAD, ranked.child_id)
        if child.outcome and would_apply(child.outcome) and is_open(child.record.row.worktree, with_work=True):
            offers.append((child, ranked, f"{place} of {len(ranking.attempts)}"))
    for number, (child, ranked, rank) in enumerate(offers, 1):
        outcome = child.outcome
        following = offers[number][1] if number < len(offers) else None
        try:
            card = await _card(conversation, child, ranked, rank, following)
        except SidecarError:  # a shell has discarded it meanwhile
            continue
        choice = await _unless_cancelled(conversation, card, cancels)
        if choice == "apply":
            child = await conversation.pool.find(LEAD, child.id)
            if child.outcome == outcome:
                return child
            conversation.say(f"Child {child.id} has done more work meanwhile, so nothing was applied.")
        if choice != "next":
            break
    return None


async def _card(
    conversation: Conversation,
    child: ChildSupervisor,
    ranked: RankedAttempt,
    rank: str,
    following: RankedAttempt | None,
) -> Card:
    worktrees = conversation.pool.worktrees
    outcome = child.outcome
    changes = await worktrees.files(LEAD, child.id)
    if outcome is None or outcome.check is None:
        raise SidecarError(f"child {child.id} is working again")
    word = verdict_word(outcome).capitalize()
    lines = [f"**{word}**: {line(grounds_of(outcome))}", *map(line, test_lines(outcome.check))]
    lines += [line(f"It fails {each.test}, a new test of {each.child_id}.") for each in ranked.objections]
    lines.append(line(" · ".join([f"Rank {rank}", *["a toss-up"] * ranked.toss_up, *attempt_facts(ranked)])))
    names = [code(name) + (f" ({remark})" if remark else "") for name, _, remark in changes[:_FILES_NAMED]]
    more = f" and {len(changes) - _FILES_NAMED} more" if len(changes) > _FILES_NAMED else ""
    lines.append(f"Changes: {', '.join(names)}{more}")  # Zed shows a diff without its file's name
    return Card(
        title=f"{word} · Apply {child.id} ({child.engine})?",
        markdown="  \n".join(lines),
        edits=[each.edit for each in changes if each.edit],
        patch=quoted(clip(await worktrees.diff(LEAD, child.id, binary=False), SHOWN_CHARS), "diff"),
        next_name=f"{following.child_id} ({following.engine})" if following else None,
    )


async def _unless_cancelled(conversation: Conversation, card: Card, cancels: int) -> Choice:
    """Not every editor answers an open question when its turn is cancelled."""
    choice: Choice = "leave"
    if conversation.cancels != cancels:
        return choice
    async with task_group() as tasks:

        async def withdraw() -> None:
            while conversation.cancels == cancels:
                await conversation.pool.changed()
            tasks.cancel_scope.cancel()

        tasks.start_soon(withdraw)
        choice = await conversation.front.choose(card)
        tasks.cancel_scope.cancel()
    return choice if conversation.cancels == cancels else "leave"
