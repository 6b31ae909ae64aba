"""Write the two files that describe trainer/: its kustomization, and what the launcher knows as shipped."""

import json
import sys
from pathlib import Path

import yaml

ROOT = Path(__file__).resolve().parents[1]
TRAINER = ROOT / "trainer"
SHIPPED = TRAINER / "launcher/shipped.json"

HEADER = """\
# Written by `make generate`, since Kustomize cannot list a directory.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

generatorOptions:
  annotations:
    # Python's own "${" and "$$" are not Flux's variables.
    kustomize.toolkit.fluxcd.io/substitute: disabled

configMapGenerator:
"""


def trainer_files() -> dict[Path, str]:
    from launcher.setup_experiment import digest_code

    launcher = [*sorted(TRAINER.glob("launcher/*.py")), SHIPPED]
    # One ConfigMap that held it all would be too large for a client-side apply.
    for_workers = [file for file in launcher if file.name.startswith(("runner", "setup", "warm"))]
    sources = {
        "code": sorted(TRAINER.glob("*.py")),
        "launcher": [file for file in launcher if file not in for_workers],
        "launcher-workers": for_workers,
        "loop": sorted(TRAINER.glob("torchgang_loop/*.py")),
        "pod-runtime": sorted(TRAINER.glob("torchgang_runtime/*.py")),
    }
    kustomization = HEADER
    for name, files in sources.items():
        role = name.removesuffix("-workers")
        kustomization += f"  - name: {name}\n    options:\n      labels: {{torchgang.dev/role: {role}}}\n    files:\n"
        kustomization += "".join(f"      - {file.relative_to(TRAINER).as_posix()}\n" for file in files)
    job = yaml.safe_load((ROOT / "base/job.yaml").read_text())
    shipped = {
        "image": job["spec"]["template"]["spec"]["containers"][0]["image"],
        "code": digest_code({file.name: file.read_bytes() for file in sources["code"]}),
    }
    return {TRAINER / "kustomization.yaml": kustomization, SHIPPED: json.dumps(shipped, indent=2) + "\n"}


if __name__ == "__main__":
    sys.path.insert(0, str(TRAINER))
    for path, content in trainer_files().items():
        path.write_text(content)
