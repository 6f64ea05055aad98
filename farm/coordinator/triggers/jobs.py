"""What the leader does for triggers: it follows schedules, and starts the runs of waiting events.

Each flow's events are jobs in one lane, so their runs start in order. Nothing is kept in memory.
"""

import json
import logging
import time
from functools import partial

from sqlalchemy import Connection

from farm.coordinator.agents_branches import is_farms, with_facts_of_its_files
from farm.coordinator.forge_access import source_of
from farm.coordinator.jobs import outbox
from farm.coordinator.jobs.outbox import Job, JobFailed, NotYet
from farm.coordinator.jobs.runner import STANDBY_ERRORS, Pause, Retries
from farm.coordinator.journal import events, flows, queries, repositories, webhook_bodies
from farm.coordinator.journal.flows import Stored
from farm.coordinator.new_run import BadKey, first_entry
from farm.coordinator.services import Services
from farm.coordinator.triggers import catalog
from farm.coordinator.triggers.schedules import Alarms, attend_to_triggers
from farm.core import limits
from farm.core.clock import now_ms
from farm.core.errors import FarmError
from farm.core.limits import DAY_MS
from farm.core.model.submission import Submission
from farm.core.text import printable
from farm.git.command import GitError
from farm.git.repository import Repository

logger = logging.getLogger(__name__)

RETRIES = Retries(first_seconds=1, longest_seconds=60)

_TRIES_AT_A_KEY = 3  # an evaluation can also fail because the machine is busy


class Starter:
    def __init__(self, services: Services, alarms: Alarms) -> None:
        self._services, self._database, self._alarms = services, services.database, alarms

    def __call__(self, job: Job) -> None:
        """The job's key is the run's id. It blocks while git fetches."""
        with self._database.connect() as connection:
            if (event := events.of_run(connection, job.key)) is None:
                return
            started = queries.same_submission(connection, job.key, None)  # by a leader that died just then
            if not started and catalog.is_at_its_limit(connection, event.flow):
                raise NotYet
        try:
            if not started:
                self._start(event, job)
        except STANDBY_ERRORS:
            raise
        except Exception as error:
            self._fail(event, job, error)
            return
        with flows.changing(self._database, event.flow) as connection:
            outbox.withdraw(connection, [job.key])  # so the event itself, which may be large, is not kept
            flows.update_trigger(connection, event.flow, event.trigger, last_run=job.key, error=None)

    def _start(self, event: Stored, job: Job) -> None:
        with flows.changing(self._database, event.flow) as connection:
            if (definition := flows.definition_of(connection, event.flow)) is None:
                return
            (added,) = flows.listed(connection, event.flow)
        submission = Submission(
            id=job.key,
            flow=definition.flow,
            params=definition.params,
            snapshot=self._fetch(added, job.key) if added.repository else None,
            repo=added.repository,
            ref=added.ref,
        )
        starter = catalog.starter_of(event.flow, event.trigger)
        start = first_entry(submission, starter, self._services.evaluator, json.loads(str(job.payload)))
        start = with_facts_of_its_files(self._services, job.key, start)
        with self._database.connect() as connection:  # the flow may have been removed during a long fetch
            is_wanted = events.of_run(connection, job.key)
        if is_wanted:
            self._services.leader.submit(job.key, start).result()

    def _fetch(self, added: Stored, run_id: str) -> str:
        with self._database.connect() as connection:
            row = repositories.named(connection, added.repository)
        if row is None:
            raise GitError(f"the repository {added.repository} has been removed; add it again with `farm repo add`")
        repository = Repository(self._services.store, added.repository, source_of(row), row["base"])
        return repository.start(
            run_id, added.ref or row["base"], partial(is_farms, self._database, added.repository)
        ).id

    def _fail(self, event: Stored, job: Job, error: Exception) -> None:
        """Raises `JobFailed`, unless it gives the event up."""
        if not isinstance(error, FarmError | OSError):
            logger.exception("the coordinator met an error of its own as it started a run of flow %s", event.flow)
        # The text of an unforeseen error might hold a URL with its password.
        cause = printable(str(error) if isinstance(error, FarmError | OSError) else type(error).__name__)
        with flows.changing(self._database, event.flow) as connection:
            if isinstance(error, BadKey) and job.last_error == cause and job.failures + 1 >= _TRIES_AT_A_KEY:
                self._give_up(connection, event, cause)
                return
            if not job.failures and not isinstance(error, BadKey):
                news = f"its run cannot start, and is tried again until it can: {cause}"
                self._alarms.failed(connection, event.flow, event.trigger, news, occasion=job.key)
        raise JobFailed(cause)

    def _give_up(self, connection: Connection, event: Stored, cause: str) -> None:
        """Or it would hold up the flow's other events for ever. A schedule that keeps failing raises one alarm."""
        logger.warning("run %s of flow %s is given up: %s", event.run_id, event.flow, cause)
        events.drop(connection, event.run_id)
        webhook_bodies.forget_run(connection, event.flow, event.run_id)
        cause = f"its last run was given up: {cause}"
        if (trigger := flows.trigger(connection, event.flow, event.trigger)) is None or trigger.error != cause:
            flows.update_trigger(connection, event.flow, event.trigger, error=cause)
            self._alarms.failed(connection, event.flow, event.trigger, cause)


def add_trigger_jobs(services: Services) -> None:
    alarms = Alarms(notifies=services.notifies)

    def follow_schedules() -> Pause:
        if attend_to_triggers(services.database, alarms, now_ms()):
            services.jobs.wake()
        return Pause(1 - time.time() % 1)  # schedules fall on whole seconds

    def forget_old_keys() -> Pause:
        with services.database.connect() as connection:
            events.forget_keys(connection, now_ms() - limits.DEDUPE_DAYS * DAY_MS)
        return Pause(3600)

    services.jobs.handle(outbox.EVENT, Starter(services, alarms), RETRIES)
    services.jobs.repeat("triggers", follow_schedules)
    services.jobs.repeat("events' keys", forget_old_keys)
