"""Ceilings, profiles, and how busy each user's jobs of a profiled program keep their cores."""

from sqlalchemy import Double, Text
from sqlmodel import Field, SQLModel

from manager.store.tables.jobs import Id


class CeilingsRow(SQLModel, table=True):
    __tablename__ = "ceilings"

    name: str = Field(primary_key=True)
    is_gpu: bool
    job_id: int | None = Field(sa_type=Id)
    """The job that measured them. None if an administrator gave them."""
    document: str = Field(sa_type=Text)


class ProfileRow(SQLModel, table=True):
    __tablename__ = "profiles"

    program: str = Field(primary_key=True)
    job_id: int = Field(primary_key=True, sa_type=Id)
    """0 if an administrator imported it."""
    score: float = Field(sa_type=Double)
    document: str = Field(sa_type=Text)


class ProgramUseRow(SQLModel, table=True):
    """Core-seconds, or GPU-seconds, in which each older job counts for less."""

    __tablename__ = "program_use"

    program: str = Field(primary_key=True)
    user: str = Field(primary_key=True)
    busy_s: float = Field(sa_type=Double)
    held_s: float = Field(sa_type=Double)
