"""A run's page."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import RedirectResponse
from sqlalchemy import RowMapping

from farm.coordinator.journal import queries
from farm.coordinator.logs import LogStore
from farm.core import limits
from farm.core.errors import NotFound
from farm.core.model.roster import Roster
from farm.core.model.run_report import RunReport, StepStatus
from farm.core.urls import run_url
from farm.engine.state import AttemptState, RunState, StepState
from farm.server.access import Viewer
from farm.server.pages import graph, timeline
from farm.server.pages.render import page
from farm.server.run_reader import RunReader
from farm.server.run_report import describe_run, describe_step
from farm.server.services import ApiServices
from farm.tickets.store import walk_queries

PAGE_BYTES = 64 * limits.KIB
_LINE_BYTES = 4 * limits.KIB  # a longer line may be cut


_STEPS_PER_PAGE = 50
_QUESTIONS_SHOWN = 5

Place = Annotated[int | None, Query(ge=0, lt=2**62)]


@dataclass(frozen=True)
class LogPage:
    text: str
    start: int
    end: int
    size: int

    @property
    def earlier(self) -> int:
        return max(self.start - PAGE_BYTES + _LINE_BYTES, 0)


def read_page(logs: LogStore, run: str, attempt: AttemptState, offset: int | None) -> LogPage:
    """From the first line that begins at `offset` or after it; without one, the last page."""
    size = logs.size(run, attempt)
    start = max(size - PAGE_BYTES, 0) if offset is None else min(offset, size)
    if start:
        start += max(logs.read(run, attempt, start - 1, _LINE_BYTES).find(b"\n"), 0)
    data = logs.read(run, attempt, start, min(PAGE_BYTES, size - start))
    if start + len(data) < size and (last := data.rfind(b"\n", -_LINE_BYTES)) >= 0:
        data = data[: last + 1]
    return LogPage(data.decode(errors="replace"), start, start + len(data), size)


def heading_of(run: RunState, roster: Roster, logs: LogStore, holders: Sequence[str] = ()) -> RunReport:
    """Its report, with only the steps that are being worked on."""
    return describe_run(run, roster, logs, run.size, holders)


def attempt_at(step: StepState, number: int) -> AttemptState:
    if not 1 <= number <= len(step.taken):
        raise NotFound(f"step {step.id!r} has no attempt {number}")
    return step.taken[number - 1]


class RunPage:
    def __init__(self, services: ApiServices, reader: RunReader) -> None:
        self._database, self._logs, self._reader = services.database, services.logs, reader
        self.router = APIRouter()
        self.router.get("/runs/{run}")(self.show)

    def show(
        self,
        caller: Viewer,
        request: Request,
        run: str,
        step: str | None = None,
        attempt: Place = None,
        offset: Place = None,
        first: Place = None,
        only: StepStatus | Literal[""] = "",
        around: bool = False,
    ) -> Response:
        roster = self._reader.roster()
        with self._reader.current(run, caller.name) as state:
            if run != state.id:  # or the page's updates and forms would move on to a later run
                return RedirectResponse(f"{run_url(state.id)}?{request.url.query}".removesuffix("?"))
            chosen = _most_telling(state) if step is None else state.step_named(step)
            lineage = list(state.lineage(chosen))[::-1]
            path = {it.index for it in lineage}
            opened = lineage[:-1] if around else lineage
            children = [it for it in opened if it.group and it.group.members and not it.fans_out]
            number = len(chosen.taken) if attempt is None else attempt
            shown = attempt_at(chosen, number) if chosen.taken or attempt is not None else None
            describe = partial(describe_step, state, roster=roster, logs=self._logs)
            return page(
                request,
                "run",
                run=heading_of(state, roster, self._logs, self._reader.holders(state)),
                state=state,
                count_statuses=partial(graph.count_statuses, state),
                describe=describe,
                questions=[describe(state.steps[index]) for index in state.asking[:_QUESTIONS_SHOWN]],
                graphs=[graph.draw(state, owner, path) for owner in (None, *children)],
                box=(graph.WIDTH, graph.HEIGHT),
                timeline=timeline.lay_out(state, chosen.index),
                chosen=chosen,
                lineage=lineage,
                step=describe(chosen),
                number=number,
                around=1 if around else None,
                ticket=self._ticket_of(state),
                retry=self._retry_of(state),
                status_of=partial(graph.status_of, state),
                log=shown and read_page(self._logs, state.id, shown, offset),
                at_end=offset is None,
                **_listing(state, chosen, opened, first, only),
            )

    def _retry_of(self, run: RunState) -> RowMapping | None:
        if run.reason is None:
            return None
        with self._database.connect() as connection:
            return queries.latest_retries(connection, [run.id]).get(run.id)

    def _ticket_of(self, run: RunState) -> RowMapping | None:
        if (visit := run.start.visit) is None:
            return None
        with self._database.connect() as connection:
            walks = walk_queries.walks_with_key(connection, str(visit.ticket["key"]))
        return next((it for it in walks if it["id"] == visit.walk), None)


def _most_telling(run: RunState) -> StepState:
    """What asks, else what failed or runs, else what ended last; and a part before its whole."""
    if run.failed_step and not run.asking:
        return run.failed_step
    return min(run.steps, key=lambda it: (graph.urgency(it), it.group is not None, not it.taken, -it.is_complete))


def _listing(
    run: RunState, chosen: StepState, opened: list[StepState], first: int | None, only: str
) -> dict[str, object]:
    """A page of the chosen step's parts or, if it has none, of the steps beside it."""
    owner = next((it for it in reversed(opened) if it.group), None)
    group = owner.group if owner and owner.group else run.root_group
    steps = [run.steps[index] for index in group.members if only in ("", run.steps[index].status)]
    if first is None:
        first = next((at - at % _STEPS_PER_PAGE for at, it in enumerate(steps) if it is chosen), 0)
    return {
        "owner": owner,
        "group": group,
        "listed": steps[first : first + _STEPS_PER_PAGE],
        "matching": len(steps),
        "first": first,
        "per_page": _STEPS_PER_PAGE,
        "only": only,
    }
