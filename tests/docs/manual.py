"""The code blocks of the README and the docs, and a directory in which they make sense."""

import os
import re
import shutil
import subprocess

from tests.function.runs import write_files
from tests.support import BIN, ROOT, TOOLS, write_fashion_mnist

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
NEEDS_CLUSTER = re.compile(
    r"\b(kubectl|helm) |^torchgang (submit|status|compare|logs|why|stop|delete|results|cp|ls|rm|push)\b"
)


def blocks(language):
    return [text for page in PAGES for text in re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text())]


def commands():
    """Each shell block's lines, less their comments and the lines that an earlier block has shown."""
    seen, found = {""}, []
    for text in blocks("sh"):
        found.append([line for each in text.splitlines() if (line := re.sub(r"(^| +)# .*", "", each)) not in seen])
        seen.update(found[-1])
    return found


def lay_out_project(directory, run):
    for name in ("base", "components", "finalize", "overlays", "trainer"):
        (directory / name).symlink_to(ROOT / name)
    shutil.copytree(ROOT / "examples", directory / "examples")
    with (directory / "examples/own-loop/run.yaml").open("a") as file:
        file.write("  params: {steps: 300}\n")  # a tenth of the example's
    job = (ROOT / "tests/checks/clean/job.yaml").read_text()
    files = {
        "run.yaml": run,
        "team.yaml": next(text for text in blocks("yaml") if text.startswith("# team.yaml")),
        "kustomization.yaml": "{resources: [overlays/gke], transformers: [run.yaml]}",
        "src/train.py": "import torchgang_loop; print(torchgang_loop.params())",
        "src/main.py": "",
        "src/sft.py": "",
        "photos/cat.png": "",
        "job.yaml": job,
        "manifests/jobset.yaml": (ROOT / "tests/checks/clean/jobset.yaml").read_text(),
        "my-kustomization/kustomization.yaml": "resources: [../overlays/local]",
        "chart/Chart.yaml": "{apiVersion: v2, name: chart, version: 1.0.0}",
        "chart/templates/job.yaml": job,
    }
    write_files(directory, files)
    return directory


# By how they begin: commands that this file cannot run, and what does.
RUN_ELSEWHERE = {
    "pip install": "tests/install",
    "torchrun --nproc-per-node 8": "tests/gpu, with one",
    "torchgang local examples/own-loop/run.yaml --drill": "tests/drills",
}
OFFLINE = [
    kept
    for block in commands()
    if (
        kept := [line for line in block if not NEEDS_CLUSTER.search(line) and not line.startswith(tuple(RUN_ELSEWHERE))]
    )
]


def readme_run():
    return next(text for text in blocks("yaml") if "kind: Run" in text)


def trains(lines):
    return any(line.startswith(("torchgang local", "python trainer/")) for line in lines)


def run_commands(project, lines):
    for directory in ("data", "datasets"):
        write_fashion_mnist(project / directory, train=1000, packed=False)
    env = {"PATH": os.pathsep.join([str(BIN), str(TOOLS), os.defpath]), "HOME": str(project)}
    # CI runs each make target itself, and one of them is this test.
    script = f'make() {{ command make --dry-run --directory "{ROOT}" "$@"; }}\n' + "\n".join(lines)
    done = subprocess.run(["bash", "-eo", "pipefail", "-c", script], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
