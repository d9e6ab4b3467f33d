"""Variables that keep a program's threads to its job's cores."""

from collections.abc import Mapping

# MKL, OpenBLAS and numexpr fall back on OMP_NUM_THREADS. Their own variables are left alone,
# because they would beat an `export OMP_NUM_THREADS=1` in the job's script.
_THREAD_COUNTS = ("OMP_NUM_THREADS", "JULIA_CPU_THREADS", "LOKY_MAX_CPU_COUNT", "PYTHON_CPU_COUNT")


def thread_counts(environment: Mapping[str, str], cpus: int) -> dict[str, str]:
    """The defaults to add. The user's own values stay, but not those that we gave the job from
    which this one was submitted."""
    not_chosen = (None, environment.get("RIDGE_THREADS"))
    names = [name for name in _THREAD_COUNTS if environment.get(name) in not_chosen]
    return dict.fromkeys([*names, "RIDGE_THREADS"], str(cpus))
