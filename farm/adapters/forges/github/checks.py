"""The checks of a commit on GitHub: its check runs, its statuses, and the runs of its workflows."""

import time
from collections import defaultdict
from collections.abc import Hashable, Iterator
from contextlib import closing, suppress
from functools import lru_cache
from urllib.parse import quote

from pydantic import TypeAdapter

from farm.adapters.forges.forge import end_of_job_log, worst_of_each_name
from farm.adapters.forges.github.api import GitHubApi
from farm.adapters.http.json_api import JsonApi
from farm.adapters.trackers.tracker import TrackerError, sanitized
from farm.core.model.pull_request import Check
from farm.core.model.record import Record

_JOBS_KEPT = 1000
_ANNOTATIONS_TOLD = 30
_ACCESS_SECONDS = 600  # for which it is believed
_ACTIONS = "github-actions"
_PASSED, _FAILED = ("success", "neutral", "skipped"), ("failure", "error", "timed_out", "startup_failure", "cancelled")
_CUT_SHORT = ("cancelled", "stale")


class _App(Record):
    slug: str = ""


class _Suite(Record):
    id: int


class _Output(Record):
    title: str | None = None
    summary: str | None = None
    text: str | None = None
    annotations_count: int = 0


class _Job(Record):
    """A check run, whether of Actions or of another app."""

    id: int
    name: str
    conclusion: str | None = None
    html_url: str | None = None
    output: _Output = _Output()
    app: _App | None = None
    check_suite: _Suite | None = None

    @property
    def suite(self) -> int:
        return self.check_suite.id if self.check_suite else 0

    @property
    def is_of_actions(self) -> bool:
        return self.app is not None and self.app.slug == _ACTIONS


class _Run(Record):
    """Of a workflow. Running it again by hand keeps its id, but each new event makes another."""

    id: int
    workflow_id: int
    event: str
    path: str
    check_suite_id: int = 0
    conclusion: str | None = None
    html_url: str

    @property
    def series(self) -> Hashable:
        """The runs of which a later replaces an earlier. Code scanning starts several side by side."""
        return self.id if self.event == "dynamic" else (self.workflow_id, self.event)


class _Status(Record):
    context: str
    state: str
    description: str | None = None
    target_url: str | None = None


class _Page(Record):
    check_runs: tuple[_Job, ...] = ()
    jobs: tuple[_Job, ...] = ()
    workflow_runs: tuple[_Run, ...] = ()
    statuses: tuple[_Status, ...] = ()


class _Annotation(Record):
    path: str
    start_line: int
    message: str | None = None


_PAGE, _ANNOTATIONS = TypeAdapter(_Page), TypeAdapter(list[_Annotation])


class Checks:
    def __init__(self, api: GitHubApi) -> None:
        self._api = api
        self._of_job = lru_cache(_JOBS_KEPT)(self._read_job)  # so that a log is read once
        self._blind_until = 0.0

    def try_access(self, branch: str) -> None:
        path = f"/commits/{quote(branch, safe='')}"
        self._api.get(f"{path}/status?per_page=1", needs="read commit statuses")
        self._api.get("/actions/runs?per_page=1", expecting=(404,), needs="read Actions")
        if self._api.login.is_app:
            self._api.get(f"{path}/check-runs?per_page=1", needs="read checks")

    def sees_all(self, ref: str) -> bool:
        """On a private repository no fine-grained token may read check runs, so it sees only those of Actions."""
        return self._check_runs(ref, only_one=True) is not None

    def of(self, commit: str) -> list[Check]:
        """Two workflows may each have a job of one name, and then the worse counts."""
        runs = self._runs(commit)
        if (jobs := self._check_runs(commit)) is None:
            jobs = [job for run in runs for job in self._jobs_of(run)]
        latest = _latest_of_each_series(runs)
        checks = [*map(self._of_job, _standing(jobs, runs, latest)), *_of_workflows(list(latest.values()), jobs)]
        for page in self._api.pages(f"/commits/{quote(commit, safe='')}/status"):
            checks += [_check(it.context, it.state, it.target_url, it.description) for it in page.read(_PAGE).statuses]
        return worst_of_each_name(checks)

    def _runs(self, commit: str) -> list[_Run]:
        """An Enterprise Server may have no Actions."""
        query = f"head_sha={quote(commit, safe='')}&exclude_pull_requests=true"
        pages = self._api.pages("/actions/runs", query, expecting=(404,), needs="read Actions")
        return [it for page in pages if page.status == 200 for it in page.read(_PAGE).workflow_runs]

    def _check_runs(self, ref: str, *, only_one: bool = False) -> list[_Job] | None:
        """None if the token may not read them."""
        if time.monotonic() < self._blind_until:
            return None
        path = f"/commits/{quote(ref, safe='')}/check-runs"
        if only_one:  # a branch that is missing has none
            pages = [self._api.get(f"{path}?per_page=1", expecting=(403, 404, 422))]
        else:
            pages = list(self._api.pages(path, "filter=latest", expecting=(403,)))
        if pages[-1].status == 403:
            self._blind_until = time.monotonic() + _ACCESS_SECONDS
            return None
        return [it for page in pages if page.status == 200 for it in page.read(_PAGE).check_runs]

    def _jobs_of(self, run: _Run) -> Iterator[_Job]:
        origin = {"app": _App(slug=_ACTIONS), "check_suite": _Suite(id=run.check_suite_id)}
        for page in self._api.pages(f"/actions/runs/{run.id}/jobs"):
            yield from (it.model_copy(update=origin) for it in page.read(_PAGE).jobs)

    def _read_job(self, job: _Job) -> Check:
        said = [job.output.title, job.output.summary, job.output.text]
        if job.conclusion in _FAILED and job.output.annotations_count:
            notes = self._api.get(f"/check-runs/{job.id}/annotations?per_page={_ANNOTATIONS_TOLD}").read(_ANNOTATIONS)
            said += [f"{it.path}:{it.start_line}: {it.message}" for it in notes]
        if job.conclusion in _FAILED and job.is_of_actions:
            said.append(self._log_of(job.id))
        return _check(job.name, job.conclusion, job.html_url, "\n".join(filter(None, said)))

    def _log_of(self, job: int) -> str:
        """It lies at an address that needs no token, and gets none. A repair begins even without it."""
        with suppress(TrackerError):
            place = self._api.get(f"/actions/jobs/{job}/logs", expecting=(302,)).headers.get("Location", "")
            if place.startswith(("https://", f"{self._api.server}/")):
                with closing(JsonApi(place, "", None, "")) as store:
                    return end_of_job_log(store.ask("GET", "").content)
        return "(Farm could not read the job's log.)"


def _latest_of_each_series(runs: list[_Run]) -> dict[Hashable, _Run]:
    """One that was skipped, as for a label that it does not care about, replaces none."""
    return {it.series: it for it in sorted(runs, key=lambda it: (it.conclusion != "skipped", it.id))}


def _standing(jobs: list[_Job], runs: list[_Run], latest: dict[Hashable, _Run]) -> list[_Job]:
    """GitHub goes on listing a job beside the later one that has replaced it."""
    by_suite = {it.check_suite_id: it for it in runs}
    skipped = {(it.suite, it.name) for it in jobs if it.conclusion == "skipped"}
    rivals: dict[Hashable, list[tuple[tuple[bool, int], _Job]]] = defaultdict(list)
    for job in jobs:
        if run := by_suite.get(job.suite):
            last = latest[run.series]
            if run is last or (last.check_suite_id, job.name) in skipped:  # a skip says nothing new
                rivals[run.series, job.name].append(((job.conclusion != "skipped", run.id), job))
        else:
            rivals[job.suite if job.is_of_actions else job.app, job.name].append(((True, job.id), job))
    standing = [job for same in rivals.values() for rank, job in same if rank == max(it for it, _ in same)]
    newest = {it.name: it.id for it in sorted(jobs, key=lambda it: it.id)}
    return [it for it in standing if it.conclusion not in _CUT_SHORT or it.id == newest[it.name]]


def _of_workflows(runs: list[_Run], jobs: list[_Job]) -> Iterator[Check]:
    """Each under its file's path, unless a job tells more. An invalid file has no job, nor has a run that is queued."""
    told = {it.suite for it in jobs if it.conclusion not in _PASSED}
    newest = {it.workflow_id: it.id for it in sorted(runs, key=lambda it: it.id)}
    for run in runs:
        is_replaced = run.conclusion in _CUT_SHORT and run.id != newest[run.workflow_id]
        if not is_replaced and (run.conclusion in _PASSED or run.check_suite_id not in told):
            path = run.path.partition("@")[0]
            cause = f"The workflow ended as {run.conclusion}, but none of its jobs did. {path} may be invalid."
            yield _check(path, run.conclusion, run.html_url, cause)


def _check(name: str, result: str | None, url: str | None, output: str | None) -> Check:
    """A job that Actions stops at its time limit is `cancelled`. One that waits for a person is pending."""
    name, url = sanitized(name), url and sanitized(url)
    if result in _FAILED:
        return Check(name=name, state="failed", url=url, output=sanitized(output or ""))
    return Check(name=name, state="passed" if result in _PASSED else "pending", url=url, skipped=result == "skipped")
