"""Ceilings, profiles, and the use that jobs made of their cores."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

Id = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "ceilings",
        sa.Column("name", sa.String, primary_key=True),
        sa.Column("is_gpu", sa.Boolean, nullable=False),
        sa.Column("job_id", Id),
        sa.Column("document", sa.Text, nullable=False),
    )
    op.create_table(
        "profiles",
        sa.Column("program", sa.String, primary_key=True),
        sa.Column("job_id", Id, primary_key=True),
        sa.Column("score", sa.Double, nullable=False),
        sa.Column("document", sa.Text, nullable=False),
    )
    op.create_table(
        "program_use",
        sa.Column("program", sa.String, primary_key=True),
        sa.Column("user", sa.String, primary_key=True),
        sa.Column("busy_s", sa.Double, nullable=False),
        sa.Column("held_s", sa.Double, nullable=False),
    )
