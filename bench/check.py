"""Time and peak memory of `torchgang check`, start-up included: python -m bench.check"""

import json
import re
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
from pathlib import Path

from bench.memory import wait_for_peak_mib

ROOT = Path(__file__).resolve().parents[1]
SAMPLES = ROOT / "tests/checks/clean"
CHECK = [str(Path(sysconfig.get_path("scripts"), "torchgang")), "check", "--output=json"]
TRIALS = 5
FILE_SECONDS, MANY_SECONDS, MANY_MIB = 1, 30, 500
SIZES = (1_000, 10_000)
MOST_GROWTH = 1.5  # of the time for each object, from the smaller size to the larger


def measure(file: Path) -> tuple[float, float, int, int]:
    """Seconds, MiB, objects and findings."""
    with tempfile.TemporaryFile() as output:
        started = time.perf_counter()
        process = subprocess.Popen([*CHECK, file], stdout=output)
        mib = wait_for_peak_mib(process)
        seconds = time.perf_counter() - started
        output.seek(0)
        report = json.load(output)
    if report["unchecked"]:
        sys.exit("The schema check is part of the time: set TORCHGANG_CRDS, or run `python -m torchgang.schemas.crds`.")
    return seconds, mib, report["objects"], len(report["findings"])


def write_many(file: Path, objects: int) -> Path:
    """Copies of every sample under other names. Half of the objects are workloads, and each Job has a fault."""
    text = "---\n".join(path.read_text() for path in sorted(SAMPLES.iterdir())).replace("--nnodes=4", "--nnodes=5")
    names = re.compile(r"(?<![\w/-])(train|peers|settings|team|shared|set|gang|vc|tj|ring|pt|tf)(?![\w/]|\.py| -e)")
    each = len(re.findall("^kind:", text, re.MULTILINE))
    file.write_text("---\n".join(names.sub(rf"\g<1>{copy}", text) for copy in range(-(-objects // each))))
    return file


def main() -> None:
    missed = []
    print("| Check | Objects | Findings | Time | Memory |\n|---|---|---|---|---|")
    for name in ("job", "trainjob"):
        times, mib, objects, findings = zip(*(measure(SAMPLES / f"{name}.yaml") for _ in range(TRIALS)), strict=True)
        median = statistics.median(times)
        print(
            f"| {name}.yaml, median of {TRIALS} | {objects[0]} | {findings[0]} | {median:.2f} s | {max(mib):.0f} MiB |"
        )
        missed += [f"{name}.yaml in {FILE_SECONDS} s"] * (median > FILE_SECONDS)
    with tempfile.TemporaryDirectory() as directory:
        results = [measure(write_many(Path(directory, "many.yaml"), size)) for size in SIZES]
    for seconds, peak, count, found in results:
        print(f"| one large file | {count:,} | {found:,} | {seconds:.1f} s | {peak:.0f} MiB |")
    small, large = results
    missed += [f"{MANY_SECONDS} s and {MANY_MIB} MiB"] * (large[0] > MANY_SECONDS or large[1] > MANY_MIB)
    missed += ["linear growth"] * (large[0] / large[2] > MOST_GROWTH * small[0] / small[2])
    if missed:
        sys.exit(f"Missed: {', '.join(missed)}")


if __name__ == "__main__":
    main()
