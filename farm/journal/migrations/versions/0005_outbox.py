"""What the coordinator has still to deliver outside."""

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    pass
