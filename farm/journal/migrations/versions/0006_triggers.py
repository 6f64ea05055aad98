"""Flows with triggers, and the events that they have seen."""

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    pass
