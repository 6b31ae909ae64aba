import json
import runpy
import subprocess

import pytest

from tests.support import BIN, ROOT

EXAMPLE = ROOT / "examples/bandwidth"


def test_the_bandwidth_example_measures_between_two_pods(tmp_path):
    options = ["--set=gpu.count=0", "--set=params.mebibytes=[2]", "--data-dir", tmp_path, "--output-dir", tmp_path]
    done = subprocess.run([BIN / "torchgang", "local", EXAMPLE / "run.yaml", *options], capture_output=True, text=True)
    assert "2 ranks; transport: gloo over TCP" in done.stderr
    (size,) = json.loads(next(tmp_path.rglob("bandwidth.json")).read_text())["sizes"]
    # Between two ranks, each sends and receives the tensor once: 2 MiB are 0.016777216 Gbit.
    assert size["bus_gigabits_per_second"] * size["seconds"] == pytest.approx(0.016777216)


def test_transports_are_read_from_nccls_log():
    log = """
        a:1:1 [0] NCCL INFO Channel 00/0 : 0[0] -> 8[0] [send] via NET/IB/3/GDRDMA
        a:1:1 [0] NCCL INFO Channel 01/0 : 8[0] -> 0[0] [receive] via NET/IB/4/GDRDMA
        a:1:1 [0] NCCL INFO Channel 00/0 : 0[0] -> 1[1] via P2P/CUMEM
        a:1:1 [0] NCCL INFO Connected all rings
    """
    read = runpy.run_path(str(EXAMPLE / "src/all_reduce.py"))["nccl_transports"]
    assert read(log) == {"NET/IB/GDRDMA", "P2P/CUMEM"}
