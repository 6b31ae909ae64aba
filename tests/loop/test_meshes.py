"""Four ranks as two replicas of a model in two parts."""

from functools import partial

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

from tests.loop.stops import assert_exact, digest, in_new_processes, learn
from torchgang_loop import Loop, load


def on_a_mesh(kind, folder, tick):
    torch.manual_seed(0)
    mesh = dist.init_device_mesh("cpu", (2, 2), mesh_dim_names=("outer", "inner"))
    model = nn.Sequential(nn.LayerNorm(8), nn.Dropout(), nn.Linear(8, 8), nn.Linear(8, 2))
    if kind == "tensors and FSDP":
        parallelize_module(model, mesh["inner"], {"2": ColwiseParallel(), "3": RowwiseParallel()})
    if kind != "by hand":
        fully_shard(model, mesh=mesh if kind == "hybrid" else mesh["outer"])
    optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9, foreach=False)
    given = mesh["outer"] if kind == "by hand" else None
    loop = Loop({"model": model, "optimizer": optimizer}, folder=folder, data_parallel=given)
    for step in loop.steps(3):
        tick(step)
        learn(model, optimizer, (inputs := torch.randn(4, 8), torch.ones(4, 2)))
    dist.barrier()
    assert digest(*load(folder, dist.get_rank())["model"].values()) == digest(model)
    return digest(model), (digest(inputs), *loop.order(20, 4).indices(0).tolist())


SAMPLES = {"tensors and FSDP": [0, 0, 2, 2], "by hand": [0, 0, 2, 2], "hybrid": [0, 1, 2, 3]}


def cases():
    return {kind: (partial(on_a_mesh, kind), (1,)) for kind in SAMPLES}


def test_seeds_and_samples_follow_the_data_parallel_rank_and_a_resume_is_exact(tmp_path):
    ends = in_new_processes(4, cases, tmp_path)
    for kind, same_as in SAMPLES.items():
        assert_exact(ends, kind, (1,))
        samples = [each[kind][0].result[1] for each in ends]
        assert [samples.index(each) for each in samples] == same_as, kind
