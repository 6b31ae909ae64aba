"""A function on several gloo ranks, each a new process."""

import contextlib
import logging
import multiprocessing
import multiprocessing.connection
import os
import pickle
import sys
import tempfile
import warnings
from pathlib import Path

from tests.forks import Fork


def on_ranks(ranks, function, *arguments, threads=1, server="torch"):
    """What each rank returns. The function's module is imported there, once RANK and WORLD_SIZE are set."""
    call = pickle.dumps((function, arguments))
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        with contextlib.closing(Fork(server, _fork_ranks, ranks, threads, directory, call)) as parent:
            assert parent.wait() == 0
        return [pickle.loads((directory / str(rank)).read_bytes()) for rank in range(ranks)]


def as_under_torchrun():
    """For a rank of `on_ranks` that starts a Trainer."""
    os.environ.update(LOCAL_RANK=os.environ["RANK"], LOCAL_WORLD_SIZE=os.environ["WORLD_SIZE"], GROUP_RANK="0")
    os.environ.update(TORCHELASTIC_RUN_ID="test", OMP_NUM_THREADS="1")
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT="1")  # the group exists already
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)


def _fork_ranks(ranks, *arguments):
    sys.path.append(str(Path(__file__).parents[1] / "trainer/classifier"))
    processes = [multiprocessing.Process(target=_run, args=(rank, ranks, *arguments)) for rank in range(ranks)]
    for process in processes:
        process.start()
    # The others might wait for ever for one that has failed.
    while not any(each.exitcode for each in processes) and (living := multiprocessing.active_children()):
        multiprocessing.connection.wait([each.sentinel for each in living], 0.2)
    os._exit(any(each.exitcode for each in processes))


def _run(rank, ranks, threads, directory, call):
    import numpy
    import torch
    import torch.distributed as dist

    torch.seed(), numpy.random.seed()
    os.environ.update(RANK=str(rank), WORLD_SIZE=str(ranks), GLOO_SOCKET_IFNAME="lo")
    torch.set_num_threads(threads)
    dist.init_process_group("gloo", init_method=(directory / "store").as_uri(), rank=rank, world_size=ranks)
    function, arguments = pickle.loads(call)
    (directory / str(rank)).write_bytes(pickle.dumps(function(*arguments)))
    dist.barrier()
    dist.destroy_process_group()
