"""The landing queue of one repository's base. It has no state of its own: it follows from its walks'.

Each is tested on top of those ahead, as if they will all land. One that fails is passed over by those behind it, and
goes back to an agent only once it is first, since until then the fault may lie with a change that never lands.
"""

from collections.abc import Collection, Iterator

from farm.core import limits
from farm.tickets.rules.events import Turn
from farm.tickets.rules.state import Walk

Queue = tuple[str, str | None]  # a repository and its base


def queue_of(walk: Walk) -> Queue | None:
    return (walk.terms.repo, walk.landing.joined.base) if walk.landing.joined else None


def turns(members: Collection[Walk]) -> Iterator[tuple[Walk, Turn]]:
    """In order, for those that can get on. Each must be told before the next is taken."""
    turn = Turn()
    for walk in sorted(members, key=_place)[: limits.LANDING_CANDIDATES + sum(it.cannot_land for it in members)]:
        if walk.cannot_land:
            continue
        yield walk, turn
        state = walk.landing
        if not state.joined:
            continue
        # The first one's candidate was most likely made on a change that has landed since.
        if not (candidate := state.candidate) or state.is_stale or (turn.onto and candidate.onto != turn.onto.tree):
            return
        if state.has_failed:
            if not turn.onto:
                return  # it leaves as soon as the base is known to be what it failed on
        else:
            turn = Turn(candidate, touched=turn.touched or candidate.touched or walk.touched)


def _place(walk: Walk) -> tuple[int, str]:
    assert walk.landing.joined
    return walk.landing.joined.at, walk.id
