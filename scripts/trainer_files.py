"""Write the two files that describe trainer/: its kustomization, and what the launcher knows as shipped."""

import json
import sys
from pathlib import Path

import yaml

ROOT = Path(__file__).resolve().parents[1]
TRAINER = ROOT / "trainer"
SHIPPED = TRAINER / "launcher/shipped.json"
# Each is a ConfigMap, with this name and role.
PACKAGES = {
    "launcher": ("launcher", "launcher"),
    "torchgang_gang": ("pod-gang", "launcher"),
    "torchgang_workers": ("pod-workers", "launcher"),
    "torchgang_loop": ("loop", "loop"),
    "torchgang_checkpoint": ("pod-checkpoint", "loop"),
    "torchgang_trainers": ("pod-trainers", "loop"),
    "torchgang_runtime": ("pod-runtime", "pod-runtime"),
}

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
    from launcher.experiment import digest_code

    code = [TRAINER / "train.py", *sorted(TRAINER.glob("classifier/*.py"))]
    sources = {("code", "code"): code}
    for package, (name, role) in PACKAGES.items():
        sources[name, role] = sorted(TRAINER.glob(f"{package}/*.py")) + [SHIPPED] * (package == "launcher")
    kustomization = HEADER
    for (name, role), files in sources.items():
        kustomization += f"  - name: {name}\n    options:\n      labels: {{torchgang.dev/role: {role}}}\n    files:\n"
        kustomization += "".join(f"      - {file.relative_to(TRAINER).as_posix()}\n" for file in files)
    job = yaml.safe_load((ROOT / "base/job.yaml").read_text())
    shipped = {
        "image": job["spec"]["template"]["spec"]["containers"][0]["image"],
        "code": digest_code({file.name: file.read_bytes() for file in code}),
    }
    return {TRAINER / "kustomization.yaml": kustomization, SHIPPED: json.dumps(shipped, indent=2) + "\n"}


if __name__ == "__main__":
    sys.path.insert(0, str(TRAINER))
    for path, content in trainer_files().items():
        path.write_text(content)
