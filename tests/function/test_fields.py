"""What each field of a Run does to the manifests."""

import pytest

from tests.function.runs import Rendered, refusal, render, validate, write_run
from tests.support import PLATFORMS, ROOT, put, write_overlay
from torchgang import package
from torchgang.programs import kustomize
from torchgang.render import render_path


@pytest.mark.parametrize("platform", PLATFORMS)
def test_a_run_that_sets_nothing_gives_the_overlay(tmp_path, platform):
    plain = Rendered(kustomize.build(ROOT / "overlays" / platform))

    assert render(tmp_path, {"name": "train"}, platform=platform).without_hashes() == plain.without_hashes()


@pytest.mark.parametrize("platform", PLATFORMS)
def test_spot_and_size_equal_the_plain_component(tmp_path, platform):
    overlay = write_overlay(tmp_path, platform, components=["spot"], patch=[put("/spec/parallelism", 5)])
    rendered = render(tmp_path, {"name": "train"}, platform=platform, spot=True, nodes=5)

    assert rendered.without_hashes() == Rendered(kustomize.build(overlay)).without_hashes()


def test_fields_reach_the_pod(tmp_path):
    token = {"secretKeyRef": {"name": "wandb", "key": "token"}}
    rendered = render(
        tmp_path,
        {"namespace": "research", "labels": {"team": "vision"}, "annotations": {"note": "first try"}},
        platform="eks",
        image="example.com/mine:1",
        imagePullPolicy="always",
        imagePullSecrets=["a", {"name": "b"}],
        env=[{"name": "TOKEN", "valueFrom": token}, {"name": "HOME", "value": "/scratch"}],
        envFrom=[{"secretRef": {"name": "keys"}}],
        serviceAccountName="trainer",
        priorityClassName="high",
        activeDeadlineSeconds=3600,
        terminationGracePeriodSeconds=300,
        tolerations=[{"key": "team", "operator": "Exists"}],
        volumes=[{"name": "scratch", "emptyDir": {}}],
        volumeMounts=[{"name": "scratch", "mountPath": "/scratch"}],
        launcher={"meetSeconds": 9, "silenceSeconds": 8, "stallSeconds": 7, "stallAction": "restart", "maxRestarts": 0},
        checkpoints={"intervalSeconds": 60, "keep": 5},
    )

    pod, container, metadata = rendered.pod, rendered.container, rendered.job["metadata"]
    assert {manifest["metadata"]["namespace"] for manifest in rendered} == {"research"}
    assert (metadata["labels"]["team"], metadata["annotations"]) == ("vision", {"note": "first try"})
    assert (container["image"], container["imagePullPolicy"]) == ("example.com/mine:1", "Always")
    assert pod["imagePullSecrets"] == [{"name": "a"}, {"name": "b"}]
    assert container["envFrom"] == [{"secretRef": {"name": "keys"}}]
    assert (pod["serviceAccountName"], pod["priorityClassName"]) == ("trainer", "high")
    assert (rendered.job["spec"]["activeDeadlineSeconds"], pod["terminationGracePeriodSeconds"]) == (3600, 300)
    assert [toleration["key"] for toleration in pod["tolerations"]] == ["nvidia.com/gpu", "team"]
    assert {"name": "scratch", "mountPath": "/scratch"} in container["volumeMounts"]
    assert rendered.volumes["scratch"] == {"name": "scratch", "emptyDir": {}}
    expected = {
        "TOKEN": token,
        "HOME": "/scratch",
        "HF_HOME": "/torchgang/data/.cache/huggingface",
        "TORCHGANG_IMAGE": "example.com/mine:1",
        "TORCHGANG_GRACE_SECONDS": "300",
        "TORCHGANG_MEET_SECONDS": "9",
        "TORCHGANG_SILENCE_SECONDS": "8",
        "TORCHGANG_STALL_SECONDS": "7",
        "TORCHGANG_STALL_ACTION": "restart",
        "TORCHGANG_MAX_RESTARTS": "0",
        "TORCHGANG_CHECKPOINT_SECONDS": "60",
        "TORCHGANG_KEEP_CHECKPOINTS": "5",
    }
    assert {name: rendered.env[name] for name in expected} == expected
    assert len(rendered.env) == len(container["env"])
    assert validate(rendered, "1.31") == []


def test_gpus_size_the_processes_and_the_default_resources(tmp_path):
    rendered = render(tmp_path, platform="gke", gpu={"count": 8, "type": "A100-40GB"})

    assert rendered.container["resources"] == {
        "requests": {"cpu": "16", "memory": "512Gi", "ephemeral-storage": "10Gi"},
        "limits": {"memory": "512Gi", "nvidia.com/gpu": 8},
    }
    assert (rendered.env["PET_NPROC_PER_NODE"], rendered.volumes["shm"]["emptyDir"]["sizeLimit"]) == ("8", "16Gi")
    assert rendered.selection == [{"cloud.google.com/gke-accelerator": ["nvidia-tesla-a100"]}]


@pytest.mark.parametrize(
    ("spec", "memory"),
    [
        ({"gpu": {"count": 8}}, "64Gi"),
        ({"gpu": {"type": "h100"}}, "176Gi"),
        ({"gpu": {"count": 2, "type": "l4"}}, "16Gi"),
        ({"gpu": {"count": 8, "type": "h100"}, "resources": {"limits": {"memory": "100Gi"}}}, "100Gi"),
    ],
)
def test_the_default_memory_follows_the_gpu_type(tmp_path, spec, memory):
    resources = render(tmp_path, platform="gke", **spec).container["resources"]
    assert resources["requests"]["memory"] == resources["limits"]["memory"] == memory


def test_snapshots_can_be_turned_off(tmp_path):
    assert render(tmp_path).env["TORCHGANG_SNAPSHOT_DIR"]
    assert not render(tmp_path, checkpoints={"inMemory": False}).env["TORCHGANG_SNAPSHOT_DIR"]


@pytest.mark.parametrize("platform", ["gke", "eks", "aks", "onprem"])
def test_no_node_counts_as_two_gpu_types(platform):
    for vendor in package.read(f"overlays/{platform}/platform.yaml")["spec"]["gpuTypes"].values():
        values = [value for values in vendor["values"].values() for value in values]
        assert len(values) == len(set(values)) > 0
        assert vendor["memory"].keys() <= vendor["values"].keys()


@pytest.mark.parametrize("platform", ["gke", "eks", "aks", "onprem"])
def test_blackwell_gets_cuda_13_and_stays_in_its_experiment(tmp_path, platform):
    usual = render(tmp_path, platform=platform)
    for name in package.platform_file(platform)["spec"]["gpuTypes"]["nvidia"]["values"]:
        rendered = render(tmp_path, platform=platform, gpu={"type": name})
        image, is_arm = rendered.container["image"], name.startswith("gb")
        assert (image != usual.container["image"]) == name.startswith(("b", "gb", "rtx-pro"))
        assert (rendered.selection[0].get("kubernetes.io/arch") == ["arm64"]) == is_arm == image.startswith("nvcr.io/")
        assert (rendered.experiment, rendered.env["TORCHGANG_IMAGE"]) == (usual.experiment, image)
    assert render(tmp_path, platform=platform, gpu={"type": "gb200"}, image="mine").container["image"] == "mine"


def test_every_spot_alternative_also_wants_the_gpu_type(tmp_path):
    rendered = render(tmp_path, platform="eks", spot=True, gpu={"type": "a100-80gb"}, nodeSelector={"zone": ["a", "b"]})

    wanted = {
        "kubernetes.io/arch": ["amd64"],
        "node.kubernetes.io/instance-type": ["p4de.24xlarge"],
        "zone": ["a", "b"],
    }
    assert rendered.selection == [
        {"eks.amazonaws.com/capacityType": ["SPOT"], **wanted},
        {"karpenter.sh/capacity-type": ["spot"], **wanted},
    ]


def test_no_gpus_means_no_gpu_node_and_the_cpu_for_our_trainer(tmp_path):
    rendered = render(tmp_path, platform="gke", gpu={"count": 0}, processesPerNode=3)

    assert rendered.selection == [{"kubernetes.io/os": ["linux"]}]
    assert "nvidia.com/gpu" not in str(rendered.job)
    assert (rendered.params["device"], rendered.env["PET_NPROC_PER_NODE"]) == ("cpu", "3")


def test_gpus_without_a_platform_are_used_and_warned_of(tmp_path, capsys):
    rendered = render(tmp_path, gpu={"count": 1})

    assert "device" not in rendered.params
    assert rendered.container["resources"]["limits"]["nvidia.com/gpu"] == 1
    assert "No platform is given" in capsys.readouterr().err


def test_an_amd_type_brings_its_own_resource_and_toleration(tmp_path):
    rendered = render(tmp_path, platform="onprem", gpu={"count": 4, "type": "mi300x"}, image="rocm/pytorch")

    assert rendered.container["resources"]["limits"]["amd.com/gpu"] == 4
    assert [toleration["key"] for toleration in rendered.pod["tolerations"]] == ["amd.com/gpu"]
    assert "nvidia" not in str(rendered.job)


@pytest.mark.parametrize(
    ("given", "requests", "limits"),
    [
        ({"requests": {"memory": "1Ti"}}, {"memory": "1Ti"}, {"memory": "1Ti"}),
        ({"requests": {"memory": "900M"}}, {"memory": "900M"}, {"memory": "8Gi"}),
        ({"limits": {"memory": "4Gi", "cpu": 0.5}}, {"memory": "4Gi", "cpu": "0.5"}, {"memory": "4Gi", "cpu": "0.5"}),
        ({"requests": {"rdma/ib": 2}}, {"memory": "8Gi"}, {"memory": "8Gi", "rdma/ib": "2"}),
    ],
)
def test_the_overlay_gives_way_so_that_no_request_passes_its_limit(tmp_path, given, requests, limits):
    resources = render(tmp_path, platform="onprem", resources=given).container["resources"]

    assert resources == {"requests": {"cpu": "2"} | requests, "limits": {"nvidia.com/gpu": 1} | limits}


@pytest.mark.parametrize(("limit", "cpus"), [("6", "6"), ("2500m", "2"), ("300m", "1")])
def test_threads_are_sized_by_the_whole_cpus_of_a_limit(tmp_path, limit, cpus):
    assert render(tmp_path, resources={"limits": {"cpu": limit}}).env["TORCHGANG_CPUS"] == cpus


def test_an_existing_pvc_is_used_and_not_created(tmp_path):
    rendered = render(
        tmp_path, storage={"data": {"claimName": "sets"}, "output": {"storageClassName": "x", "size": "5Gi"}}
    )

    (pvc,) = rendered.of("PersistentVolumeClaim")
    assert rendered.volumes["data"]["persistentVolumeClaim"] == {"claimName": "sets"}
    assert (pvc["metadata"]["name"], pvc["spec"]["storageClassName"]) == ("torchgang-output", "x")
    assert pvc["spec"]["resources"] == {"requests": {"storage": "5Gi"}}


@pytest.mark.parametrize(
    ("storage", "name"),
    [
        ({"data": {"claimName": "all"}, "output": {"claimName": "all", "size": "1Ti"}}, "all"),
        ({"output": {"claimName": "torchgang-data"}}, "torchgang-data"),
        ({"data": {"claimName": "torchgang-output"}}, "torchgang-output"),
    ],
)
def test_one_pvc_for_both_is_one_volume(tmp_path, storage, name):
    rendered = render(tmp_path, storage=storage)

    mounts = {mount["mountPath"]: mount["name"] for mount in rendered.container["volumeMounts"]}
    assert mounts["/torchgang/data"] == mounts["/torchgang/output"] == "data"
    assert "output" not in rendered.volumes
    assert [pvc["metadata"]["name"] for pvc in rendered.of("PersistentVolumeClaim")] == [name]


def test_a_gpu_count_of_0_from_the_command_line_is_enough_to_train_on_the_cpu(tmp_path):
    path = write_run(tmp_path, platform="gke", gpu={"count": 8, "type": "h100"})

    rendered = Rendered(render_path(path, ["gpu.count=0"]))

    assert rendered == render(tmp_path, platform="gke", gpu={"count": 0})
    assert (rendered.env["PET_NPROC_PER_NODE"], rendered.params["device"]) == ("1", "cpu")


def test_a_volcanojob_ends_only_on_the_statuses_that_fail_a_job(tmp_path):
    rules = [
        {"action": "FailJob", "onPodConditions": [{"type": "ConfigIssue"}]},
        {"action": "FailJob", "onExitCodes": {"operator": "NotIn", "values": [1, 137]}},
    ]
    patch = [put("/spec/podFailurePolicy/rules/-", rule) for rule in rules]
    objects = render_path(write_overlay(tmp_path, "local", patch=patch), ["api=volcanojob"])

    assert [each["exitCode"] for each in Rendered(objects).job["spec"]["policies"] if "exitCode" in each] == [70, 78]


def test_the_network_policy_can_be_switched_off(tmp_path):
    assert [len(render(tmp_path, networkPolicy=on).of("NetworkPolicy")) for on in (True, False)] == [1, 0]


def test_the_pod_patch_does_what_the_same_patch_does_in_kustomize(tmp_path):
    trainer = {
        "name": "trainer",
        "env": [{"name": "USER", "value": "me"}, {"name": "TORCH_HOME", "$patch": "delete"}],
        "securityContext": {"readOnlyRootFilesystem": None, "capabilities": {"add": ["IPC_LOCK"]}},
        "resources": {"$patch": "replace", "limits": {"cpu": "3"}},
    }
    patch = {
        "metadata": {"labels": {"a": "b"}},
        "spec": {"containers": [trainer], "tolerations": [{"operator": "Exists"}], "terminationGracePeriodSeconds": 9},
    }
    whole = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "train"}, "spec": {"template": patch}}
    plain = Rendered(
        kustomize.build(write_overlay(tmp_path, "gke", patches=[{"patch": str(whole).replace("None", "null")}]))
    )
    rendered = render(tmp_path, {"name": "train"}, platform="gke", podPatch=patch)

    plain, rendered = plain.without_hashes(), rendered.without_hashes()
    for each in (plain, rendered):
        each.container["env"].sort(key=lambda entry: entry["name"])
    assert rendered == plain
    assert (rendered.env["USER"], rendered.env["TORCHGANG_GRACE_SECONDS"]) == ("me", "9")


def test_a_patched_volume_keeps_one_source(tmp_path):
    volumes = [{"name": "tmp", "hostPath": {"path": "/mnt"}}, {"name": "shm", "emptyDir": {"sizeLimit": "1Gi"}}]

    rendered = render(tmp_path, podPatch={"spec": {"volumes": volumes}})

    assert rendered.volumes["tmp"] == volumes[0]
    assert rendered.volumes["shm"]["emptyDir"] == {"medium": "Memory", "sizeLimit": "1Gi"}


def test_flux_is_kept_from_the_users_dollars(tmp_path):
    rendered = render(tmp_path, args=["${A}"], params={"b": "${B}"})

    for manifest in (rendered.job, *rendered.role("params")):
        assert manifest["metadata"]["annotations"] == {"kustomize.toolkit.fluxcd.io/substitute": "disabled"}


@pytest.mark.parametrize(
    ("spec", "said"),
    [
        ({"gpu": {"count": 2}, "processesPerNode": 4}, "4 processes cannot share 2 GPUs"),
        ({"gpu": {"count": 0, "type": "l4"}}, "gpu.count is 0"),
        ({"gpu": {"type": "a10"}}, "The platform gke has no nvidia GPU type 'a10'"),
        ({"gpu": {"vendor": "amd"}}, "Set image to a ROCm build"),
        ({"spot": True, "terminationGracePeriodSeconds": 16}, "Use 15 or less."),
        ({"spot": True, "podPatch": {"spec": {"terminationGracePeriodSeconds": 60}}}, "Use 15 or less."),
        ({"terminationGracePeriodSeconds": 4}, "Use 5 or more."),
        ({"podPatch": {"spec": {"terminationGracePeriodSeconds": 0}}}, "Use 5 or more."),
        ({"resources": {"limits": {"nvidia.com/gpu": 2}}}, "Ask for them with gpu.count."),
        ({"resources": {"limits": {"memory": "512m"}}}, "less than a megabyte"),
        ({"resources": {"limits": {"cpus": 1}}}, "Did you mean cpu?"),
        ({"resources": {"limits": {"rdma/ib": 0.5}}}, "Devices cannot be divided."),
        ({"resources": {"requests": {"cpu": 2}, "limits": {"cpu": "1500m"}}}, "is above the limit"),
        ({"env": {"WORLD_SIZE": 4}}, "torchgang sets WORLD_SIZE"),
        ({"env": {"PET_NNODES": 4}}, "torchgang sets PET_NNODES"),
        ({"env": {"TORCHGANG_MAX_RESTARTS": 4}}, "Set spec.launcher.maxRestarts."),
        ({"env": [{"name": "A"}, {"name": "A"}]}, "A is set twice."),
        ({"volumes": [{"name": "data", "emptyDir": {}}]}, "The pod already uses data."),
        ({"volumes": [{"name": "a"}]}, "exactly one source"),
        ({"volumeMounts": [{"name": "a", "mountPath": "/a"}]}, "There is no volume a."),
        ({"storage": {"output": {"accessMode": "ReadWriteOnce"}}}, "Only one machine can mount this PVC"),
        ({"requirements": ["-r 'a"]}, "No closing quotation."),
        ({"command": [" "]}, "Its first word is empty."),
        ({"podPatch": {"spec": {"containers": [{"name": None}]}}}, "merged by name"),
        ({"command": ["python train.py"]}, "No shell splits this"),
        ({"command": ["a"], "code": {"entrypoint": "/b.py"}}, "command runs in place of code.entrypoint."),
        ({"podPatch": {"spec": {"containers": [{"name": "main", "tty": True}]}}}, "name it trainer"),
        ({"podPatch": {"spec": {"restartPolicy": "Always"}}}, "needs restartPolicy: Never"),
        ({"podPatch": {"spec": {"containers": [{"name": "trainer", "env": None}]}}}, "removes TORCHGANG_RUN"),
        (
            {
                "podPatch": {
                    "spec": {"containers": [{"name": "trainer", "resources": {"limits": {"amd.com/gpu": 0.5}}}]}
                }
            },
            "A patch sets amd.com/gpu to 0.5, and devices cannot be divided.",
        ),
        ({"podPatch": {"spec": {"volumes": [{"$patch": "replace"}]}}}, "removes the volume launcher"),
        ({"podPatch": {"spec": {"containers": [{"name": "trainer", "volumeMounts": None}]}}}, "the mount of launcher"),
        ({"requirements": ["requirements.txt"]}, "Write -r requirements.txt."),
        ({"lr": 0.1}, "write params.lr."),
        ({"podPatch": {"metadata": None}}, "removes the pod's metadata"),
        ({"params": {"a": "<" * 50_000}}, "more than kubectl can apply"),
    ],
)
def test_what_cannot_work_is_refused(tmp_path, spec, said):
    assert said in refusal(tmp_path, platform="gke", **spec)
