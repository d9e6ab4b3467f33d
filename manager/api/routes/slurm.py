"""What Slurm's commands need to know about the site."""

from fastapi import APIRouter

from manager.api.context import Service, Who
from manager.slurm.extension import Slurm
from manager.slurm.settings import Partition
from manager.views import View
from queues.tasks.numbers import MAX_TASKS

router = APIRouter(tags=["slurm"])


class SlurmSite(View):
    cluster_name: str
    partitions: dict[str, Partition]
    max_array_size: int
    user: str
    accounts: list[str]
    """The caller's groups, which `--account` chooses among."""


@router.get("/slurm")
async def site(manager: Service, caller: Who) -> SlurmSite:
    return SlurmSite(
        cluster_name=manager.settings.slurm.cluster_name,
        partitions=manager.extension(Slurm).partitions(),
        max_array_size=MAX_TASKS,
        user=caller.account.name,
        accounts=caller.account.group_names,
    )
