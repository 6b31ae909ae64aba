"""Two people in one namespace, with an administrator's quota, webhook and Prometheus."""

import json
import re
import subprocess
import sys

import pytest
import yaml

from tests.cluster.user import User, rendered, write_run
from tests.function.runs import HEADER, write_files
from tests.lab.beside import beside, stop_family, webhook
from tests.support import ROOT, wait_until, write_wheel

TEAM = f"""{HEADER}spec:
  resources: {{requests: {{cpu: 10m, memory: 64Mi}}}}
  notify: {{secret: hook}}
  launcher: {{maxRestarts: 0}}
"""
HELD = """cat /proc/1/environ; env; echo "from $TORCHGANG_INIT_FROM"
while [ -e "$TORCHGANG_DATA_DIR/hold" ]; do sleep 0.2; done"""
NFS = {"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": "nfs-csi"}}
NFS["provisioner"] = "nfs.csi.k8s.io"
MONITORING = ROOT / "components/monitoring"


@pytest.mark.timeout(600)
def test_two_people_share_a_namespace_its_defaults_and_its_webhook(space, tmp_path):
    ann, bob = User.editor(space, "ann"), User.editor(space, "bob")
    space.provide(rendered(write_run(tmp_path, "any", "")))
    write_files(tmp_path, {"team.yaml": TEAM, "ann/work/go.sh": HELD, "bob/work/go.sh": f"{HELD}\n[ $1 ] || exit 3"})
    write_wheel(space.data / "wheels", "extra")
    (space.data / "hold").touch()

    def run(user, home, *flags, arguments=(), status=0):
        words = "--extends=../../team.yaml", "--detach", *flags, "go.sh", *arguments
        return user("run", *words, status=status, cwd=tmp_path / home / "work")

    with webhook(space, tmp_path) as posts:
        packages = "--set=requirements=[--no-index, --find-links /torchgang/data/wheels, extra]"
        run(ann, "ann", "--nodes=2", "--set=metadata.labels.team=vision", packages)
        assert f"work belongs to system:serviceaccount:{space.name}:ann" in run(bob, "bob", status=1).stderr
        for command in ("stop", "delete"):
            assert "--any-owner" in bob(command, "work", status=1).stderr
        assert "work belongs to" in bob("delete", "--all").stderr
        run(bob, "bob", "--name=crash")
        assert "has not ended" in ann("wait", "work", "--timeout=1", status=124).stderr
        assert "`torchgang wait work`" in run(bob, "bob", "--name=next", "--set=initFrom=work", status=1).stderr

        def listed(user, *flags):
            return sorted(
                each["run"] for each in user.json("status", *flags)["runs"] if each["namespace"] == space.name
            )

        assert [listed(bob), listed(bob, "--mine"), listed(bob, "-l", "team in (vision)")] == [
            ["crash", "work"],
            ["crash"],
            ["work"],
        ]
        assert listed(User(space), "-A") == ["crash", "work"]
        assert "may not list" in bob("status", "-A", status=1).stderr
        assert len(space.get("pods", "--selector=team=vision")) == 2
        wait_until(lambda: list(space.output.glob(".packages/*/used-by-work-*")), "the packages")
        assert bob("rm", "--unused-packages").stdout.startswith("0 sets")
        assert "s3cret" not in ann("shell", "work", "--", "env").stdout

        with ann.start("status", "work", "--watch", "-o", "json") as watch:
            states = (json.loads(line)["runs"][0]["state"] for line in watch.stdout)
            assert "Running" in states
            (space.data / "hold").unlink()
            assert "Succeeded" in states
            stop_family(watch)
        ann("wait", "work")
        assert "did not finish" in ann("wait", "crash", status=1).stderr
        (source,) = space.output.glob("work/[!.]*")
        assert (
            f"come from work/{source.name}"
            in run(bob, "bob", "--name=next", "--set=initFrom=work", arguments=["1"]).stderr
        )
        bob("wait", "next")
        assert "new experiment, which" not in run(bob, "bob", "--name=crash", arguments=["1"]).stderr
        bob("wait", "crash")

    assert f"from /torchgang/output/work/{source.name}" in (logs := space.logs())
    assert "Permission denied" in logs and "s3cret" not in logs + space.kubectl("get", "jobs,pods", "-oyaml")
    told = sorted((post["run"], post["state"]) for post in posts())
    assert told == [("crash", "failed"), ("crash", "finished"), ("next", "finished"), ("work", "finished")]
    assert max(map(len, bob("status").stdout.splitlines())) <= 120
    assert bob("rm", "--unused-packages").stdout.startswith("2 sets")
    assert len(bob("delete", "work", "--any-owner").stdout.splitlines()) == 2
    for refused in (run(bob, "bob", status=1), bob("delete", "work", "--purge", "--yes", status=1)):
        assert f"work on the output volume belongs to system:serviceaccount:{space.name}:ann" in refused.stderr
    bob("delete", "--all", "--purge", "--yes")
    assert [path.name for path in space.output.glob("[!.]*")] == ["work"]
    assert "`torchgang delete --purge work`" in ann("delete", "--all", "--purge", "--yes").stderr
    ann("delete", "work", "--purge", "--yes")
    assert "owners.torchgang.dev/" not in space.kubectl("get", "persistentvolumeclaims", "-oyaml")


def test_submit_and_doctor_say_why_a_namespace_would_refuse_every_pod(space, tmp_path):
    user, file = User.editor(space), write_run(tmp_path, "small", "")
    space.provide(rendered(file))
    space.kubectl("create", "quota", "budget", "--hard=limits.cpu=8")
    assert "Set resources.limits.cpu" in user("submit", file, status=1).stderr
    checks = json.loads(user("doctor", "-o", "json", status=1).stdout)["checks"]
    states = {each["topic"]: each["state"] for each in checks}
    assert states.items() >= {"limits": "missing", "GPUs": "unchecked", "rights": "ok", "version": "ok"}.items()
    assert space.get("jobs,configmaps,persistentvolumeclaims", "--selector=torchgang.dev/role") == []
    assert "never all start" in user("submit", file, "--set=resources.limits.cpu=5", "--dry-run").stderr
    done = user("submit", file, "--set=resources.limits.cpu=1", "--set=notify.secret=hook", "--follow")
    assert "has no Secret hook, so nobody will be notified" in done.stderr
    space.kubectl("create", "quota", "full", "--hard=pods=0")
    wait_until(lambda: space.get("quota", "full")["status"], "the quota to count")
    assert "needs one small pod" in user("ls", status=1).stderr
    assert "no namespace absent" in User(space)("doctor", "-n", "absent", status=1).stdout


def test_a_one_line_run_on_a_cloud_names_its_platform(space, tmp_path):
    write_files(tmp_path, {"go.sh": ""})
    space.lab.dress_nodes({"cloud.google.com/gke-nodepool": "default"})
    said = User(space)("run", "go.sh", "--platform=gke", cwd=tmp_path, status=1).stderr
    assert "Add --platform gke" in said and "The script gets --platform" in said
    assert space.get("jobs") == []


@pytest.mark.timeout(600)
def test_the_doctor_trains_through_a_stopped_pod_and_leaves_nothing(space, tmp_path):
    def everything():
        found = space.get("jobs,pods,services,configmaps,networkpolicies,persistentvolumeclaims")
        return {each["metadata"]["name"] for each in found if "deletionTimestamp" not in each["metadata"]}

    space.provide(text := rendered(write_run(tmp_path, "any", "", platform="onprem")))
    space.lab.apply([NFS])
    space.kubectl(
        "apply",
        "--filename=-",
        stdin=yaml.safe_dump(
            next(each for each in yaml.safe_load_all(text) if each["metadata"]["name"] == "torchgang-output")
        ),
    )
    before, small = everything(), ("--set=gpu.count=0", "--set=resources.requests={cpu: 10m, memory: 64Mi}")
    write_files(
        tmp_path, {"team.yaml": f"{HEADER}spec: {{code: {{exclude: [a]}}, resume: {{checkpoint: b}}, minNodes: 1}}"}
    )
    done = User(space)("doctor", "--train", *small, "--extends", tmp_path / "team.yaml", "-o", "json")
    print(done.stderr)
    report = json.loads(done.stdout)
    said = {each["topic"]: each["message"] for each in report["checks"] if each["state"] == "ok"}
    assert report["platform"] == "onprem" and "takes 2 pods with no GPU each" in done.stderr
    assert "gloo over TCP, between node1 and node2" in said["network"] and "No step was lost" in said["recovery"]
    assert said.keys() >= {"volume", "lease", "bits"}
    assert everything() == before and list(space.output.iterdir()) == []


def test_a_proof_that_fails_shows_why_and_takes_its_own_pvc_away(space, tmp_path):
    def claims():
        return [each for each in space.get("persistentvolumeclaims") if "deletionTimestamp" not in each["metadata"]]

    space.provide(rendered(write_run(tmp_path, "any", "")))
    space.lab.apply([NFS])
    # The nodes offer GPUs that are not there.
    with User(space).start("doctor", "--train", "--set=resources.requests={cpu: 10m, memory: 64Mi}") as doctor:
        space.provide(json.dumps(wait_until(claims, "its PVC", pause=1)[0]))
        out, err = doctor.communicate(timeout=300)
    assert doctor.returncode == 1 and "1 GPU each" in err and "a new PVC" in err and "The run's log ends" in err, (
        out + err
    )
    assert re.search("(?m)^missing +training .* did not finish", out)
    assert claims() == space.get("jobs") == []


def rules_file(directory):
    write_files(directory, {"rules.yaml": json.dumps(yaml.safe_load((MONITORING / "rules.yaml").read_text())["spec"])})
    return directory / "rules.yaml"


def discovered(pod):
    """Debian's Prometheus has no discovery of pods. This is what that gives."""
    (port,) = pod["spec"]["containers"][0]["ports"]
    facts = {f"pod_label_{re.sub('[^a-z]', '_', key)}": value for key, value in pod["metadata"]["labels"].items()}
    facts |= {"pod_container_port_name": port["name"], "namespace": pod["metadata"]["namespace"]}
    labels = {f"__meta_kubernetes_{name}": value for name, value in facts.items()}
    return {"targets": [f"{pod['status']['podIP']}:{port['containerPort']}"], "labels": labels}


def test_prometheus_scrapes_the_pods_as_the_monitor_would_and_a_stall_fires(space, tmp_path):
    def ask(query):
        done = space.lab.run("promtool", "query", "instant", "-o", "json", "http://127.0.0.1:19090", query, check=False)
        return json.loads(done.stdout or "[]")

    (endpoint,) = yaml.safe_load((MONITORING / "pod-monitor.yaml").read_text())["spec"]["podMetricsEndpoints"]
    # What the Prometheus Operator makes of it.
    rules = [
        {"source_labels": each["sourceLabels"], "target_label": each["targetLabel"]} for each in endpoint["relabelings"]
    ]
    rules += [
        {"source_labels": ["__meta_kubernetes_pod_container_port_name"], "regex": endpoint["port"], "action": "keep"}
    ]
    rules += [{"source_labels": ["__meta_kubernetes_namespace"], "target_label": "namespace"}]
    file = write_run(tmp_path, "hangs", "import time; time.sleep(600)", metrics={}, launcher={"stallSeconds": 3})
    space.apply(rendered(file))
    wait_until(lambda: [pod["status"]["phase"] for pod in space.get("pods")] == ["Running"] * 2, "the pods", pause=1)
    pods = list(map(discovered, space.get("pods")))
    config = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [str(rules_file(tmp_path))],
        "scrape_configs": [{"job_name": "pods", "static_configs": pods, "relabel_configs": rules}],
    }
    write_files(tmp_path, {"prometheus.yaml": json.dumps(config)})
    flags = f"--config.file={tmp_path}/prometheus.yaml", f"--storage.tsdb.path={tmp_path}/tsdb"
    with beside(space.lab, "prometheus", *flags, "--web.listen-address=127.0.0.1:19090"):
        (alert,) = wait_until(lambda: ask('ALERTS{alertstate="firing"}'), "an alert", pause=2)
        assert (
            alert["metric"].items()
            >= {"alertname": "TorchgangRunStalled", "run": "hangs", "namespace": space.name}.items()
        )
        wait_until(lambda: len(ask('torchgang_state{state="training"} == 1')) == 2, "both pods", pause=1)
        fetch = f"import urllib.request as r; print(r.build_opener(r.ProxyHandler({{}})).open('http://{ask('up')[0]['metric']['instance']}/metrics').read().decode())"
        space.lab.run("promtool", "check", "metrics", stdin=space.lab.run(sys.executable, "-c", fetch).stdout)


@pytest.mark.parametrize(
    ("alert", "series", "quiet", "loud"),
    [
        ("RunStalled", "stalled{", "0x200", "0x170 1x30"),
        ("RunHoldsIdlePods", 'state{state="training",', "1x170 0x10", "1x150 0x40"),
        ("RunKeepsRestarting", "restarts_total{", "50x170 52x30", "0x160 0+1x40"),
        ("CheckpointIsOld", "checkpoint_age_seconds{", "600x200", "0+60x200"),
        ("GoodputIsLow", "goodput_ratio{", "0.1x30 0.9x170", "0.4x200"),
    ],
)
def test_each_alert_fires_for_its_trouble_alone(tmp_path, alert, series, quiet, loud):
    runs = {"quiet": quiet, "loud": loud}
    inputs = [{"series": f'torchgang_{series}run="{run}"}}', "values": values} for run, values in runs.items()]
    firing = {"labels": f'{{alertname="Torchgang{alert}",run="loud"}}', "value": 1}
    query = {
        "expr": 'count by (alertname, run) (ALERTS{alertstate="firing"})',
        "eval_time": "3h",
        "exp_samples": [firing],
    }
    test = {"interval": "1m", "input_series": inputs, "promql_expr_test": [query]}
    write_files(tmp_path, {"test.yaml": json.dumps({"rule_files": [str(rules_file(tmp_path))], "tests": [test]})})
    subprocess.run(["promtool", "test", "rules", tmp_path / "test.yaml"], check=True)
