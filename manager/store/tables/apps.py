"""Applications and their builds, and templates and the requests for them."""

from typing import Any

from sqlalchemy import JSON, Double, Text
from sqlmodel import Field, SQLModel

from manager.store.tables.jobs import Id


class AppRow(SQLModel, table=True):
    __tablename__ = "apps"

    owner: str = Field(primary_key=True)
    name: str = Field(primary_key=True)
    folder: str = Field(sa_type=Text)
    """Holds every build. Its group and mode decide who can read them."""
    group: str | None = None
    """Who it is published to."""


class BuildRow(SQLModel, table=True):
    __tablename__ = "builds"

    id: str = Field(primary_key=True)
    owner: str
    name: str
    created_at: float = Field(sa_type=Double)
    manifest: dict[str, Any] = Field(sa_type=JSON)
    key: str
    """A hash of all that decides the result. Builds with the same key share one."""
    folder: str = Field(sa_type=Text)
    environment_key: str | None = None
    environment: str | None = Field(default=None, sa_type=Text)
    base: str | None = Field(default=None, sa_type=Text)
    """This and `image` are pinned by digest."""
    image: str | None = Field(default=None, sa_type=Text)
    job_id: int | None = Field(default=None, sa_type=Id)
    state: str = "building"
    error: str | None = Field(default=None, sa_type=Text)


class TemplateRow(SQLModel, table=True):
    __tablename__ = "templates"

    name: str = Field(primary_key=True)
    template: dict[str, Any] = Field(sa_type=JSON)


class TemplateRequestRow(SQLModel, table=True):
    __tablename__ = "template_requests"

    id: int = Field(primary_key=True, sa_type=Id, sa_column_kwargs={"autoincrement": False})
    request: dict[str, Any] = Field(sa_type=JSON)
