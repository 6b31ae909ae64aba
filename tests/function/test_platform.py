"""An overlay's platform.yaml, also as a user has patched it."""

import json

import pytest

from tests.support import write_overlay
from torchgang import package
from torchgang.errors import InputError
from torchgang.render import render_path
from torchgang.run.platform import read_platform


@pytest.mark.parametrize("name", package.platforms())
def test_each_platform_is_read_whole(name):
    manifest = package.platform_file(name)

    platform = read_platform(manifest)

    assert platform.name == name
    assert platform.model_dump(by_alias=True, exclude_unset=True) == manifest["spec"]


@pytest.mark.parametrize(
    ("path", "value", "said"),
    [
        ("/spec/gpuTypes/nvidia/lable", "a", "spec.gpuTypes.nvidia.lable: There is no such field."),
        ("/spec/spot/graceSeconds", "soon", "spec.spot.graceSeconds: Input should be a valid integer"),
        ("/spec/spot/nodeSelectorTerms/0", {}, "spec.spot.nodeSelectorTerms[0].matchExpressions: Field required."),
    ],
)
def test_a_faulty_patch_is_refused_by_its_field(tmp_path, path, value, said):
    patch = {"target": {"kind": "Platform"}, "patch": json.dumps([{"op": "add", "path": path, "value": value}])}

    with pytest.raises(InputError) as refusal:
        render_path(write_overlay(tmp_path, "gke", patches=[patch]), ["nodes=2"])

    assert said in str(refusal.value)
