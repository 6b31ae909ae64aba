"""How a pod starts its ranks, in the same terms for every launcher."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from torchgang.kube.objects import integer

from .shell import ShellCommand

# `lightning` is a script that Lightning's Trainer starts again for each device. `variables` is one that reads
# MASTER_ADDR and the like itself.
Tool = Literal["torchrun", "tune", "accelerate", "deepspeed", "fabric", "lightning", "mpirun", "variables"]


class Spelling(NamedTuple):
    """What a launcher calls its settings."""

    nodes: str
    processes: str
    rank: str
    host: str


_TORCHRUN = Spelling("--nnodes", "--nproc_per_node", "--node_rank", "--master-addr")
_SPELLINGS = {
    "accelerate": Spelling("--num_machines", "--num_processes", "--machine_rank", "--main_process_ip"),
    "deepspeed": Spelling("--num_nodes", "--num_gpus", "--node_rank", "--master_addr"),
    "fabric": Spelling("--num-nodes", "--devices", "--node-rank", "--main-address"),
    "lightning": Spelling("trainer.num_nodes", "trainer.devices", "NODE_RANK", "MASTER_ADDR"),
    "variables": Spelling("WORLD_SIZE", "WORLD_SIZE", "RANK", "MASTER_ADDR"),
}


@dataclass(frozen=True, kw_only=True)
class Launch:
    """None is a setting that is not given. One that is given may still be unknown."""

    tool: Tool
    nodes: str | None = None
    processes: str | None = None  # in each pod
    world_size: str | None = None
    rank: str | None = None
    host: str | None = None
    port: str | None = None
    backend: str = "static"
    standalone: bool = False
    over_ssh: bool = False  # it starts the other pods' ranks itself
    options: dict[str, str] = field(default_factory=dict)
    flags: tuple[str, ...] = ()  # as the command line has them, and then the word that was taken for the script
    is_open: bool = False  # a setting that is not given here may come from somewhere unread
    command: ShellCommand | None = None

    @property
    def node_range(self) -> tuple[int, int] | None:
        least, _, most = (self.nodes or "").partition(":")
        bounds = integer(least), integer(most or least)
        return None if bounds[0] is None or bounds[1] is None else (bounds[0], bounds[1])

    @property
    def is_elastic(self) -> bool:
        return self.backend != "static" and len(set(self.node_range or ())) > 1

    @property
    def is_torchrun(self) -> bool:
        return self.tool in ("torchrun", "tune")

    @property
    def spelling(self) -> Spelling:
        names = _SPELLINGS.get(self.tool, _TORCHRUN)
        has_endpoint = self.is_torchrun and (self.backend != "static" or self.options.get("rdzv_endpoint"))
        return names._replace(host="--rdzv-endpoint") if has_endpoint else names
