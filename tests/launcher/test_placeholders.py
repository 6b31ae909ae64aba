"""Placeholders, as a real launcher fills them."""

import sys

from tests.pods import Pods


def test_placeholders_are_filled_once_in_arguments_and_variables(tmp_path):
    code = "import os, sys; print(sys.argv[1:], os.environ['OUT'])"
    command = [sys.executable, "-c", code, "{{data_dir}}", "{{params.lr}}", "{{params.note}}"]
    params = {"lr": 0.5, "note": "{{data_dir}}"}
    with Pods(tmp_path, 1, command, params=params, OUT="{{output_dir}}/{{node_rank}}") as pods:
        assert pods.start().wait() == [0]
    assert f"{[str(tmp_path), '0.5', '{{data_dir}}']} {pods.output}/0" in pods[0].log


def test_an_unknown_param_ends_the_pod_before_anything_runs(tmp_path):
    with Pods(tmp_path, 1, ["echo", "{{params.rate}}"], params={"lr": 1}) as pods:
        assert pods.start().wait() == [78]
    assert pods[0].message == "{{params.rate}} has no value. The params are: lr."
