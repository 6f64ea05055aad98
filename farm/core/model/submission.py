"""What a client sends to start a run."""

from pydantic import Field, JsonValue

from farm.core import limits
from farm.core.ids import RUN_ID, new_run_id
from farm.core.model.flow import Flow, Name, Priority, Snapshot
from farm.core.model.record import Record
from farm.core.model.run_journal import AttachedDirectory


class Submission(Record):
    # The client picks the id, so that it can safely send the request again when the answer is lost.
    id: str = Field(default_factory=new_run_id, pattern=f"^{RUN_ID}$")
    flow: Flow
    key: Name | None = Field(default=None, max_length=limits.NAME_CHARACTERS)
    attachment: AttachedDirectory | None = None
    snapshot: Snapshot | None = None  # the files to start from, which must be in the store already
    repo: Name | None = Field(default=None, max_length=limits.NAME_CHARACTERS)  # the added one that they are of
    ref: Name | None = Field(default=None, max_length=limits.NAME_CHARACTERS)
    project: Name | None = Field(default=None, max_length=limits.NAME_CHARACTERS)  # without one, a lasting name
    params: dict[str, JsonValue] = Field(default_factory=dict)
    fresh: bool = False  # `setup` runs, though a worker holds its result
    priority: Priority | None = None  # in place of the flow's


class Retry(Record):
    id: str = Field(default_factory=new_run_id, pattern=f"^{RUN_ID}$")  # of the new run
    flow: Flow | None = None  # an edited one
    params: dict[str, JsonValue] = Field(default_factory=dict)  # over those of the old run
    from_step: str | None = None
    key: Name | None = Field(default=None, max_length=limits.NAME_CHARACTERS)
    gates: bool = False  # the failed steps' finished work is judged again, and not redone
    # Likewise, and by step its files as a person has changed them: in the store already, or none under `farm run`.
    changes: dict[Name, Snapshot | None] = Field(default_factory=dict)
    fresh: bool = False  # as in a submission; the old run's does not carry over
