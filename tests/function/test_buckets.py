"""`storage.output.bucket` and `storage.data.bucket`."""

import pytest

from tests.cluster.recorded import Recorded
from tests.function.runs import build, refusal, render, validate, with_function, write_run
from tests.function.test_in_pods import run_locally
from torchgang import api
from torchgang.cluster.actions.submit import plan

ML = {"namespace": "ml"}


def claims(rendered):
    return [each["metadata"]["name"] for each in rendered.of("PersistentVolumeClaim")]


@pytest.mark.parametrize(
    ("platform", "url"),
    [("gke", "gs://results"), ("eks", "s3://results"), ("aks", "az://results"), ("onprem", "s3://abc")],
)
def test_buckets_leave_no_needless_claim_and_pass_every_check(tmp_path, capsys, platform, url):
    usual = render(tmp_path, platform=platform)
    storage = {"output": {"bucket": f"{url}/runs"}, "data": {"bucket": f"{url}/data"}}
    rendered = render(tmp_path, ML, platform=platform, storage=storage)

    assert not {"torchgang-data", "torchgang-output"} & set(claims(rendered))
    assert rendered.volumes["data"] | {"name": "output"} != rendered.volumes["output"]
    assert rendered.experiment == usual.experiment
    assert rendered.env["TORCHGANG_BUCKET_DIRS"] == "/torchgang/data:/torchgang/output"
    assert (rendered.env["HF_HOME"], rendered.env["TORCH_HOME"]) == ("/tmp/.cache/huggingface", "/tmp/.cache/torch")
    assert (validate(rendered, "1.31"), list(api.check(rendered)), capsys.readouterr().err) == ([], [], "")


def test_gcs_is_an_inline_volume_with_no_cache_of_names(tmp_path):
    rendered = render(tmp_path, platform="gke", storage={"output": {"bucket": "gs://results/a/b/"}})

    options = "implicit-dirs,metadata-cache:ttl-secs:0,metadata-cache:negative-ttl-secs:0"
    options += ",write:global-max-blocks:16,only-dir=a/b"
    assert rendered.volumes["output"]["csi"] == {
        "driver": "gcsfuse.csi.storage.gke.io",
        "volumeAttributes": {"bucketName": "results", "mountOptions": options},
    }
    assert rendered.job["spec"]["template"]["metadata"]["annotations"]["gke-gcsfuse/volumes"] == "true"
    assert (claims(rendered), rendered.env["HF_HOME"]) == (["torchgang-data"], "/torchgang/data/.cache/huggingface")


def test_azure_takes_an_identity_in_place_of_its_secret(tmp_path):
    identity = {"storageAccount": "account", "clientID": "id", "secretName": ""}
    rendered = render(
        tmp_path, platform="aks", storage={"output": {"bucket": "az://runs", "volumeAttributes": identity}}
    )

    attributes = rendered.volumes["output"]["csi"]["volumeAttributes"]
    assert "--cancel-list-on-mount-seconds=0" in attributes.pop("mountOptions").split(",")
    assert attributes == {"containerName": "runs", "storageAccount": "account", "clientID": "id"}


@pytest.mark.parametrize(("data", "has_caches"), [("az://sets", True), ("az://runs/", False)])
def test_azure_keeps_its_caches_for_data_unless_that_is_the_output_too(tmp_path, data, has_caches):
    volumes = render(
        tmp_path, platform="aks", storage={"output": {"bucket": "az://runs"}, "data": {"bucket": data}}
    ).volumes
    cached = {name: "--disable-kernel-cache" not in str(volumes[name]) for name in volumes.keys() & {"data", "output"}}
    assert cached == ({"data": True, "output": False} if has_caches else {"data": False})


def test_s3_gets_a_volume_that_is_reserved_for_its_claim_and_applied_only_until_it_is_bound(tmp_path):
    storage = {"output": {"bucket": "s3://results/team", "mountOptions": ["region eu-west-1"]}}
    rendered = render(tmp_path, ML, platform="eks", storage=storage)

    volume, pvc = rendered.role("bucket")
    name = rendered.volumes["output"]["persistentVolumeClaim"]["claimName"]
    assert volume["spec"]["mountOptions"] == ["allow-delete", "allow-overwrite", "prefix team/", "region eu-west-1"]
    assert volume["spec"]["claimRef"] == {"namespace": "ml", "name": name}
    assert (pvc["spec"]["volumeName"], volume["metadata"]["name"], volume["metadata"].get("namespace")) == (
        name,
        name,
        None,
    )
    assert name not in claims(render(tmp_path, {"namespace": "other"}, platform="eks", storage=storage))
    assert volume in plan(Recorded([]), rendered).objects
    assert volume not in plan(Recorded([pvc | {"status": {"phase": "Bound"}}]), rendered).objects


@pytest.mark.parametrize("url", ["gs://both", "s3://both"])
def test_one_bucket_is_mounted_once_also_for_tensorboard_and_on_a_second_pass(tmp_path, url):
    for directory in (tmp_path / "inner", tmp_path):
        write_run(directory, ML, storage={"data": {"bucket": url}, "output": {"bucket": f"{url}/"}})
    once = build(with_function(tmp_path / "inner", "gke", components=["tensorboard"], namePrefix="my-"))
    (tmp_path / "kustomization.yaml").write_text("{resources: [inner], transformers: [run.yaml]}")

    (board,) = once.of("Deployment")
    assert "output" not in once.volumes
    assert board["spec"]["template"]["spec"]["volumes"][0] == once.volumes["data"] | {"name": "output"}
    assert build(tmp_path) == once


def test_a_local_run_takes_directories_for_its_buckets(tmp_path):
    storage = {"data": {"bucket": "gs://data"}, "output": {"bucket": "s3://results"}}
    command = ["sh", "-c", 'echo done > "$TORCHGANG_OUTPUT_DIR/result"']
    run = write_run(tmp_path, ML, nodes=1, command=command, storage=storage)
    run_locally(run, tmp_path, "--data-dir=data", "--output-dir=output")

    assert [path.read_text() for path in tmp_path.glob("output/*/*/result")] == ["done\n"]


def test_one_bucket_with_different_options_is_mounted_twice(tmp_path):
    storage = {"data": {"bucket": "gs://both", "mountOptions": ["ro"]}, "output": {"bucket": "gs://both"}}
    volumes = render(tmp_path, platform="gke", storage=storage).volumes

    options = [volumes[role]["csi"]["volumeAttributes"]["mountOptions"] for role in storage]
    assert options[0] == f"{options[1]},ro"


@pytest.mark.parametrize(
    ("output", "said"),
    [
        ({"bucket": "results"}, "Write gs://BUCKET"),
        ({"bucket": "gs://results/a,uid=0"}, "is not a bucket's URL"),
        ({"bucket": "az://results/a --tmp-path=/"}, "is not a bucket's URL"),
        ({"bucket": "s3://results/../other"}, "is not a bucket's URL"),
        ({"bucket": "https://account.blob.core.windows.net/runs"}, "Use one of az://, gs://, s3://."),
        ({"bucket": "gs://results", "size": "1Ti"}, "spec.storage.output.size: A bucket takes the place of the PVC."),
        ({"mountOptions": ["ro"]}, "spec.storage.output.mountOptions: This is for a bucket."),
    ],
)
def test_a_bucket_that_cannot_be_mounted_is_refused(tmp_path, output, said):
    assert said in refusal(tmp_path, platform="gke", storage={"output": output})
