"""The plain overlays, applied as the README says."""

import shutil

import pytest
import torch

from tests.lab.lab import FIT_THE_NODES
from tests.support import (
    ROOT,
    TINY,
    TOOLS,
    contents_of,
    kustomize_build,
    put,
    read_scalars,
    read_summary,
    wait_until,
    write_overlay,
)


def taint(key, value):
    return {"key": key, "value": value, "effect": "NoSchedule"}


# The labels and taints of each platform's GPU nodes.
NODES = {
    "gke": ({"cloud.google.com/gke-accelerator": "nvidia-l4"}, [taint("nvidia.com/gpu", "present")]),
    "eks": (
        {"eks.amazonaws.com/capacityType": "ON_DEMAND", "node.kubernetes.io/instance-type": "g6.xlarge"},
        [taint("nvidia.com/gpu", "true")],
    ),
    "aks": ({"karpenter.sh/capacity-type": "on-demand"}, [taint("sku", "gpu")]),
    "onprem": ({"nvidia.com/gpu.product": "NVIDIA-L4"}, [taint("nvidia.com/gpu", "present")]),
}


def apply_as_the_readme_says(lab, space, tmp_path, platform, *patch):
    lab.dress_nodes(*NODES[platform])
    overlay = write_overlay(tmp_path, platform, params=TINY, patch=[*FIT_THE_NODES, *patch], namespace=space.name)
    space.provide(kustomize_build(overlay))

    lab.run(
        "bash",
        "-eo",
        "pipefail",
        "-c",
        '"$0" build --enable-exec "$1" | kubectl apply -f -',
        TOOLS / "kustomize",
        overlay,
    )

    space.wait_for_jobs()
    assert sorted(pod["spec"]["nodeName"] for pod in space.pods().values()) == ["node1", "node2"]


@pytest.mark.parametrize("platform", ["eks", "aks", "onprem"])
def test_each_platform_runs_across_both_nodes(lab, space, tmp_path, platform):
    """They differ only in where the pods go, so one of them trains."""
    note = 'touch "$TORCHGANG_OUTPUT_DIR/pod-$NODE_RANK"'

    apply_as_the_readme_says(lab, space, tmp_path, platform, put("trainer/args", ["sh", "-c", note]))

    assert sorted(path.name for path in space.output.glob("train/*/pod-*")) == ["pod-0", "pod-1"]


def test_an_overlay_trains_across_both_nodes(lab, space, tmp_path):
    apply_as_the_readme_says(lab, space, tmp_path, "gke")

    summary = read_summary(space.output)
    assert (summary["step"], summary["ranks"]) == (60, 2)
    assert summary["accuracy"] > 0.5
    checkpoint = torch.load(max(space.output.glob("train/*/checkpoints/*/state.pt")))
    final = torch.load(next(space.output.glob("train/*/model.pt")))
    assert all(torch.equal(checkpoint["model"][name], weights) for name, weights in final.items())
    assert read_scalars(space.output)["accuracy"][-1] == (60, pytest.approx(summary["accuracy"]))


def test_two_runs_of_the_users_own_train_side_by_side(space, tmp_path):
    for name, size in (("ann", 3), ("bob", 1)):
        overlay = write_overlay(
            tmp_path / name,
            "local",
            params=TINY,
            patch=[put("/spec/parallelism", size), *FIT_THE_NODES],
            namePrefix=f"{name}-",
            namespace=space.name,
            labels=[{"pairs": {"owner": name}, "includeSelectors": True}],
            images=[{"name": "pytorch/pytorch", "newName": "registry.example/torch", "newTag": name}],
        )
        space.apply(kustomize_build(overlay))

    assert len(space.wait_for_jobs()) == 2
    assert [read_summary(space.output / run)["ranks"] for run in ("ann-train", "bob-train")] == [3, 1]
    assert len(space.get("persistentvolumeclaims")) == 2


def test_applying_again_works_whatever_has_changed(space, tmp_path):
    package = tmp_path / "package"
    for directory in ("base", "overlays", "finalize", "trainer"):
        shutil.copytree(ROOT / directory, package / directory)

    def apply(*patch, params=TINY, **fields):
        one_pod = [put("/spec/parallelism", 1), *patch]
        overlay = write_overlay(tmp_path / "mine", "local", params=params, patch=one_pod, root=package, **fields)
        return space.apply(kustomize_build(overlay))

    apply()
    space.wait_for_jobs()
    (first,) = space.output.glob("train/*")
    results = contents_of(first)
    assert [line for line in apply().splitlines() if not line.endswith(" unchanged")] == []

    apply(put("trainer/resources/limits/memory", "4Gi"))
    apply(params=TINY | {"lr": 0.05})
    apply(images=[{"name": "pytorch/pytorch", "newTag": "newer"}])
    with (package / "trainer/train.py").open("a") as script:
        script.write("print('the edited trainer')\n")
    apply()

    assert len(space.wait_for_jobs()) == 5
    assert space.logs().count("torchgang: this experiment has already finished") == 1
    assert space.logs().count("the edited trainer") == 1
    assert len(list(space.output.glob("train/*/summary.json"))) == 4
    assert contents_of(first) == results


def test_a_size_that_disagrees_with_itself_ends_with_a_message(space, tmp_path):
    def without_finalize(size):
        patch = [put("/spec/parallelism", size), put("/spec/completions", size), *FIT_THE_NODES]
        return kustomize_build(write_overlay(tmp_path, "local", params=TINY, patch=patch, finalize=False))

    with pytest.raises(AssertionError, match=r"succeededCount.*must be less than or equal to 1"):
        space.apply(without_finalize(1))

    space.apply(without_finalize(3))
    space.wait_for_jobs("Failed")
    assert any("this is pod 2, and PET_NNODES is 2" in message for message in space.termination_messages())


def test_a_pod_with_gpus_that_it_cannot_use_fails_and_says_so(space, tmp_path):
    params = {name: value for name, value in TINY.items() if name != "device"}
    patch = [put("/spec/parallelism", 1), *FIT_THE_NODES]
    space.apply(kustomize_build(write_overlay(tmp_path, "onprem", params=params, patch=patch)))

    space.wait_for_jobs("Failed")
    (message,) = wait_until(space.termination_messages, "the termination message")
    assert "cannot use GPU 0" in message
    assert "device=cpu" in message
