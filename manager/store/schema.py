"""Brings a database to this version's format, or refuses it untouched."""

import logging
import time
from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection

from manager.errors import RidgeError
from manager.store.backup import copy_to_file

log = logging.getLogger(__name__)


def _config(connection: Connection | None = None) -> Config:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "manager.store:migrations")
    return config


def revision_of(connection: Connection) -> str | None:
    """The database's format, or None if it is empty. A newer format than ours is refused."""
    found = MigrationContext.configure(connection).get_current_revision()
    connection.rollback()
    known = {script.revision for script in ScriptDirectory.from_config(_config()).walk_revisions()}
    if found is not None and found not in known:
        raise RidgeError(
            f"the database has format {found}, from a newer Ridgeline. Install that version "
            "again, or restore a backup that this one made."
        )
    return found


def upgrade(connection: Connection, revision: str = "head") -> None:
    """All steps or none. The caller commits."""
    if connection.dialect.name == "sqlite":
        connection.exec_driver_sql("BEGIN IMMEDIATE")  # its driver begins none for a CREATE
    command.upgrade(_config(connection), revision)


def migrate(connection: Connection, backups: Path) -> None:
    found = revision_of(connection)
    if found == ScriptDirectory.from_config(_config()).get_current_head():
        return
    if found is not None:
        backups.mkdir(mode=0o700, exist_ok=True)
        target = backups / f"format-{found}-{time.strftime('%Y%m%dT%H%M%S')}.db"
        copy_to_file(connection.engine, target)
        log.info("saved the database as %s before changing its format", target)
    upgrade(connection)
    connection.commit()
