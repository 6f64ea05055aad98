"""Finds whether a run starts from a branch of an added repository on which farm has put agents' work."""

from sqlalchemy import Engine

from farm.coordinator.forge_access import source_of
from farm.coordinator.journal import branch_records, repositories
from farm.coordinator.services import Resources
from farm.core.model.run_journal import RunStarted
from farm.git import snapshot
from farm.git.publisher import set_aside_from
from farm.git.repository import Repository


def with_facts_of_its_files(services: Resources, run_id: str, start: RunStarted) -> RunStarted:
    """It may block while git fetches the base, whose files stand for those from before any agent."""
    git = services.store.git
    files = snapshot.read(git, start.snapshot)
    start = start.model_copy(update={"snapshot_version": files.version})
    if not (
        start.repo and start.ref and files.head and is_farms(services.database, start.repo, files.branch, files.head)
    ):
        return start
    with services.database.connect() as connection:
        if not (row := repositories.named(connection, start.repo)):
            return start
    base = Repository(services.store, start.repo, source_of(row), row["base"]).start(
        run_id, row["base"], lambda *_: False
    )
    if base.head and git.reaches(base.head, files.head):
        return start  # it has been merged
    return start.model_copy(update={"touched": True, "untouched": base.id})


def is_farms(database: Engine, repo: str, branch: str | None, head: str) -> bool:
    """A branch counts by its name, since one into which people have merged that work is theirs."""
    with database.connect() as connection:
        if branch is None:
            return branch_records.any_stood_at(connection, head)
        branch = set_aside_from(branch) or branch
        return (
            branch.startswith("farm/")
            or repositories.was_a_tickets_branch(connection, repo, branch)
            or branch_records.was_published(connection, branch_records.key_of_runs_branch(repo, branch))
        )
