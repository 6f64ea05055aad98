"""Where each walk stands in its landing queue."""

import sqlalchemy as sa
from alembic import op

revision = "0021"
down_revision = "0020"


def upgrade() -> None:
    op.add_column("farm_walks", sa.Column("queue", sa.Text))
    op.add_column("farm_walks", sa.Column("joined_at", sa.BigInteger))
    op.add_column("farm_walks", sa.Column("awaits", sa.Text))
