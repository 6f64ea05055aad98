"""From a flow file and a user's arguments to a submission. Nothing is journaled until all of it is good."""

import shlex
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, get_args

from farm.client.preflight import prepare
from farm.core import limits
from farm.core.directories import current_directory
from farm.core.errors import FarmError
from farm.core.model.flow import Priority
from farm.core.model.run_journal import AttachedDirectory
from farm.core.model.submission import Retry, Submission
from farm.core.text import quoted
from farm.flows.params import RawParams, from_texts
from farm.flows.problems import Problem

if TYPE_CHECKING:
    from farm.client.api import Api
    from farm.core.model.trigger import NewFlow

Print = Callable[[str], None]


def read_submission(
    path: Path,
    params: RawParams,
    *,
    key: str | None = None,
    attachment: AttachedDirectory | None = None,
    sends_tree: bool = False,
    sandboxed: bool = True,
    fresh: bool = False,
    priority: str | None = None,
) -> tuple[Submission, list[Problem]]:
    """Also returns the warnings. With an attachment the steps will run here, so this host is probed."""
    _check_key(key)
    checked = _checked_priority(priority)
    prepared = prepare(path, probe=attachment is not None, params=params, sends_tree=sends_tree, sandboxed=sandboxed)
    if attachment and (step := prepared.flow.publishing_step):
        raise FarmError(
            f"step {quoted(step.id)} opens a {step.publishes}, which the farm pushes from its own copy of the files, "
            f"and `farm run` makes none; use `farm submit {shlex.quote(str(path))} --wait`"
        )
    submission = Submission(
        flow=prepared.flow, key=key, attachment=attachment, params=prepared.params, fresh=fresh, priority=checked
    )
    return submission, prepared.warnings


def _check_key(key: str | None) -> None:
    if key is not None and not (key.isprintable() and 0 < len(key) <= limits.NAME_CHARACTERS):
        raise FarmError(f"a key is 1 to {limits.NAME_CHARACTERS} printable characters")


def _checked_priority(given: str | None) -> Priority | None:
    known: tuple[Priority | None, ...] = (None, *get_args(Priority))
    if given not in known:
        raise FarmError(f"{given!r} is not a priority; choose low, normal or high")
    return known[known.index(given)]


def with_files(
    submission: Submission, api: "Api", repo: str | None, ref: str | None, *, warn: Print, tell: Print
) -> Submission:
    """Gets the files that the run starts from into the store: a repository's, or else this working tree's."""
    if submission.fresh and not submission.flow.setup:
        warn("The flow has no `setup`, so there is no environment to build afresh.")
    if repo is None and ref is not None:
        raise FarmError("--ref goes with --repo; without it, the working tree is sent as it is")
    opens = step.publishes if (step := submission.flow.publishing_step) else None
    if repo is None and not opens and all(it.checkout == "none" for _, it in submission.flow.all_steps()):
        return submission
    from farm.client.files import start  # only now, so that a flow without files does not wait for it

    project = None
    if repo is None:
        here = current_directory()
        repo = start.repository_of(api, here, opens) if opens else None
        snapshot = start.from_working_tree(submission.id, api, here, warn, tell, opens=opens)
        if not repo:
            project = start.project_of(here)
    else:
        snapshot = start.from_repository(submission.id, api, repo, ref, tell)
    return submission.model_copy(update={"snapshot": snapshot, "repo": repo, "ref": ref, "project": project})


def read_retry(
    path: Path | None,
    params: Sequence[str],
    from_step: str | None,
    *,
    probe: bool,
    sandboxed: bool,
    fresh: bool = False,
    key: str | None = None,
    gates: bool = False,
) -> tuple[Retry, list[Problem]]:
    """`path` is that of an edited flow."""
    _check_key(key)
    from_step = from_step and from_step.encode(errors="replace").decode()
    retry = partial(Retry, from_step=from_step, fresh=fresh, key=key, gates=gates)
    if path is None:
        if params:
            raise FarmError("to change a parameter, name the flow file too: farm retry RUN FLOW -p NAME=VALUE")
        return retry(), []
    prepared = prepare(path, probe=probe, sandboxed=sandboxed)
    values = from_texts(prepared.flow, params)
    return retry(flow=prepared.flow, params=values), prepared.warnings


def read_new_flow(path: Path, params: RawParams, repo: str | None, ref: str | None) -> "tuple[NewFlow, list[Problem]]":
    """A flow for its triggers to start."""
    from farm.core.model.trigger import NewFlow
    from farm.git.source import checked_name, checked_ref

    if ref is not None and repo is None:
        raise FarmError("--ref goes with --repo")
    prepared = prepare(path, probe=False, params=params)
    repo, ref = None if repo is None else checked_name(repo), None if ref is None else checked_ref(ref)
    warnings = [it for it in prepared.warnings if it.code != "param_unset"]  # -p has set it
    return NewFlow(flow=prepared.flow, params=prepared.params, repo=repo, ref=ref), warnings
