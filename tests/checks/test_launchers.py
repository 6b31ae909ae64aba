"""Every launcher's flags come to the same findings as torchrun's."""

import re

import pytest

from tests.checks.support import edited, findings_in, rules

TORCHRUN = re.search(r"torchrun --nnodes=4.*?train\.py", edited("job"), re.DOTALL)[0]
COMMANDS = {
    "torchrun": "torchrun --nnodes={nodes} --nproc-per-node={each} --node-rank={rank} --master-addr={head} a.py",
    "tune": "tune run --nnodes {nodes} --nproc_per_node {each} --node_rank {rank} --rdzv_endpoint {head}:1 lora",
    "accelerate": "accelerate launch --downcast_bf16 --num_machines {nodes} --num_processes $(({nodes} * {each}))"
    " --machine_rank {rank} --main_process_ip {head} a.py",
    "deepspeed": "deepspeed --no_ssh -H /a --num_nodes {nodes} --num_gpus {each} --node_rank {rank}"
    " --master_addr {head} a.py",
    "fabric": "fabric run a.py --fast --num-nodes={nodes} --devices {each} --node-rank={rank} --main-address={head}",
    "lightning": "MASTER_ADDR={head} NODE_RANK={rank} python a.py --trainer.num_nodes {nodes} trainer.devices={each}",
}
RIGHT = {"nodes": 4, "each": 2, "rank": "$JOB_COMPLETION_INDEX", "head": "$HEAD"}
FAULTS = [
    ({}, ""),
    ({"nodes": 8}, "nodes-mismatch"),
    ({"each": 4}, "processes-mismatch"),
    ({"rank": 0}, "rank-invalid"),
    ({"head": "train-0"}, "head-unresolvable"),
    ({"head": "$(hostname -i)"}, "head-unresolvable"),
]


def found(tmp_path, command, *edits):
    return findings_in(tmp_path, edited("job", (TORCHRUN, command), *edits))


@pytest.mark.parametrize("tool", COMMANDS)
def test_a_launcher_is_read_as_torchrun_is(tmp_path, tool):
    for fault, expected in FAULTS:
        findings = found(tmp_path, COMMANDS[tool].format(**RIGHT | fault), ("exec ", "trap : TERM; "))
        assert rules(findings) == set(expected.split()), fault


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("tune run lora_single_device --config a", ""),
        ("tune run --nnodes 4 --nproc_per_node 2 --master_addr $HEAD full --config a", "nodes-mismatch?"),
        ("deepspeed --num_gpus 2 a.py", "nodes-mismatch?"),
        ("deepspeed --hostfile /job/hosts --num_nodes 2 a.py", ""),
        ("python -m a --strategy deepspeed --num_gpus 8", "no-process-launcher?"),
        ("uv pip install deepspeed torchrun --quiet", ""),
        (f"{TORCHRUN} trainer.num_nodes=4 trainer.devices=2", ""),
        (f"{TORCHRUN} trainer.num_nodes=1 trainer.devices=2", "lightning-mismatch"),
        (f"{TORCHRUN} trainer.num_nodes=1", "lightning-mismatch?"),
    ],
)
def test_what_only_one_launcher_does(tmp_path, command, expected):
    findings = found(tmp_path, command, ("--checkpoint-dir /work/out", "--train" * ("strategy" in command)))
    assert rules(findings) == set(expected.split())


def test_deepspeed_takes_its_sizes_from_a_mounted_hostfile(tmp_path):
    command = "deepspeed --no_ssh --hostfile /etc/run/hosts --node_rank $JOB_COMPLETION_INDEX --master_addr $HEAD a.py"
    hosts = ("  head: train-0.peers", '  head: train-0.peers\n  hosts: "a slots=2\\nb slots=2\\n"')
    assert rules(found(tmp_path, command, hosts)) == {"nodes-mismatch"}


@pytest.mark.parametrize("own", ["$(hostname)", "$HOSTNAME.peers", "$(hostname -f)", "localhost"])
@pytest.mark.parametrize("has_subdomain", [True, False])
def test_the_fix_for_pods_that_each_name_themselves_works_when_followed(tmp_path, own, has_subdomain):
    command = "torchrun --nnodes=4 --nproc-per-node=2 --rdzv_backend=c10d {} a.py"
    no_dns = [] if has_subdomain else [("      subdomain: peers\n", ""), ("name: peers", "name: web")]
    (finding,) = found(tmp_path, command.format(f"--rdzv_endpoint={own}:1234"), *no_dns)
    assert (finding.rule, finding.severity) == ("head-unresolvable", "error")

    flag = re.search(r"Give every pod (\S+?)\.( |$)", finding.fix)[1]
    steps = []
    if not has_subdomain:
        subdomain = re.search(r"set `(subdomain: \S+)`", finding.fix)[1]
        name, key, value = re.search(r"headless Service (\S+) that selects (\S+)=(\S+)", finding.fix).groups()
        steps = [
            ("subdomain: peers", subdomain),
            ("name: peers", f"name: {name}"),
            ("job-name: train", f"{key}: {value}"),
        ]
    assert flag.endswith(":1234") and found(tmp_path, command.format(flag), *steps) == []
