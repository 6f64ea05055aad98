"""Repositories' trackers, and the tickets of the built-in one."""

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    pass
