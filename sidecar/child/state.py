"""A child's life, as a table. No I/O.

Only `ChildSupervisor` moves a child, and a move that is not listed raises. A turn leaves `IDLE` once and passes
`CLOSING` on its way back, whatever ends it. Nothing is approved for a child in `CLOSING`.
"""

from enum import Enum, auto


class State(Enum):
    APPROVING = auto()  # the user may be asked whether it can start
    QUEUED = auto()  # it waits for a slot
    PREPARING = auto()  # its diff and its worktree are made
    STARTING = auto()  # its engine starts and shakes hands
    WORKING = auto()  # it has been prompted
    CHECKING = auto()  # it has answered; its check runs, or there may be more for it
    CLOSING = auto()  # its processes end
    SWITCHING = auto()  # its engine has failed, and another will carry on
    IDLE = auto()
    RESERVED = auto()  # its worktree is being applied, undone or discarded
    DROPPED = auto()  # it never started, and nobody has its id


class Move(Enum):
    QUEUE = auto()
    PREPARE = auto()
    START = auto()
    PROMPT = auto()
    ANSWER = auto()
    CLOSE = auto()
    SWITCH = auto()
    REST = auto()
    RESERVE = auto()
    DROP = auto()


ENDED = (State.IDLE, State.RESERVED, State.DROPPED)
STOPPABLE = tuple(state for state in State if state not in (State.CLOSING, *ENDED))
TABLE: dict[tuple[State, Move], State] = {
    (State.APPROVING, Move.PREPARE): State.PREPARING,
    (State.APPROVING, Move.QUEUE): State.QUEUED,
    (State.QUEUED, Move.PREPARE): State.PREPARING,
    (State.QUEUED, Move.START): State.STARTING,  # a follow-up
    (State.PREPARING, Move.START): State.STARTING,
    (State.STARTING, Move.PROMPT): State.WORKING,
    (State.WORKING, Move.ANSWER): State.CHECKING,
    (State.CHECKING, Move.PROMPT): State.WORKING,  # with a message, a result of its own children, or a failed check
    **{(state, Move.CLOSE): State.CLOSING for state in STOPPABLE},  # at its end, a stop, a limit or a failure
    (State.CLOSING, Move.SWITCH): State.SWITCHING,
    (State.CLOSING, Move.DROP): State.DROPPED,
    (State.CLOSING, Move.REST): State.IDLE,
    (State.SWITCHING, Move.START): State.STARTING,
    (State.IDLE, Move.QUEUE): State.QUEUED,  # a follow-up that waits for a slot
    (State.IDLE, Move.START): State.STARTING,  # a follow-up
    (State.IDLE, Move.PREPARE): State.PREPARING,  # a follow-up for one that was never prompted
    (State.IDLE, Move.RESERVE): State.RESERVED,
    (State.RESERVED, Move.REST): State.IDLE,
}


def after(state: State, move: Move) -> State:
    if (state, move) not in TABLE:
        raise RuntimeError(f"a child that is {state.name} cannot {move.name}")
    return TABLE[state, move]
