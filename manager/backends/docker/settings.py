"""The `[docker]` table."""

from pydantic import Field

from manager.section import Memory, Section


class DockerSettings(Section):
    """Capacity that is left out is detected. A value may claim more than the machine has."""

    host: str | None = None
    """The engine's address. The default is `DOCKER_HOST`, or else the usual socket."""
    image: str | None = None
    """For jobs that name none."""
    shared_paths: tuple[str, ...] = ()
    """Folders that every container sees at the same path."""
    cpus: int | None = Field(default=None, ge=1)
    memory: Memory | None = Field(default=None, ge=1)
    gpus: int | None = Field(default=None, ge=0)
