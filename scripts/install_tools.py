"""Install one group of pinned programs from conda-forge, with neither conda nor root: install_tools.py GROUP PREFIX"""

import asyncio
import os
import sys
from pathlib import Path

from rattler import VirtualPackage, install, solve

KUBERNETES = "1.34.3"
GROUPS = {
    "render": ["kustomize==5.8.1", f"kubernetes-client=={KUBERNETES}"],
    # The oldest Python that the launcher promises to run on.
    "python39": ["python==3.9.23"],
    "helm3": ["kubernetes-helm==3.19.0"],
    "helm4": ["kubernetes-helm==4.2.0"],
    "go": ["go-nocgo==1.26.3"],
    "lint": ["actionlint==1.7.12", "shellcheck==0.11.0"],
    # An S3 server, and a mount for it.
    "bucket": ["rclone==1.73.3", "seaweedfs==4.18"],
    "cluster": [
        f"kubernetes-client=={KUBERNETES}",
        f"kubernetes-node=={KUBERNETES}",
        f"kubernetes-server=={KUBERNETES}",
        "cni-plugins==1.3.0",
        "coredns==1.8.4",
        "etcd==3.4.16",
        "jq==1.8.2",
        "runc==1.4.1",
    ],
}


async def install_group(group: str, prefix: Path) -> None:
    records = await solve(["conda-forge"], GROUPS[group], virtual_packages=VirtualPackage.detect())
    await install(records, target_prefix=prefix.resolve(), show_progress=False)


if __name__ == "__main__":
    asyncio.run(install_group(sys.argv[1], Path(sys.argv[2])))
    # rattler's threads can outlive the interpreter's shutdown and abort it, after all is installed.
    os._exit(0)
