"""The routes that add, list and remove workflows, and the one that recovers their tickets."""

from typing import Annotated

from anyio import CapacityLimiter
from fastapi import APIRouter

from farm.core import limits
from farm.core.clock import moment, now_ms
from farm.core.errors import NotFound
from farm.core.model.ticket import Workflow
from farm.core.model.ticket_report import AddedWorkflow, Recovered, WorkflowReport
from farm.core.text import quoted
from farm.server.access import Operator, Viewer
from farm.server.bodies import json_body
from farm.server.routes import on_threads
from farm.server.services import ApiServices
from farm.tickets import catalog
from farm.tickets.rules.jobs import TRACKER_POLL
from farm.tickets.service import TicketService
from farm.tickets.store import walk_queries, workflows

_TOO_LARGE = f"the workflow is over the limit of {limits.REQUEST_BYTES:,} bytes as JSON"
WorkflowBody = Annotated[Workflow, json_body(Workflow, limits.REQUEST_BYTES, _TOO_LARGE)]


class Workflows:
    def __init__(self, services: ApiServices) -> None:
        self._database, self._link, self._tickets = services.database, services.link, services.tickets
        threads = CapacityLimiter(8)
        self.router = router = APIRouter(prefix="/api")
        router.get("/workflows")(self.listed)
        router.post("/workflows")(on_threads(threads, self.add))
        router.delete("/workflows/{name:path}")(self.remove)
        router.post("/recovery")(on_threads(threads, self.recover))

    def listed(self, _: Viewer) -> list[WorkflowReport]:
        return list(self._reports(self._poll_failures()).values())

    def add(self, caller: Operator, workflow: WorkflowBody, apply: bool = False) -> AddedWorkflow:
        warnings = catalog.check(workflow, self._tickets.trackers, self._tickets.branches)
        replaced = workflow.name in self._reports({})
        with self._database.connect() as connection:
            workflows.put(connection, workflow, caller.name, now_ms())
        self._link.call(TicketService.note_workflows)
        applied = self._link.call(TicketService.apply_workflow, workflow.name, caller.name) if apply else None
        for repo in workflow.repos:
            self._link.call(TicketService.poll_now, repo)
        report = dict(self._report(workflow.name, self._poll_failures()))
        return AddedWorkflow(**report, replaced=replaced, warnings=tuple(warnings), applied=applied)

    def remove(self, _: Operator, name: str) -> WorkflowReport:
        report = self._report(name, {})
        with self._database.connect() as connection:
            workflows.remove(connection, name)
        self._link.call(TicketService.note_workflows)
        return report

    def recover(self, caller: Operator, dry_run: bool = False) -> list[Recovered]:
        return self._link.call(TicketService.recover, caller.name, dry_run=dry_run)

    def _poll_failures(self) -> dict[str, str]:
        """Never before a write, which would be stale by the time that a frozen coordinator answers."""
        return self._link.call(TicketService.poll_failures, TRACKER_POLL)

    def _report(self, name: str, failures: dict[str, str]) -> WorkflowReport:
        if report := self._reports(failures).get(name):
            return report
        raise NotFound(f"no workflow named {quoted(name)} has been added; `farm workflow list` lists those that have")

    def _reports(self, failures: dict[str, str]) -> dict[str, WorkflowReport]:
        with self._database.connect() as connection:
            rows, live = workflows.listed(connection), walk_queries.count_live(connection)
        return {
            row["name"]: WorkflowReport(
                name=row["name"],
                repos=row["repos"],
                added_by=row["added_by"],
                added_at=moment(row["added_at"]),
                live_walks=live.get(row["name"], 0),
                poll_errors={repo: error for repo in row["repos"] if (error := failures.get(repo))},
            )
            for row in rows
        }
