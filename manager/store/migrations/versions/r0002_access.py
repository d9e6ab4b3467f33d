"""Tokens, applications and templates."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

Id = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "tokens",
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("digest", sa.String, nullable=False),
        sa.Column("name", sa.String, nullable=False),
        sa.Column("user", sa.String, nullable=False),
        sa.Column("uid", sa.BigInteger, nullable=False),
        sa.Column("portal_for", sa.JSON),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("used_at", sa.Double, nullable=False),
        sa.Column("ends_at", sa.Double, nullable=False),
    )
    op.create_table(
        "apps",
        sa.Column("owner", sa.String, primary_key=True),
        sa.Column("name", sa.String, primary_key=True),
        sa.Column("folder", sa.Text, nullable=False),
        sa.Column("group", sa.String),
    )
    op.create_table(
        "builds",
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("owner", sa.String, nullable=False),
        sa.Column("name", sa.String, nullable=False),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("manifest", sa.JSON, nullable=False),
        sa.Column("key", sa.String, nullable=False),
        sa.Column("folder", sa.Text, nullable=False),
        sa.Column("environment_key", sa.String),
        sa.Column("environment", sa.Text),
        sa.Column("base", sa.Text),
        sa.Column("image", sa.Text),
        sa.Column("job_id", Id),
        sa.Column("state", sa.String, nullable=False),
        sa.Column("error", sa.Text),
    )
    op.create_table(
        "templates",
        sa.Column("name", sa.String, primary_key=True),
        sa.Column("template", sa.JSON, nullable=False),
    )
    op.create_table(
        "template_requests",
        sa.Column("id", Id, primary_key=True, autoincrement=False),
        sa.Column("request", sa.JSON, nullable=False),
    )
