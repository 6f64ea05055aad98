"""How far each run's trace has been sent."""

import sqlalchemy as sa
from alembic import op

revision = "0020"
down_revision = "0019"


def upgrade() -> None:
    op.create_table(
        "farm_traces",
        sa.Column(
            "run_id", sa.Text(collation="C"), sa.ForeignKey("farm_runs.id", ondelete="CASCADE"), primary_key=True
        ),
        sa.Column("position", sa.BigInteger, sa.Identity(), nullable=False),
        sa.Column("sent", sa.Integer, nullable=False, server_default="0"),
    )
    op.create_index("farm_traces_position", "farm_traces", ["position"], unique=True)
