"""A function on several gloo ranks. They are forked from one process that has imported torch, so a launch is cheap."""

import multiprocessing
import os
import pickle
import tempfile
from pathlib import Path

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["torch._dynamo", "pytest", "tests.support"])


def on_ranks(ranks, function, *arguments, threads=1):
    """What each rank returns. The function's module is imported there, once RANK and WORLD_SIZE are set."""
    call = pickle.dumps((function, arguments))
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        processes = [
            _CONTEXT.Process(target=_run, args=(rank, ranks, threads, directory, call)) for rank in range(ranks)
        ]
        try:
            for process in processes:
                process.start()
            for process in processes:
                process.join()
        finally:
            for process in processes:
                process.kill()
        assert [process.exitcode for process in processes] == [0] * ranks
        return [pickle.loads((directory / str(rank)).read_bytes()) for rank in range(ranks)]


def _run(rank, ranks, threads, directory, call):
    import torch
    import torch.distributed as dist

    os.environ.update(RANK=str(rank), WORLD_SIZE=str(ranks), GLOO_SOCKET_IFNAME="lo")
    torch.set_num_threads(threads)
    dist.init_process_group("gloo", init_method=(directory / "store").as_uri(), rank=rank, world_size=ranks)
    function, arguments = pickle.loads(call)
    (directory / str(rank)).write_bytes(pickle.dumps(function(*arguments)))
    dist.barrier()
    dist.destroy_process_group()
