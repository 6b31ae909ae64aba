"""One Run under every workload API, with node groups, and for every framework."""

import json
import re
from copy import deepcopy

import pytest

from launcher.settings import read_settings
from scripts.combinations import combinations
from tests.function.runs import (
    Rendered,
    build,
    refusal,
    render,
    resource_list,
    run_program,
    validate,
    with_function,
    write_files,
    write_run,
)
from tests.function.test_function import by_name, items_of
from tests.support import volume_sources, write_overlay
from torchgang import package
from torchgang.function import process
from torchgang.kube import manifests
from torchgang.kube.objects import labels_of
from torchgang.programs import kustomize
from torchgang.render.apis import APIS as WRITERS
from torchgang.run.model import Spec
from torchgang.workloads import read_gangs
from torchgang.workloads.container import expand, label_or_annotation, with_injected

APIS = ["job", "jobset", "volcanojob", "trainjob"]
OWN = {"platform": "onprem", "image": "mine", "code": {"entrypoint": "main.py"}}
GROUPS = [{"name": "big", "nodes": 2, "gpu": {"count": 8}}, {"name": "small", "nodes": 1, "gpu": {"count": 2}}]


def pods_of(objects):
    """Each pod as its controller would make it: its address, its variables and its group."""
    pods = []
    for gang in read_gangs(objects, uid="UID"):
        for group in gang.groups:
            for index in range(group.size):
                identity, env = group.identity(index), {}
                for entry in group.container["env"]:
                    field = entry.get("valueFrom", {}).get("fieldRef", {}).get("fieldPath", "")
                    own = expand(entry.get("value", ""), env)
                    env[entry["name"]] = label_or_annotation(field, group.template, identity) or own
                pods.append((f"{identity.hostname}.{identity.subdomain}", with_injected(env, identity), group))
    return pods


def one(objects, kind):
    (found,) = Rendered(objects).of(kind)
    return found


@pytest.fixture(scope="module")
def rendered_combinations():
    results = {combination: combination.render() for combination in combinations()}
    return {combination: result for combination, result in results.items() if not isinstance(result, str)}


def test_every_combination_passes_the_schemas(rendered_combinations, real_crds):
    assert len(rendered_combinations) == 105
    for combination, objects in rendered_combinations.items():
        gang = [each for each in objects if manifests.role(each) in ("gang", "runtime")]
        release = combination.scheduler[-4:] if combination.scheduler.startswith("Native") else "1.34"

        assert validate(gang, release) == [], combination
        assert "spare" not in json.dumps(gang), combination


def test_every_combination_is_clean_under_check(rendered_combinations, tmp_path):
    for number, objects in enumerate(rendered_combinations.values()):
        small = [each | {"data": {}} if each["kind"] == "ConfigMap" else each for each in objects]
        write_files(tmp_path, {f"{number}.yaml": manifests.dump(small)})

    done = run_program("torchgang", "check", "-o", "json", tmp_path)

    report = json.loads(done.stdout)
    assert {(each["rule"], each["severity"]) for each in report["findings"]} == {("client-side-apply", "warning")}
    assert report["workloads"] >= len(rendered_combinations)


@pytest.mark.parametrize(
    ("api", "verdicts"),
    [
        ("job", ["ignore", "ignore", "ignore", "count", "fail", "fail"]),
        ("jobset", ["ignore", "ignore", "ignore", "count", "fail", "fail"]),
        ("trainjob", ["ignore", "ignore", "ignore", "count", "fail", "fail"]),
        ("volcanojob", ["count", "count", "count", "count", "fail", "fail"]),
    ],
)
def test_evictions_are_free_where_the_api_allows_and_giving_up_is_final(tmp_path, api, verdicts):
    (gang,) = read_gangs(render(tmp_path, api=api), uid="UID")

    endings = [(137, True), (143, False), (137, False), (1, False), (70, False), (78, False)]
    assert [gang.failure_policy(*ending) for ending in endings] == verdicts
    assert gang.retries == (100 if api == "volcanojob" else 3)


@pytest.mark.parametrize("api", WRITERS)
def test_what_each_writer_makes_has_a_reader_of_its_name(tmp_path, api):
    rendered = render(tmp_path, api=api)

    (gang,) = read_gangs(rendered, uid="UID")

    assert (gang.api.name.lower(), [gang.manifest]) == (api, list(filter(manifests.is_workload, rendered)))
    assert gang.groups[0].labels(1)[gang.api.index_label] == "1"
    assert list(WRITERS) == APIS == Spec.model_json_schema()["properties"]["api"]["enum"]


def test_the_api_is_no_part_of_the_experiment_and_names_stay_legal(tmp_path):
    groups = [{"name": "g" * 24, "nodes": 1000}]
    rendered = [render(tmp_path, {"name": "n" * 200}, api=api, groups=groups) for api in APIS]

    gangs = [gang for objects in rendered for gang in read_gangs(objects, uid="UID")]
    assert {labels_of(gang.manifest)[manifests.EXPERIMENT] for gang in gangs} == {render(tmp_path).experiment}
    assert [max(map(len, gang.derived_names.values())) for gang in gangs] == [63] * 4


def test_a_volcano_job_writes_out_all_that_its_webhook_would_default(tmp_path):
    volcano = {"queue": "research", "maxRestarts": 0}
    job = render(tmp_path, api="volcanojob", groups=GROUPS, volcano=volcano, priorityClassName="high").job["spec"]

    assert (job["queue"], job["minAvailable"], job["maxRetry"], job["priorityClassName"]) == ("research", 3, 1, "high")
    assert (list(job["plugins"]), job["schedulerName"]) == (["env", "svc"], "volcano")
    assert {"event": "PodEvicted", "action": "RestartJob"} in job["policies"]
    assert [(task["name"], task["replicas"], task["minAvailable"], task.get("policies")) for task in job["tasks"]] == [
        ("big", 2, 2, [{"event": "TaskCompleted", "action": "CompleteJob"}]),
        ("small", 1, 1, None),
    ]
    assert render(tmp_path, api="volcanojob").job["spec"]["queue"] == "default"


@pytest.mark.parametrize("shared", [None, {"runtime": "shared", "createRuntime": True}])
def test_a_train_job_is_really_ganged_by_volcano(tmp_path, shared):
    spec = {"nodes": 5, "gpu": {"count": 4}, "volcano": {"queue": "research"}, "priorityClassName": "high"}
    rendered = render(tmp_path, platform="eks", api="trainjob", trainJob=shared, **spec)

    (gang,) = read_gangs(rendered, uid="UID")
    pod, trainer = gang.groups[0].pod, gang.manifest["spec"]["trainer"]
    assert one(gang.supplied, "PodGroup")["spec"] == {"minMember": 5, "queue": "research"}
    assert (pod["schedulerName"], pod["priorityClassName"]) == ("volcano", "high")
    assert (trainer["numNodes"], trainer["numProcPerNode"]) == (5, 4)
    assert trainer["resourcesPerNode"]["limits"]["nvidia.com/gpu"] == 4
    assert [each["kind"][-7:] for each in rendered[-2:]] == ["Runtime", "rainJob"]


def test_a_shared_runtime_holds_nothing_of_one_run_and_loses_nothing_of_it(tmp_path):
    spec = {"api": "trainjob", "platform": "gke", "spot": True, "image": "mine", "imagePullSecrets": ["a"]}
    shared = {"runtime": "shared", "createRuntime": True}
    first = render(tmp_path, trainJob=shared, **spec)
    second = render(tmp_path, {"name": "other", "namespace": "b"}, api="trainjob", nodes=9, trainJob=shared)
    existing = render(tmp_path, trainJob={"runtime": "shared"}, **spec)

    assert one(first, "ClusterTrainingRuntime") == one(second, "ClusterTrainingRuntime")
    assert (existing.of("ClusterTrainingRuntime"), existing[-1]["spec"]) == ([], first[-1]["spec"])
    patched, own = (deepcopy(pods_of(objects)[0][2].pod) for objects in (first, render(tmp_path, **spec)))
    assert patched["containers"][0]["env"].pop()["value"] == own["containers"][0].pop("workingDir")
    assert patched | {"subdomain": ""} == own | {"subdomain": ""}


@pytest.mark.parametrize(
    ("asked", "created", "pods", "launcher"),
    [
        (None, True, 120, 120),
        (300, True, 300, 300),
        (100, True, 120, 100),
        (20, True, 120, 20),
        (None, False, None, 30),
        (20, False, None, 20),
    ],
)
def test_under_kueue_a_shared_runtime_has_the_grace_period(tmp_path, capsys, asked, created, pods, launcher):
    shared = {"runtime": "shared", "createRuntime": created}

    rendered = render(tmp_path, api="trainjob", trainJob=shared, kueue={}, terminationGracePeriodSeconds=asked)

    _, env, group = pods_of(rendered)[0]
    assert "terminationGracePeriodSeconds" not in json.dumps(rendered[-1])
    assert (group.pod.get("terminationGracePeriodSeconds"), read_settings(env, ["true"]).grace_seconds) == (
        pods,
        launcher,
    )
    assert ("Kueue drops a TrainJob's grace period" in capsys.readouterr().err) == (launcher == 30)


@pytest.mark.parametrize(
    ("spec", "flags", "fixes"),
    [
        ({"kueue": {}}, [], []),
        ({"api": "jobset"}, [], []),
        ({"api": "jobset", "kueue": {}}, [], ["--server-side"]),
        ({"api": "trainjob", "kueue": {}}, [], []),
        ({"api": "trainjob"}, ["--output-dir=out"], ["flux/trainjob.yaml"]),
        ({"api": "trainjob", "trainJob": {"runtime": "a"}}, ["--output-dir=out"], ["--server-side"]),
        ({"volcano": {}, "suspend": True}, [], ["torchgang stop"]),
    ],
)
def test_render_names_the_way_that_the_controllers_allow(tmp_path, spec, flags, fixes):
    done = run_program("torchgang", "render", write_run(tmp_path, **spec), *flags, cwd=tmp_path, text=True)

    warnings = [line for line in done.stderr.splitlines() if "warning" in line]
    assert (done.returncode, [fix in line for fix, line in zip(fixes, warnings, strict=True)]) == (
        0,
        [True] * len(fixes),
    )


def test_under_kustomize_that_is_said_once(tmp_path):
    write_run(tmp_path, api="jobset", kueue={})
    with_function(tmp_path, "gke")

    for words in (["torchgang", "render"], ["kustomize", "build", "--enable-alpha-plugins", "--enable-exec"]):
        assert run_program(*words, tmp_path, text=True).stderr.count("--server-side") == 1


@pytest.mark.parametrize("api", APIS)
def test_every_field_reference_has_the_version_that_the_server_would_give_it(tmp_path, api):
    env = [{"name": "IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}]
    objects = [*render(tmp_path, api=api, env=env, framework="mpi", **OWN), *kustomize.build(package.overlay("gke"))]

    references = re.findall(r'"fieldRef": (\{.*?\})', json.dumps(objects))
    assert {json.loads(each).get("apiVersion") for each in references} == {"v1"}


@pytest.mark.parametrize("api", ["jobset", "trainjob"])
def test_kueue_finds_its_label_and_manager_on_the_workload(tmp_path, api):
    rendered = render(tmp_path, api=api, kueue={"queue": "a", "multiKueue": True})

    assert labels_of(rendered[-1])["kueue.x-k8s.io/queue-name"] == "a"
    assert rendered[-1]["spec"]["managedBy"] == "kueue.x-k8s.io/multikueue"
    assert json.dumps(rendered).count("kueue.x-k8s.io/") == 2


@pytest.mark.parametrize("api", ["job", "jobset"])
def test_one_volcano_gang_spans_all_groups_and_holds_no_quota(tmp_path, api):
    rendered = render(tmp_path, api=api, groups=GROUPS, volcano={"queue": "a"}, priorityClassName="high")

    pod_group = one(rendered, "PodGroup")
    assert pod_group["spec"] == {"minMember": 3, "queue": "a", "priorityClassName": "high"}
    joined = {group.annotations(0)["scheduling.k8s.io/group-name"] for _, _, group in pods_of(rendered)}
    assert joined == {pod_group["metadata"]["name"]}


def test_one_native_gang_spans_all_groups(tmp_path):
    rendered = render(tmp_path, api="jobset", groups=GROUPS, nativeGang={"kubernetesVersion": "1.37"})

    gang = one(rendered, "PodGroup")
    assert gang["spec"]["schedulingPolicy"]["gang"]["minCount"] == 3
    assert {group.pod["schedulingGroup"]["podGroupName"] for *_, group in pods_of(rendered)} == {
        gang["metadata"]["name"]
    }


def test_each_group_has_its_own_and_inherits_the_rest(tmp_path):
    amd = {"name": "amd", "gpu": {"type": "mi300x", "count": 2}, "image": "rocm", "labels": {"a": "b"}}
    amd |= {"resources": {"limits": {"memory": "1Gi"}}, "podPatch": {"spec": {"runtimeClassName": "own"}}}
    groups = [amd, {"name": "cpu", "processesPerNode": 64, "nodeSelector": {"pool": "cpu"}}]
    common = {"resources": {"requests": {"memory": "9Gi"}}, "podPatch": {"spec": {"runtimeClassName": "all"}}}

    rendered = render(tmp_path, framework="mpi", api="jobset", groups=groups, **common, **OWN)

    launcher, first, second = pods = [group for *_, group in pods_of(rendered)]
    assert [(pod.container["image"], pod.pod["runtimeClassName"]) for pod in pods] == [
        ("mine", "all"),
        ("rocm", "own"),
        ("mine", "all"),
    ]
    assert [pod.container["resources"]["limits"] for pod in pods] == [
        {"memory": "8Gi"},
        {"memory": "1Gi", "amd.com/gpu": 2},
        {"memory": "9Gi"},
    ]
    assert [pod.labels(0).get("a") for pod in pods] == [None, "b", None]
    assert ("pool" in str(first.pod), "pool" in str(second.pod)) == (False, True)
    assert launcher.container["args"] == ["mpirun", "python3", "main.py"]
    assert rendered[-1]["spec"]["successPolicy"]["targetReplicatedJobs"] == ["launcher"]
    assert not rendered.of("Secret")
    assert not re.search("PRIVATE KEY|AAAAC3", manifests.dump(rendered))


def test_the_mpi_launcher_can_be_a_worker(tmp_path):
    rendered = render(
        tmp_path, framework="mpi", nodes=1, mpi={"launcher": {"gpu": {"count": 2}, "image": "head"}}, **OWN
    )

    assert [(env["PET_NPROC_PER_NODE"], env["TORCHGANG_IMAGE"]) for _, env, _ in pods_of(rendered)] == [
        ("2", "head"),
        ("1", "mine"),
    ]


def test_a_group_that_shrinks_to_nothing_keeps_the_experiment(tmp_path):
    def experiment(nodes):
        groups = [{"name": "a"}, {"name": "b", "nodes": nodes, "image": "other"}]
        return pods_of(render(tmp_path, groups=groups))[0][1]["TORCHGANG_EXPERIMENT"]

    assert experiment(0) == experiment(2) != render(tmp_path).experiment


MIXED = [{"name": "a", "gpu": {"count": 1}}, {"name": "b", "gpu": {"vendor": "amd"}, "image": "rocm"}]


@pytest.mark.parametrize(
    ("spec", "said"),
    [
        ({"groups": MIXED, **OWN}, "NCCL cannot join amd and nvidia nodes. If your script uses gloo"),
        ({"groups": [MIXED[0], {"name": "b"}], "backend": "gloo"}, "Our trainer needs one kind."),
        ({"groups": GROUPS, "nodes": 2}, "groups stands in place of nodes."),
        ({"groups": [{"name": "a", "nodes": 0}]}, "No group has any nodes."),
        ({"groups": [{"name": "a"}, {"name": "a"}]}, "groups[1].name: There is a group a already."),
        ({"groups": [{"name": "launcher"}], "framework": "mpi", **OWN}, "There is a group launcher already."),
        ({"groups": [{"name": "a", "gpu": {"type": "z9"}}]}, "spec.groups[0].gpu.type: The platform"),
        ({"groups": [{"name": "a", "node": 1}]}, "spec.groups[0].node: There is no such field. Did you mean nodes?"),
        ({"groups": GROUPS, "framework": "tensorflow", **OWN}, "needs equal workers"),
        ({"framework": "tensorflow"}, "Our trainer is for PyTorch."),
        ({"framework": "tensorflow", "processesPerNode": 2, **OWN}, "One TensorFlow process drives all"),
        ({"framework": "mpi", "nodes": 128, **OWN}, "at most 128 pods"),
        ({"framework": "mpi", "command": ["mpirun", "a"]}, "Remove mpirun."),
        ({"mpi": {"launcher": {}}}, "Set framework: mpi."),
        ({"api": "volcanojob", "activeDeadlineSeconds": 9}, "A VolcanoJob has no activeDeadlineSeconds."),
        ({"api": "trainjob", "trainJob": {"runtime": "a"}, "imagePullPolicy": "Never"}, "runtime imagePullPolicy."),
    ],
)
def test_what_cannot_work_is_refused(tmp_path, spec, said):
    assert said in refusal(tmp_path, **spec)


def test_gloo_lets_pytorch_mix(tmp_path):
    pods = pods_of(render(tmp_path, groups=MIXED, backend="gloo", **OWN))

    assert [env["TORCHGANG_BACKEND"] for _, env, _ in pods] == ["gloo", "gloo"]


@pytest.mark.parametrize("api", ["job", "trainjob"])
def test_under_kustomize_prefixes_and_hashes_reach_the_new_workloads(tmp_path, api):
    write_run(tmp_path, api=api, groups=GROUPS, envFrom=[{"secretRef": {"name": "keys"}}])
    generator = [{"name": "keys", "literals": ["KEY=1"]}]
    fields = {"namePrefix": "p-", "namespace": "a", "secretGenerator": generator, "components": ["api-access"]}

    built = build(with_function(tmp_path, "gke", **fields))

    names = {each["metadata"]["name"] for each in built}
    for address, env, group in pods_of(built):
        used = [volume.get("configMap", {}).get("name") for volume in volume_sources(group.pod)]
        assert {*filter(None, used), group.pod["serviceAccountName"], address.partition(".")[2]} < names
        assert group.container["envFrom"] == [{"secretRef": {"name": one(built, "Secret")["metadata"]["name"]}}]
        assert env["TORCHGANG_RUN"] == "p-demo"


def test_kustomize_and_the_cli_agree_on_a_job_set(tmp_path):
    rendered = render(tmp_path, platform="aks", api="jobset", groups=GROUPS, volcano={})

    assert by_name(build(with_function(tmp_path, "aks"))) == by_name(rendered)


def test_converted_output_comes_back_unchanged_and_is_never_passed_off_as_another_run(tmp_path, src, monkeypatch):
    monkeypatch.chdir(tmp_path)
    spec = {"api": "volcanojob", "code": {"dir": "src"}}
    first, _ = process(resource_list([], **spec))

    assert process(first.encode()) == (first, [])
    assert "another Run" in process(resource_list(items_of(first), nodes=3, **spec))[1][0].message
    write_files(src, {"train.py": "changed"})
    assert "other code" in process(first.encode())[1][0].message


def test_api_access_is_read_only_without_secrets_and_equals_its_component(tmp_path):
    plain = Rendered(kustomize.build(write_overlay(tmp_path, "gke", components=["api-access"])))
    rendered = render(tmp_path, {"name": "train"}, platform="gke", apiAccess=True)

    rules = one(rendered, "Role")["rules"]
    assert rendered.without_hashes() == plain.without_hashes()
    assert {verb for rule in rules for verb in rule["verbs"]} == {"get", "list", "watch"}
    assert not {"secrets", "*"} & {resource for rule in rules for resource in rule["resources"]}
    assert [render(tmp_path, apiAccess=on).pod["automountServiceAccountToken"] for on in (True, False)] == [True, False]


def test_api_access_binds_the_users_own_service_account(tmp_path):
    rendered = render(tmp_path, apiAccess=True, serviceAccountName="mine")

    assert (rendered.of("ServiceAccount"), rendered.pod["serviceAccountName"]) == ([], "mine")
    assert one(rendered, "RoleBinding")["subjects"] == [{"kind": "ServiceAccount", "name": "mine"}]
