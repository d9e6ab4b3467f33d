"""Jobs, their requests, history and attempts."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

Id = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def _partial_index(name: str, columns: list[str], condition: str, unique: bool = False) -> None:
    where = sa.text(condition)
    op.create_index(
        name, "jobs", columns, unique=unique, sqlite_where=where, postgresql_where=where
    )


def upgrade() -> None:
    op.create_table(
        "jobs",
        sa.Column("id", Id, primary_key=True, autoincrement=False),
        sa.Column("name", sa.String, nullable=False),
        sa.Column("user", sa.String, nullable=False),
        sa.Column("queue", sa.String, nullable=False),
        sa.Column("state", sa.String, nullable=False),
        sa.Column("parent_id", Id),
        sa.Column("task_id", Id),
        sa.Column("submitted_at", sa.Double, nullable=False),
        sa.Column("ended_at", sa.Double),
        sa.Column("idempotency_key", sa.String),
        sa.Column("summary", sa.Text, nullable=False),
        sa.Column("scheduling", sa.Text),
    )
    op.create_index("jobs_user", "jobs", ["user", "id"])
    _partial_index("jobs_live", ["id"], "ended_at IS NULL")
    _partial_index("jobs_ended", ["ended_at"], "ended_at IS NOT NULL")
    _partial_index("jobs_task", ["parent_id", "task_id"], "parent_id IS NOT NULL")
    _partial_index("jobs_key", ["user", "idempotency_key"], "idempotency_key IS NOT NULL", True)
    op.create_table(
        "requests",
        sa.Column("job_id", Id, primary_key=True, autoincrement=False),
        sa.Column("account", sa.Text, nullable=False),
        sa.Column("request", sa.Text, nullable=False),
    )
    op.create_table(
        "sweep_lines",
        sa.Column("job_id", Id, primary_key=True),
        sa.Column("task_id", Id, primary_key=True),
        sa.Column("line", sa.Text, nullable=False),
    )
    op.create_table(
        "history",
        sa.Column("id", Id, primary_key=True, autoincrement=False),
        sa.Column("job_id", Id, nullable=False, index=True),
        sa.Column("at", sa.Double, nullable=False),
        sa.Column("state", sa.String, nullable=False),
        sa.Column("queue", sa.String, nullable=False),
        sa.Column("message", sa.Text, nullable=False),
    )
    op.create_table(
        "attempts",
        sa.Column("job", Id, primary_key=True),
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("user", sa.String, nullable=False),
        sa.Column("group", sa.String, nullable=False),
        sa.Column("queue", sa.String, nullable=False),
        sa.Column("nodes", sa.Integer, nullable=False),
        sa.Column("cpus", sa.Integer, nullable=False),
        sa.Column("gpus", sa.Integer, nullable=False),
        sa.Column("started_at", sa.Double, nullable=False),
        sa.Column("ended_at", sa.Double, nullable=False, index=True),
        sa.Column("run_time_s", sa.Double, nullable=False),
    )
    op.create_table(
        "site_values",
        sa.Column("key", sa.String, primary_key=True),
        sa.Column("value", sa.Text, nullable=False),
    )
