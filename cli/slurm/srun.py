"""srun [OPTIONS] COMMAND: run parallel tasks, as a step of the present job or as a new job."""

from __future__ import annotations

import contextlib
import os
import shlex
import signal
from typing import Any

from cli.client import Client, job_path
from cli.slurm import values
from cli.slurm.arguments import Option
from cli.slurm.environment import exported, sendable
from cli.slurm.launcher import Launcher, Running
from cli.slurm.local_task import LocalTask
from cli.slurm.main import use_site_packages, warn
from cli.slurm.request import Asked, current_folder, job_fields
from cli.slurm.step import Step, Task
from cli.slurm.streams import Streams
from cli.slurm.vocabulary import SRUN, SRUN_JOB_VARIABLES, SRUN_STEP_VARIABLES, from_environment
from manager.errors import RidgeError

# The job that srun makes for itself runs srun again, with these of its options.
_STEP_OPTIONS = """
    distribution error export input kill-on-bad-exit label multi-prog open-mode output pty
    unbuffered wait
"""
_JOB_OPTIONS = """
    account begin comment constraint dependency hold licenses mail-type mail-user mem mem-per-cpu
    mem-per-gpu nice partition reservation signal tmp
"""
# These describe the node that srun is on. On another, the backend's own values are right.
_OF_THIS_NODE = ("RIDGE_", "CUDA_VISIBLE_DEVICES", "NVIDIA_VISIBLE_DEVICES", "HOSTNAME")
# Only the task's node knows what the job's GPUs are called there.
_PICK_GPUS = (
    'CUDA_VISIBLE_DEVICES=$([ -z "$0" ] || echo "$CUDA_VISIBLE_DEVICES" | cut -d, -f"$0"); '
    'export CUDA_VISIBLE_DEVICES; exec "$@"'
)


def run(argv: list[str]) -> int:
    typed, command = SRUN.parse(argv)
    if not command:
        raise RidgeError("there is no command to run. Try: srun -n 2 hostname")
    inherited = from_environment(SRUN, "SLURM_", SRUN_STEP_VARIABLES)
    inherited += from_environment(SRUN, "SRUN_", "cpus-per-task")
    job_id = os.environ.get("SLURM_JOB_ID") or os.environ.get("SLURM_JOBID")
    if not (job_id or any(option.name == "jobid" for option in typed)):
        inherited += from_environment(SRUN, "SLURM_", SRUN_JOB_VARIABLES)
    asked = Asked(inherited + typed)
    _warn_of_launch_options(asked)
    if job_id := asked.get("jobid", job_id):
        return _as_step(asked, job_id, command)
    return _as_job(asked, command)


def _warn_of_launch_options(asked: Asked) -> None:
    if asked.get("mpi", "none") != "none":
        asked.without_effect("mpi", "srun offers no PMI, so start MPI programs with mpirun")
    if asked.get("cpu-bind", "none").lower() not in ("no", "none", "q", "quiet"):
        asked.without_effect("cpu-bind", "tasks are not bound to cores")


def _as_job(asked: Asked, command: list[str]) -> int:
    use_site_packages()
    from cli.attach import attach
    from cli.slurm.allocation import allocate
    from cli.slurm.trial import try_out

    step_options = [str(asked.options[name]) for name in _STEP_OPTIONS.split() if name in asked]
    request: dict[str, Any] = {
        "name": os.path.basename(command[0]) or "srun",
        "command": ["srun", *step_options, "--", *command],
    }
    if "test-only" in asked:
        return try_out(Client(), request | job_fields(asked))
    client, terminal = Client(), "pty" in asked
    job_id = allocate(client, asked, attach="terminal" if terminal else "pipes", **request)
    return attach(client, job_id, terminal)


def _as_step(asked: Asked, job_id: str, command: list[str]) -> int:
    step = Step(asked, _job_variables(job_id))
    for name in _JOB_OPTIONS.split():
        if name in asked:
            asked.without_effect(name, "a step has what its job was given")
    warn(asked.warnings)
    if "test-only" in asked:
        return 0
    with contextlib.suppress(OSError), open("/proc/self/comm", "w") as name_file:
        name_file.write("srun")  # by this name, a signal for the job's steps finds us
    starter = _Starter(asked, step, command)
    step.place()
    if "pty" in asked:
        return starter.on_terminal(step.tasks[0])
    return Launcher(asked, step, Streams(asked, step, starter.directory)).run(starter.start)


def _job_variables(job_id: str) -> dict[str, str]:
    ours = {name: value for name, value in os.environ.items() if name.startswith("SLURM_")}
    complete = "SLURM_JOB_NODELIST" in ours and "SLURM_JOB_CPUS_PER_NODE" in ours
    if ours.get("SLURM_JOB_ID") == job_id and job_id.isdecimal() and complete:
        return ours
    from cli.slurm.allocation import variables_of

    return variables_of(Client().get(job_path(job_id)))


class _Starter:
    def __init__(self, asked: Asked, step: Step, command: list[str]) -> None:
        self.directory = os.path.join(current_folder(), asked.get("chdir", "")).rstrip("/") or "/"
        self._step = step
        self._command = command
        self._programs = _read_programs(command[0]) if "multi-prog" in asked else None
        export = asked.get("export", os.environ.get("SLURM_EXPORT_ENV", "ALL"))
        self._environment = exported(export, always=("SLURM_", *_OF_THIS_NODE)) | dict(step.job)
        inside = os.environ.get("RIDGE_JOB_ID") == step.job_id
        self._own_rank = os.environ.get("RIDGE_RANK") if inside else None
        if self._own_rank is None or step.job.get("SLURM_JOB_NUM_NODES") != "1":
            use_site_packages()

    def start(self, task: Task) -> Running:
        if str(task.rank) == self._own_rank:
            return LocalTask(self._command_of(task), self.directory, self._variables(task))
        from cli.link import Link

        return Link.execute(Client(), self._step.job_id, self._command_of(task), **self._far(task))

    def on_terminal(self, task: Task) -> int:
        command = self._command_of(task)
        if str(task.rank) != self._own_rank:
            from cli.attach import execute

            return execute(Client(), self._step.job_id, command, terminal=True, **self._far(task))
        try:
            os.chdir(self.directory)
            for number in (
                signal.SIGPIPE,
                signal.SIGXFSZ,
            ):  # Python ignores these, and exec keeps that
                signal.signal(number, signal.SIG_DFL)
            os.execvpe(command[0], command, self._variables(task))
        except OSError as error:
            raise RidgeError(f"cannot run {command[0]}: {error.strerror}") from None

    def _command_of(self, task: Task) -> list[str]:
        command = self._command
        if self._programs is not None:
            command = _program_of(self._programs, task.number) + command[1:]
        if task.gpus is None:
            return command
        return ["sh", "-c", _PICK_GPUS, ",".join(str(gpu + 1) for gpu in task.gpus), *command]

    def _variables(self, task: Task) -> dict[str, str]:
        return self._environment | self._step.variables(task)

    def _far(self, task: Task) -> dict[str, Any]:
        variables = self._variables(task).items()
        kept = {name: value for name, value in variables if not name.startswith(_OF_THIS_NODE)}
        return {"rank": task.rank, "directory": self.directory, "environment": sendable(kept, [])}


def _read_programs(path: str) -> list[tuple[list[range] | None, list[str]]]:
    """The lines of a `--multi-prog` file: task numbers, or None for `*`, and a command."""
    option = Option("multi-prog", path)
    try:
        with open(path, encoding="utf-8-sig") as file:
            lines = [words for line in file if (words := shlex.split(line, comments=True))]
        return [
            (None if tasks == "*" else [values.span(part) for part in tasks.split(",")], command)
            for tasks, *command in lines
        ]
    except (OSError, ValueError, RidgeError) as error:
        raise option.refusal(f"{error}. Write lines such as: 0-3 ./worker %t") from None


def _program_of(programs: list[tuple[list[range] | None, list[str]]], task: int) -> list[str]:
    for spans, command in programs:
        numbers = [task] if spans is None else [number for span in spans for number in span]
        if task in numbers and command:
            offset = str(numbers.index(task))
            return [word.replace("%t", str(task)).replace("%o", offset) for word in command]
    raise RidgeError("the --multi-prog file has no line for it")
