"""A cgroup for each job, below the runner's own, so that what limits the runner still holds."""

import contextlib
import os
from collections.abc import Collection, Iterator
from pathlib import Path

SERVICE_LEAF = "ridgeline-service"


class Cgroup:
    """One job's folder in the memory hierarchy and, if there is one, in that of cpusets."""

    def __init__(self, version: int, memory: str, cpuset: str | None) -> None:
        self.version, self.memory, self.cpuset = version, memory, cpuset
        self.folders = list(dict.fromkeys(filter(None, (memory, cpuset))))

    def create(self, memory_mib: int, cores: Collection[int]) -> None:
        for folder in self.folders:
            os.mkdir(folder)
        limit = memory_mib * 2**20
        if self.version == 1:
            _write(f"{self.memory}/memory.limit_in_bytes", limit)
            optional = {"memory.memsw.limit_in_bytes": limit}
            if self.cpuset:
                _inherit(self.cpuset, "cpuset.mems")
                _inherit(self.cpuset, "cpuset.cpus")
        else:
            _write(f"{self.memory}/memory.max", limit)
            optional = {"memory.swap.max": 0, "memory.oom.group": 1}
        for name, value in optional.items():
            with contextlib.suppress(OSError):
                _write(f"{self.memory}/{name}", value)
        self.pin(cores)

    def pin(self, cores: Collection[int]) -> None:
        if self.cpuset and cores:
            _write(f"{self.cpuset}/cpuset.cpus", ",".join(map(str, cores)))

    def enter(self) -> None:
        """Move the calling thread in (version 1), or its whole process (version 2)."""
        for folder in self.folders:
            _write(f"{folder}/{'tasks' if self.version == 1 else 'cgroup.procs'}", 0)

    @contextlib.contextmanager
    def visited(self) -> Iterator[None]:
        """In version 1 a thread can step in, so that its child is born inside."""
        try:
            self.enter()
            yield
        finally:
            for folder in self.folders:
                _write(f"{os.path.dirname(os.path.dirname(folder))}/tasks", 0)

    def pids(self) -> set[int]:
        return set(map(int, _read(f"{self.memory}/cgroup.procs").split())) - {os.getpid()}

    def ran_out_of_memory(self) -> bool:
        name = "memory.oom_control" if self.version == 1 else "memory.events"
        counts = dict(line.split() for line in _read(f"{self.memory}/{name}").splitlines())
        return counts.get("oom_kill", "0") != "0"

    def remove(self) -> None:
        for folder in self.folders:
            with contextlib.suppress(OSError):  # what is still busy goes with `Cgroups.sweep`
                os.rmdir(folder)


class Cgroups:
    """The parent of the jobs' cgroups."""

    def __init__(self, root: Cgroup) -> None:
        self.root = root

    @classmethod
    def claim(cls, name: str, service: Collection[int]) -> "Cgroups | None":
        """None where cgroups are not allowed. `service` are the processes that we may move."""
        own = _own_folders()
        try:
            if "memory" in own:
                return cls(_claim_v1(name, own))
            return cls(_claim_v2(name, own[""], service)) if "" in own else None
        except OSError:
            return None

    def child(self, name: str) -> Cgroup:
        root = self.root
        return Cgroup(
            root.version, f"{root.memory}/{name}", root.cpuset and f"{root.cpuset}/{name}"
        )

    def sweep(self) -> None:
        """Remove all that are empty."""
        for folder in self.root.folders:
            for inner, _, _ in os.walk(folder, topdown=False):
                with contextlib.suppress(OSError):
                    os.rmdir(inner)


def _claim_v1(name: str, own: dict[str, str]) -> Cgroup:
    _write(f"{own['memory']}/tasks", 0)  # `Cgroup.visited` needs the way back
    os.makedirs(memory := f"{own['memory']}/{name}", exist_ok=True)
    try:
        _write(f"{own['cpuset']}/tasks", 0)
        os.makedirs(cpuset := f"{own['cpuset']}/{name}", exist_ok=True)
        _inherit(cpuset, "cpuset.mems")
        _inherit(cpuset, "cpuset.cpus")
    except (KeyError, OSError):
        return Cgroup(1, memory, None)
    return Cgroup(1, memory, cpuset)


def _claim_v2(name: str, own: str, service: Collection[int]) -> Cgroup:
    """A cgroup that hands controllers down may hold no process, so ours move to a leaf."""
    own = own.removesuffix(f"/{SERVICE_LEAF}")
    controllers = {"memory", "cpuset"}.intersection(_read(f"{own}/cgroup.controllers").split())
    if "memory" not in controllers:
        raise PermissionError("the memory controller is not delegated")
    is_top = not os.path.exists(f"{own}/cgroup.type")
    residents = set() if is_top else set(map(int, _read(f"{own}/cgroup.procs").split()))
    if not residents.issubset(service):
        raise PermissionError("the cgroup is shared with other programs")
    for pid in residents:
        os.makedirs(f"{own}/{SERVICE_LEAF}", exist_ok=True)
        _write(f"{own}/{SERVICE_LEAF}/cgroup.procs", pid)
    os.makedirs(root := f"{own}/{name}", exist_ok=True)
    for folder in (own, root):
        _write(f"{folder}/cgroup.subtree_control", " ".join(f"+{one}" for one in controllers))
    return Cgroup(2, root, root if "cpuset" in controllers else None)


def _own_folders() -> dict[str, str]:
    """Where this process is, by controller. The name of version 2's hierarchy is empty."""
    paths = {}
    for line in _read("/proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        paths.update(dict.fromkeys(controllers.split(","), Path(path)))
    folders = {}
    for line in _read("/proc/self/mountinfo").splitlines():
        mount, _, source = line.partition(" - ")
        top, place = mount.split()[3:5]
        kind, options = source.split()[0], source.split()[-1]
        for name in {"cgroup": options.split(","), "cgroup2": [""]}.get(kind, []):
            if name in paths and paths[name].is_relative_to(top):
                folders[name] = str(place / paths[name].relative_to(top))
    return folders


def _inherit(folder: str, name: str) -> None:
    """A new version 1 cpuset is empty, and refuses processes."""
    _write(f"{folder}/{name}", _read(f"{os.path.dirname(folder)}/{name}"))


def _read(path: str) -> str:
    try:
        with open(path, "rb", buffering=0) as file:
            return os.fsdecode(file.read())
    except OSError:
        return ""


def _write(path: str, value: object) -> None:
    fd = os.open(path, os.O_WRONLY)
    try:
        os.write(fd, str(value).encode())
    finally:
        os.close(fd)
