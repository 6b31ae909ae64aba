"""The pod's contract: its variables, their defaults and its exit statuses. docs/preemption.md explains them."""

from __future__ import annotations

import os

LAUNCHER = "/opt/torchgang/launcher"
# Those beside the launcher that a script can import.
WORKERS_PACKAGES = ("torchgang_loop", "torchgang_trainers", "torchgang_checkpoint", "torchgang_runtime")

CODE_STORE = ".code"  # in a run's directory: code that is too large for ConfigMaps
PACKAGE_STORE = ".packages"  # at the top of the output volume, and in a run's directory for its local packages
SCRATCH_PREFIX = ".torchgang-"  # of the launcher's temporary directory
USED_BY = "used-by-"  # and a revision's name: marks a set of packages. The commands' in_pod.py spells it too
SHELL_NOTE = "shell.json"  # in that directory
PYTORCH_PACKAGES = ("torch", "torchvision", "torchaudio", "triton")  # built for each other, and for the image's CUDA

# From the manifests: which pod this is.
RUN = "TORCHGANG_RUN"
REVISION = "TORCHGANG_REVISION"
EXPERIMENT = "TORCHGANG_EXPERIMENT"
JOB_UID = "TORCHGANG_JOB_UID"
NAMESPACE = "TORCHGANG_NAMESPACE"
NODE_NAME = "TORCHGANG_NODE_NAME"
POD_IP = "TORCHGANG_POD_IP"
NODES = "TORCHGANG_NODES"  # all pods, the spares among them
MIN_NODES = "TORCHGANG_MIN_NODES"
SPARES = "TORCHGANG_SPARES"
FIRST_POD = "TORCHGANG_FIRST_POD"
CPUS = "TORCHGANG_CPUS"
MEMORY_LIMIT = "TORCHGANG_MEMORY_LIMIT"  # in bytes
IMAGE = "TORCHGANG_IMAGE"

# From the manifests: what it runs.
FRAMEWORK = "TORCHGANG_FRAMEWORK"
BACKEND = "TORCHGANG_BACKEND"
REQUIREMENTS = "TORCHGANG_REQUIREMENTS"
PROJECT = "TORCHGANG_PROJECT"  # the requirements with pyproject.toml or uv.lock spelled out, and their constraints
RESUME = "TORCHGANG_RESUME"  # the Run's `resume`, as JSON
INIT_FROM = "TORCHGANG_INIT_FROM"  # RUN/EXPERIMENT, and for the workers that experiment's directory
REOPEN = "TORCHGANG_REOPEN"
TRIAL = "TORCHGANG_TRIAL"  # in a sweep: this trial's values by path, as JSON
ENV_DIGESTS = "TORCHGANG_ENV_DIGESTS"  # of the values in the Run's `env`, by name, as JSON
CODE_DIGEST = "TORCHGANG_CODE_DIGEST"
IMAGES = "TORCHGANG_IMAGES"  # of all node groups, if they differ
CODE_DIR = "TORCHGANG_CODE_DIR"
SOURCE_DIR = "TORCHGANG_SOURCE_DIR"
SOURCE_DIGEST = "TORCHGANG_SOURCE_DIGEST"  # in place of SOURCE_DIR, for code in CODE_STORE
IMPORT_DIR = "TORCHGANG_IMPORT_DIR"  # within the code, such as src
WORKING_DIR = "TORCHGANG_WORKING_DIR"
PARAMS_DIR = "TORCHGANG_PARAMS_DIR"
DATA_DIR = "TORCHGANG_DATA_DIR"
OUTPUT_ROOT = "TORCHGANG_OUTPUT_ROOT"
BUCKET_DIRS = "TORCHGANG_BUCKET_DIRS"  # where buckets are mounted, separated by colons
LIBRARY_PATH = "TORCHGANG_LIBRARY_PATH"  # the node's libraries, which go after the image's

# From a component of components/network: what the launcher checks. Lists are separated by spaces.
NETWORK = "TORCHGANG_NETWORK"
NETWORK_DEVICES = "TORCHGANG_NETWORK_DEVICES"  # globs
NETWORK_LIBRARIES = "TORCHGANG_NETWORK_LIBRARIES"
NETWORK_MEMLOCK_MIB = "TORCHGANG_NETWORK_MEMLOCK_MIB"
NETWORK_PROFILE = "TORCHGANG_NETWORK_PROFILE"  # a shell script that sets NCCL's variables

# Settings.
GRACE_SECONDS = "TORCHGANG_GRACE_SECONDS"
RUNTIME_GRACE_SECONDS = "TORCHGANG_RUNTIME_GRACE_SECONDS"
MEET_SECONDS = "TORCHGANG_MEET_SECONDS"
GATHER_SECONDS = "TORCHGANG_GATHER_SECONDS"
SILENCE_SECONDS = "TORCHGANG_SILENCE_SECONDS"
STALL_SECONDS = "TORCHGANG_STALL_SECONDS"
STALL_ACTION = "TORCHGANG_STALL_ACTION"
MAX_RESTARTS = "TORCHGANG_MAX_RESTARTS"
HOLD_SECONDS = "TORCHGANG_HOLD_SECONDS"
CHECKPOINT_SECONDS = "TORCHGANG_CHECKPOINT_SECONDS"
KEEP_CHECKPOINTS = "TORCHGANG_KEEP_CHECKPOINTS"
PROFILE_STEPS = "TORCHGANG_PROFILE_STEPS"
PORT = "TORCHGANG_PORT"
WARM_WORKERS = "TORCHGANG_WARM_WORKERS"
PRELOAD = "TORCHGANG_PRELOAD"  # modules, separated by spaces
ADAPTERS = "TORCHGANG_ADAPTERS"
SNAPSHOT_DIR = "TORCHGANG_SNAPSHOT_DIR"  # in memory. Without it there are no snapshots
NOTIFY = "TORCHGANG_NOTIFY"  # set even where the URL's Secret is missing
WEBHOOK_URL = "TORCHGANG_WEBHOOK_URL"  # for the launcher alone
FAILED_TRIES = "TORCHGANG_FAILED_TRIES"  # how many of this pod's forerunners the controller has counted,
MOST_FAILED_TRIES = "TORCHGANG_MOST_FAILED_TRIES"  # and after how many the next one fails the run
METRICS_PORT = "TORCHGANG_METRICS_PORT"

# From `torchgang local`.
TERMINATION_LOG = "TORCHGANG_TERMINATION_LOG"
PROGRESS_SECONDS = "TORCHGANG_PROGRESS_SECONDS"

# From the launcher, for the workers.
OUTPUT_DIR = "TORCHGANG_OUTPUT_DIR"
PARAMS = "TORCHGANG_PARAMS"
GENERATION = "TORCHGANG_GENERATION"
SAVE_SECONDS = "TORCHGANG_SAVE_SECONDS"
SNAPSHOTS = "TORCHGANG_SNAPSHOTS"  # those to start from, separated by spaces
STATUS_DIR = "TORCHGANG_STATUS_DIR"
RANK_PID = "TORCHGANG_RANK_PID"
EXITS_AT_ONCE = "TORCHGANG_EXITS_AT_ONCE"  # set in a rank that is about to end without shutting Python down

DEFAULTS = {
    FRAMEWORK: "pytorch",
    FIRST_POD: "0",
    SPARES: "0",
    CPUS: "1",
    # Kubernetes' own default.
    GRACE_SECONDS: "30",
    RUNTIME_GRACE_SECONDS: "30",
    # The Job's longest back-off (10 minutes), a new node (15) and a large image (15), and a little more.
    MEET_SECONDS: "2700",
    GATHER_SECONDS: "15",
    SILENCE_SECONDS: "20",
    STALL_SECONDS: "300",  # NCCL gives up after 600, and a warning with the stacks must come before that
    STALL_ACTION: "warn",
    MAX_RESTARTS: "3",
    HOLD_SECONDS: "0",
    CHECKPOINT_SECONDS: "30",  # the least: where the variable is not set, slow saves lengthen it
    KEEP_CHECKPOINTS: "3",
    PROFILE_STEPS: "0",
    PORT: "29400",
    WARM_WORKERS: "true",
    ADAPTERS: "true",
    TERMINATION_LOG: "/dev/termination-log",
    PROGRESS_SECONDS: "30",
    # Outside the launcher nothing is fenced, and nobody kills a save.
    GENERATION: "0",
    SAVE_SECONDS: "inf",
}

# base/job.yaml's podFailurePolicy gives each its meaning.
EXIT_FINISHED = 0
EXIT_NODE_FAULT = 1  # the Job counts it, and makes another pod
EXIT_GAVE_UP = 70
EXIT_WRONG_SETTINGS = 78  # EX_CONFIG of sysexits.h
EXIT_STOPPED = 143  # 128 + SIGTERM. Never 0: an Indexed Job would count the pod as finished.

# What a healthy rank raises when another one has died, and one whose GPU is full, as regular expressions.
PEER_LOST = (
    r"Dist(Network|Store)Error|Connection (closed|reset) by peer|Rendezvous\w+Error|gloo/transport|Broken pipe"
    r"|ncclRemoteError|remote process exited|Connection (closed by remote peer|refused)|communicator was aborted"
    r"|collective operation timeout|Got completion (from peer|with error)|retrieving ncclUniqueId"
)
GPU_OUT_OF_MEMORY = (
    r"(CUDA|HIP)( error:| failure( \d+)?)? '?out of memory|Failed to CUDA (c|m)alloc|CUBLAS_STATUS_ALLOC_FAILED"
)


class SettingsError(Exception):
    """A fault that another try cannot fix. Left uncaught, it fails the run at once with this message."""


class NodeFault(Exception):
    """A fault of this pod's machine. Left uncaught, it has the pod replaced."""


def setting(name: str) -> str:
    return os.environ.get(name, "").strip() or DEFAULTS[name]


def is_set(name: str) -> bool:
    return bool(os.environ.get(name, "").strip())
