"""The manual's `--drill … --verify`, on a script with a loader and a call for each epoch."""

import re

from tests.local.test_verify import verify

SCRIPT = """
import time, torch, torchgang_loop
print("a slow start", flush=True), time.sleep(1)
loop = torchgang_loop.Loop({"sums": {"total": (total := torch.zeros(()))}}, exact=False)
for epoch in loop.epochs(4):
    for batch in loop.batches(torch.utils.data.DataLoader(range(5), shuffle=True)):
        total.mul_(0.5).add_(batch[0])
        time.sleep(0.1)
"""


def test_an_exact_script_passes_and_only_its_own_results_stay(tmp_path):
    done = verify(tmp_path, SCRIPT)
    assert "before any step" not in done.stderr
    assert done.returncode == 0, done.stderr
    assert int(re.search(r"evicted at step (\d+): 0 steps lost", done.stdout)[1]) > 5, "it struck in the first epoch"
    assert "verify: all 1 entries of the saved state are the same, bit for bit\n" in done.stdout
    assert [each.name for each in (tmp_path / "output").iterdir() if each.is_dir()] == ["mine"]
