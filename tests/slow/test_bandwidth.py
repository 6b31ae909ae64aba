import json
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
