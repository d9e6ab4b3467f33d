"""Alembic migrations. `manager.store.schema` applies them when the store opens."""
