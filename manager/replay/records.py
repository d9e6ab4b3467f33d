"""What goes into a replay, and what comes out."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Plan:
    """What makes a job of a trace more than a plain one. Other jobs are named by their ids."""

    # Task numbers, such as `0-99%10`. Each task has the job's size and run time.
    array: str = ""
    min_tasks: int = 0
    max_tasks: int = 0
    # Such as ("success", 7).
    after: tuple[tuple[str, int | str], ...] = ()
    inside: int | str | None = None
    # Makes the job a meta-queue, which is given back after so many seconds without a task.
    idle: float | None = None
    # Seconds from its submission until it may begin.
    delay: float = 0
    band: str = "normal"


@dataclass(slots=True)
class TraceJob:
    """One job of a trace. Millions are held at once."""

    id: int | str
    submit: float
    run: float
    # What the scheduler is told. None: the trace does not say; once prepared, no limit.
    estimate: float | None
    # In all, in the trace's own unit: the size on a machine that is a count of processors.
    procs: int
    user: str = ""
    queue: str = ""
    source: str = ""
    # The shape on nodes that are shared. `procs`, `memory_mib` and `gpus` are totals over `nodes`.
    nodes: int = 0
    memory_mib: int = 0
    gpus: int = 0
    score: float | None = None
    # Seconds that its score earns.
    head_start: float = 0
    backfill_only: bool = False
    # As read, where the trace gives cores besides a size in another unit.
    cores: int = 0
    group: str = ""
    plan: Plan | None = None


@dataclass(slots=True)
class Outcome:
    """What became of a job. `start` is its first start; `lost` is run time thrown away."""

    job: TraceJob
    start: float
    end: float
    restarts: int = 0
    lost: float = 0
    suspensions: int = 0
    moves: int = 0
    timed_out: bool = False
