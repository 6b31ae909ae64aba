"""What `torchgang doctor --train` runs. It measures the network and the volume, and then trains through a stopped pod.

Each line that begins with "doctor: " is JSON for that command.
"""

import contextlib
import hashlib
import json
import os
import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from all_reduce import nccl_transports, seconds_for  # type: ignore[import-not-found]

import torchgang_loop
from torchgang_runtime import contract, volume

OUTPUT, RANK = Path(os.environ[contract.OUTPUT_DIR]), int(os.environ["RANK"])
STEPS, STOP_AT = 300, 20
MOST_MEBIBYTES, MOST_SECONDS = 1024, 5
RACES, PATIENCE_SECONDS = 5, 45


def tell(**facts: Any) -> None:
    if RANK == 0:
        print(f"doctor: {json.dumps(facts)}", flush=True)


def gathered(value: Any) -> list[Any]:
    values = [None] * dist.get_world_size()
    dist.all_gather_object(values, value)
    return values


def measure_network(device: torch.device, log: Path) -> dict[str, Any]:
    size, ranks = 1 << (28 if device.type == "cuda" else 24), dist.get_world_size()
    gigabits = size * 8e-9 / seconds_for(torch.zeros(size // 4, device=device)) * 2 * (ranks - 1) / ranks
    found = gathered(nccl_transports(log.read_text()) if device.type == "cuda" else {"gloo over TCP"})
    nodes = sorted(set(gathered(os.environ[contract.NODE_NAME])))
    return {"nodes": nodes, "gigabits": gigabits, "transports": sorted(set().union(*found))}


def measure_volume(directory: Path) -> dict[str, Any]:
    """The first rank writes, and the last reads, so that no cache answers."""
    is_last, file, block = dist.get_world_size() - 1 == RANK, directory / "ballast", os.urandom(1 << 24)
    directory.mkdir(parents=True, exist_ok=True)
    size, began = 0, time.monotonic()
    with file.open("wb") if RANK == 0 else contextlib.nullcontext() as stream:
        while stream and size < MOST_MEBIBYTES << 20 and time.monotonic() < began + MOST_SECONDS:
            size += stream.write(block)
            if not volume.is_on_bucket(file):  # where that would end the upload
                os.fsync(stream)
    size, writing = gathered((size, time.monotonic() - began))[0]

    # As a lease is taken: of all who create one name at once, one must win, and the others must soon see that.
    winners = []
    for race in range(RACES):
        dist.barrier()
        winners.append(sum(gathered(volume.create(directory / f"race-{race}", b"%d" % RANK))))
    volume.names_in(directory)
    gathered(RANK == 0 and volume.create(directory / "sign", b"\n", has_rivals=False))
    began = time.monotonic()
    while "sign" not in volume.names_in(directory) and time.monotonic() < began + PATIENCE_SECONDS:
        time.sleep(0.1)
    delay = max(gathered(time.monotonic() - began))
    facts: dict[str, Any] = {
        "write": size / writing,
        "winners": max(winners),
        "delay": delay,
        "is_shared": delay < PATIENCE_SECONDS,
    }
    if facts["is_shared"]:
        facts["read"] = gathered(is_last and read_speed(file))[-1]
    try:
        shutil.copy(directory / "race-0", directory / f"copy-{RANK}") if RANK == 0 else None
    except OSError as error:
        facts["copy_error"] = error.strerror
    return facts


def read_speed(file: Path) -> float:
    size, began = 0, time.monotonic()
    with file.open("rb") as stream:
        os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        while time.monotonic() < began + MOST_SECONDS and (block := stream.read(1 << 24)):
            size += len(block)
    return size / (time.monotonic() - began)


def train(name: str, device: torch.device, on_step: Callable[[int], None]) -> str:
    """Returns a checksum of the weights."""
    torch.manual_seed(0)
    layers = torch.nn.Linear(256, 256), torch.nn.GELU(), torch.nn.Dropout(0.1), torch.nn.Linear(256, 256)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*layers).to(device))
    optimizer = torch.optim.AdamW(model.parameters())
    for step in torchgang_loop.Loop({"model": model, "optimizer": optimizer}, folder=OUTPUT / name).steps(STEPS):
        batch = torch.randn(32, 256, device=device)
        optimizer.zero_grad()
        (model(batch) - batch.roll(1, 1)).square().mean().backward()
        optimizer.step()
        on_step(step)
    return hashlib.sha256(repr([each.tolist() for each in model.parameters()]).encode()).hexdigest()


def main(log: Path) -> None:
    is_first_start = os.environ[contract.GENERATION] == "1"
    os.environ.update(NCCL_DEBUG="INFO", NCCL_DEBUG_FILE=str(log))
    # A GPU that does not work must fail the run, and not leave it to the CPU.
    on_gpu = torchgang_loop.params()["gpus"] > 0
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"])) if on_gpu else torch.device("cpu")
    if on_gpu:
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if on_gpu else "gloo", device_id=device if on_gpu else None)
    taken: list[int] = []

    def on_step(step: int) -> None:
        taken.append(step)
        if is_first_start and step >= STOP_AT:
            time.sleep(0.5)  # for the command to stop a pod
            tell(waits_at=step, waited_until=time.time())
        elif not is_first_start and len(taken) == 1:
            tell(resumed_at=step, resumed_by=time.time())

    if is_first_start:
        tell(**measure_network(device, log))
        tell(volume=measure_volume(OUTPUT / "volume"), save_seconds=float(os.environ[contract.SAVE_SECONDS]))
    rough = train("rough", device, on_step)
    tell(has_same_bits=set(gathered(rough)) == {train("calm", device, lambda _: None)})
    dist.destroy_process_group()


if __name__ == "__main__":
    (nccl_log := Path(tempfile.mkdtemp(), "nccl.log")).touch()
    try:
        main(nccl_log)
    finally:  # they name the cause of a failure, and PyTorch's error does not
        print(*(line for line in nccl_log.read_text(errors="replace").splitlines() if "NCCL WARN" in line), sep="\n")
