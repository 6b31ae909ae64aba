"""The code blocks of the README and the docs, and a directory in which they make sense."""

import re
import shutil

from tests.function.runs import write_files
from tests.support import ROOT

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
