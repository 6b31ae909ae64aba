"""The same loop as torchft wants it: each pod is a replica, and a new one copies the state from a peer."""

import os
from typing import Any

import torch.distributed as dist
import torchft
import work

pod = int(os.environ["POD"])
network = work.build()
adam = work.optimizer_of(network)


def load(state: dict[str, Any]) -> None:
    network.load_state_dict(state["model"])
    adam.load_state_dict(state["optimizer"])


store = dist.TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)  # type: ignore[attr-defined]
manager = torchft.Manager(
    torchft.ProcessGroupGloo(),
    load,
    lambda: {"model": network.state_dict(), "optimizer": adam.state_dict()},
    min_replica_size=2,
    replica_id=str(pod),
    rank=0,
    world_size=1,
    store_addr="127.0.0.1",
    store_port=store.port,
    hostname="127.0.0.1",
)
optimizer = torchft.Optimizer(manager, adam)
while True:
    before = manager.current_step()
    optimizer.zero_grad()
    work.backward(network)
    # In torchft 0.2.0 its DDP wrapper can die of an assertion when a peer is lost.
    for exchange in [manager.allreduce(parameter.grad) for parameter in adam.param_groups[0]["params"]]:
        exchange.wait()
    optimizer.step()
    if manager.current_step() == before + 1:
        work.record(before, pod, manager.num_participants())
