"""A commit's pipelines on GitLab as checks: one for each job or outside status, and one for the whole."""

import re
from functools import lru_cache
from urllib.parse import quote

from pydantic import TypeAdapter

from farm.adapters.forges.forge import end_of_job_log, worst_of_each_name
from farm.adapters.forges.gitlab.api import GitLabApi
from farm.adapters.trackers.tracker import TrackerError, sanitized
from farm.core import limits
from farm.core.model.pull_request import Check
from farm.core.model.record import Record

WHOLE = "pipeline"  # it alone fails where the CI's file is invalid, since no job is made then

_KEPT = 1000
_CHILD_LOGS = 3
_FAILED = ("failed", "canceled")
_ENDED = (*_FAILED, "success", "skipped")
# The other sources, such as a scan or a child pipeline, do not give a commit its status.
_OF_CI = re.compile(r"push|web|trigger|schedule|api|external|pipeline|chat|unknown|\w+_request_event")
_OF_A_REQUEST = re.compile(r"(refs/merge-requests/\d+)/(head|merge|train)")
_END_OF_SCRIPT = re.compile(rb"section_end:\d+:step_script")
_MARKUP = re.compile(
    rb"^\d{4}-\d\d-\d\dT[\d:.]+Z [0-9a-f]{2}[OE][ +]|section_(?:start|end):\d+:[^\r\n]{0,200}\r|\x1b\[[\d;]*[mK]",
    re.MULTILINE,
)


class _Pipeline(Record):
    id: int
    project_id: int
    sha: str
    ref: str
    status: str
    source: str = "unknown"
    web_url: str
    yaml_errors: str | None = None


class _Job(Record):
    id: int
    name: str
    status: str
    allow_failure: bool = False
    pipeline_id: int | None = None
    description: str | None = None
    target_url: str | None = None
    downstream_pipeline: _Pipeline | None = None


class _Request(Record):
    iid: int
    sha: str | None = None
    source_project_id: int | None = None


class _Commit(Record):
    parent_ids: tuple[str, ...]


_PIPELINE, _PIPELINES, _JOBS = TypeAdapter(_Pipeline), TypeAdapter(list[_Pipeline]), TypeAdapter(list[_Job])
_REQUESTS, _COMMIT = TypeAdapter(list[_Request]), TypeAdapter(_Commit)


class Pipelines:
    def __init__(self, api: GitLabApi) -> None:
        self._api = api
        self._output = lru_cache(_KEPT)(self._read_output)  # a retry has a new id, so a log is read once
        self._parents = lru_cache(_KEPT)(self._read_parents)

    def checks(self, commit: str) -> list[Check]:
        """A branch's pipeline and a merge request's both count, so that a green one hides no red one."""
        if not commit or not self._api.project().jobs_enabled:
            return []
        found = self._api.listed("/pipelines", _PIPELINES, f"sha={quote(commit, safe='')}")
        latest = {
            (_OF_A_REQUEST.sub(r"\1", it.ref), it.source == "external"): it
            for it in sorted([*found, *self._of_merged_results(commit)], key=lambda it: it.id)
            if _OF_CI.fullmatch(it.source) and _stage_of(it) != "train"
        }
        return worst_of_each_name(check for it in latest.values() for check in self._checks_of(it))

    def _of_merged_results(self, commit: str) -> list[_Pipeline]:
        """These run on a merge of the commit with the base, and are listed under that."""
        if not (project := self._api.project()).merge_pipelines_enabled:
            return []
        found = []
        for request in self._api.listed(f"/repository/commits/{quote(commit, safe='')}/merge_requests", _REQUESTS):
            if (request.sha, request.source_project_id) == (commit, project.id):
                recent = self._api.get(f"/merge_requests/{request.iid}/pipelines").read(_PIPELINES)
                newest = max((it for it in recent if _stage_of(it) == "merge"), key=lambda it: it.id, default=None)
                if newest and commit in self._parents(newest.sha):  # just after a push it is an older commit's
                    found.append(newest)
        return found

    def _read_parents(self, commit: str) -> tuple[str, ...]:
        reply = self._api.get(f"/repository/commits/{quote(commit, safe='')}", expecting=(404,))
        return reply.read(_COMMIT).parent_ids if reply.status == 200 else ()

    def _checks_of(self, pipeline: _Pipeline) -> list[Check]:
        """Unlike a pipeline's jobs, a commit's statuses include trigger jobs and what another CI has reported."""
        path = f"/repository/commits/{quote(pipeline.sha, safe='')}/statuses"
        jobs = self._api.listed(path, _JOBS, f"ref={quote(pipeline.ref, safe='')}&pipeline_id={pipeline.id}")
        latest = {it.name: it for it in sorted(jobs, key=lambda it: it.id) if it.pipeline_id in (None, pipeline.id)}
        checks = [self._of_job(pipeline, it) for it in latest.values()]
        whole = _check(WHOLE, pipeline.status, pipeline.web_url)
        if whole.state == "failed" and not any(it.state == "failed" for it in checks):
            faults = self._api.get(f"/pipelines/{pipeline.id}").read(_PIPELINE).yaml_errors
            whole = whole.model_copy(update={"output": sanitized(faults or f"Its status is {pipeline.status}.")})
        return [*checks, whole]

    def _of_job(self, pipeline: _Pipeline, job: _Job) -> Check:
        url = job.target_url or f"{self._api.server}/{self._api.address.project}/-/jobs/{job.id}"
        is_excused = job.allow_failure and job.status in (*_FAILED, "manual")
        check = _check(job.name, "skipped" if is_excused else job.status, url)
        return check.model_copy(update={"output": self._output(pipeline.id, job)}) if check.state == "failed" else check

    def _read_output(self, pipeline: int, job: _Job) -> str:
        """A repair begins even without the log."""
        try:
            log = self._log_of(job.id) or self._logs_of_child(pipeline, job.id)
        except TrackerError as error:
            if error.retry_after:
                raise
            log = f"(The job's log could not be read: {error})"
        return sanitized(f"{job.description or ''}\n{log}".strip())

    def _log_of(self, job: int) -> str:
        reply = self._api.get(f"/jobs/{job}/trace", expecting=(404,))
        return readable_log(reply.content) if reply.status == 200 else ""

    def _logs_of_child(self, pipeline: int, trigger: int) -> str:
        """Not those of another project, which the people who read this one's tickets may have no right to."""
        bridges = self._api.listed(f"/pipelines/{pipeline}/bridges", _JOBS)
        if not (child := next((it.downstream_pipeline for it in bridges if it.id == trigger), None)):
            return ""
        is_own = child.project_id == self._api.project().id
        jobs = self._api.listed(f"/pipelines/{child.id}/jobs", _JOBS) if is_own else []
        failed = [it for it in jobs if it.status == "failed" and not it.allow_failure][:_CHILD_LOGS]
        share = limits.REPORT_FIELD_CHARACTERS // max(len(failed), 1)
        logs = (f"{it.name}:\n{self._log_of(it.id)[-share:]}" for it in failed)
        return "\n".join([f"It started {child.web_url}", *logs])


def readable_log(log: bytes) -> str:
    """Up to the end of the job's script, and then its last line, which says why it failed."""
    if found := _END_OF_SCRIPT.search(log):
        log = log[: found.start()] + b"\n" + _verdict(log)
    return end_of_job_log(_MARKUP.sub(b"", log[-limits.MIB :])).strip()


def _verdict(log: bytes) -> bytes:
    at = log.rfind(b"ERROR: Job failed")
    return log[at : at + limits.KIB].partition(b"\n")[0] if at >= 0 else b""


def _stage_of(pipeline: _Pipeline) -> str:
    found = _OF_A_REQUEST.fullmatch(pipeline.ref)
    return found[2] if found else ""


def _check(name: str, status: str, url: str) -> Check:
    """One that waits for a person is pending, and so is one whose status is new to farm."""
    name, url = sanitized(name), sanitized(url)
    if status in _FAILED:
        return Check(name=name, state="failed", url=url)
    return Check(name=name, state="passed" if status in _ENDED else "pending", url=url, skipped=status == "skipped")
