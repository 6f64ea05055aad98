"""The notices of retention, and walks whose history has been removed."""

import sqlalchemy as sa
from alembic import op

revision = "0019"
down_revision = "0018"


def upgrade() -> None:
    op.create_table(
        "farm_retention",
        sa.Column("due_at", sa.DateTime(timezone=True), primary_key=True),
        sa.Column("ended_before", sa.DateTime(timezone=True), nullable=False),
        sa.Column("failed_before", sa.DateTime(timezone=True), nullable=False),
    )
    # With no row, the first notice is a long one. A new farm has nothing that was promised to stay.
    op.execute(
        "INSERT INTO farm_retention SELECT 'epoch', 'epoch', 'epoch' "
        "WHERE NOT EXISTS (SELECT FROM farm_runs) AND NOT EXISTS (SELECT FROM farm_walk_journal)"
    )
    op.add_column("farm_walks", sa.Column("forgotten", sa.Boolean, nullable=False, server_default="false"))
    op.execute(
        """
        CREATE OR REPLACE FUNCTION farm_walk_journal_refuse_change() RETURNS trigger LANGUAGE plpgsql AS $$
        BEGIN
            IF TG_OP = 'DELETE' AND current_setting('farm.forgetting', true) = OLD.walk_id THEN
                RETURN OLD;
            END IF;
            RAISE EXCEPTION 'the journal is append-only';
        END $$
        """
    )
