"""What an eviction costs TRL's unchanged sft.py, now and under 34fb63b: make bench BENCH=fine_tuning (5 minutes)

It trains LoRA on distilgpt2, which it downloads, on three local pods with a minimum of two.
"""

import contextlib
import io
import json
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from unittest import mock

from huggingface_hub import snapshot_download

from bench.pauses import REPLACED_AFTER
from bench.peers import MIN_NODES, NODES, Torchgang
from bench.steps import StepRecord
from tests.pods import Pods
from tests.support import ROOT, wait_until

EARLIER, TRL = "34fb63b", ROOT / ".tools/trl"
PACKAGES = "trl==1.21.0 peft==0.22.0 datasets==5.2.0 pyarrow pandas dill multiprocess xxhash pytz httpx httpcore"
STEPS, RATE, SAVE_STEPS, EVICTED_AT = 1000, 1e-3, 20, 30
# The earlier release needs it. With it, both write the script's own checkpoints too.
RECIPE = {"checkpoint": "checkpoint-*", "args": ["--resume_from_checkpoint", "{{checkpoint}}"]}
_LINE = re.compile(r"(\d+) ranks start|'learning_rate': '([\d.e-]+)'")


def prepare(directory: Path) -> list[str]:
    """Returns the command."""
    if not TRL.exists():
        subprocess.run([sys.executable, "-m", "pip", "install", "--no-deps", "-t", TRL, *PACKAGES.split()], check=True)
    model = snapshot_download("distilbert/distilgpt2", allow_patterns=["*.json", "merges.txt", "model.safetensors"])
    for name in ("code", "texts", EARLIER):
        (directory / name).mkdir()
    shutil.copy(TRL / "trl/scripts/sft.py", directory / "code")
    rows = (json.dumps({"text": f"{number} and one make {number + 1}."}) for number in range(10_000))
    (directory / "texts/train.jsonl").write_text("\n".join(rows))
    archive = subprocess.check_output(["git", "archive", EARLIER, "trainer"], cwd=ROOT)
    subprocess.run(["tar", "-x", "-C", directory / EARLIER], input=archive, check=True)
    flags = f"""--model_name_or_path={model} --dataset_name={directory}/texts --output_dir={{{{output_dir}}}} --use_peft
        --max_steps={STEPS} --learning_rate={RATE} --save_steps={SAVE_STEPS} --logging_steps=1 --disable_tqdm=true
        --per_device_train_batch_size=1 --gradient_accumulation_steps=2 --use_cpu --bf16=false --dtype=float32
        --gradient_checkpointing=false --report_to=none"""
    return ["torchrun", str(directory / "code/sft.py"), *flags.split()]


def measure(root: Path, command: list[str], directory: Path) -> tuple[list[float], int]:
    """The pauses, and the steps that were taken again."""
    settings = {"TORCHGANG_MIN_NODES": MIN_NODES, "TORCHGANG_RESUME": json.dumps(RECIPE), "PYTHONPATH": TRL}
    pods = Pods(directory, NODES, command, server=None, HF_HUB_OFFLINE=1, TORCHGANG_PROGRESS_SECONDS="", **settings)
    record, seen, ranks = StepRecord(directory), 0, ""

    def wait(is_over: Callable[[], bool]) -> None:
        def look() -> bool:
            """The script's log has no step, but the rate falls by the same amount in each."""
            nonlocal seen, ranks
            with (directory / "steps").open("a") as steps:
                for size, rate in _LINE.findall(pods[0].log)[seen:]:
                    seen, ranks = seen + 1, size or ranks
                    steps.write(
                        f"{time.time()} {round(STEPS * (1 - float(rate) / RATE)) + 1} 0 {ranks}\n" if rate else ""
                    )
            assert pods[0].process.poll() is None, pods[0].log
            return is_over()

        wait_until(look, "the script to train", seconds=300, pause=0.05)

    with (
        mock.patch("tests.pods.ROOT", root),
        tempfile.TemporaryDirectory(dir="/dev/shm") as memory,
        contextlib.redirect_stdout(io.StringIO()),
        pods,
    ):
        system = Torchgang(pods, Path(memory))
        for pod in range(NODES):
            system.start(pod)
        wait(lambda: record.trains_on(NODES) and len(record.counted()) >= EVICTED_AT)
        began = time.time()
        system.evict(1)
        wait(lambda: time.time() > began + REPLACED_AFTER)
        system.start(1)
        wait(lambda: record.trains_on(NODES, after=began + REPLACED_AFTER))
        return record.pauses(began, time.time()), record.repeated()


def main() -> None:
    late = {}
    print("| | Late by | Steps taken again |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as name:
        command = prepare(scratch := Path(name))
        for label, root in (("now", ROOT), (EARLIER, scratch / EARLIER)):
            pauses, repeated = measure(root, command, scratch / f"pods-{label}")
            late[label], parts = sum(pauses), " + ".join(f"{each:.1f}" for each in pauses)
            print(f"| {label} | {late[label]:.1f} s ({parts}) | {repeated} |", flush=True)
    if late["now"] > late[EARLIER] / 4:
        sys.exit(f"Missed: an eviction costs more than a quarter of what it does under {EARLIER}")


if __name__ == "__main__":
    main()
