"""What makes a resumed process compute the same bits as one that was never stopped."""

from __future__ import annotations

import functools
import gc
import hashlib
import os
import random
import sys
from collections.abc import Callable, Collection
from typing import Any

import torch
import torch.distributed as dist
import torch.utils.deterministic
from torch.nn.parallel import DistributedDataParallel

import torchgang_loop
from torchgang_checkpoint.parts import parameters_of

# The last is exact anyway, and lets this be tested with no GPU.
_ATTENTION = ("flash_attention", "efficient_attention", "flash_attention_for_cpu")


def derive_seed(*parts: object) -> int:
    # 32 bits is all that NumPy takes and all that torch's CPU generator uses.
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=4).digest(), "little")


def seed_generators(seed: int) -> None:
    """Seeded anew for each step, the generators have no state worth saving."""
    random.seed(seed)
    torch.default_generator.manual_seed(seed)
    # Many scripts move the model to their GPU, and never make it the current one.
    for generator in torch.cuda.default_generators if torch.cuda.is_initialized() else ():
        generator.manual_seed(seed)
    if "numpy" in sys.modules:
        sys.modules["numpy"].random.seed(seed)


def use_exact_kernels(say: Callable[[str], None]) -> None:
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.backends.cudnn.benchmark = False
    torch.backends.cudnn.deterministic = True
    # An operation with no exact kernel is named in a warning, and still runs.
    if not torch.are_deterministic_algorithms_enabled():
        torch.use_deterministic_algorithms(True, warn_only=True)
        torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    torch.backends.cuda.enable_cudnn_sdp(False)  # it has no exact backward pass
    _make_attention_strict()
    if torchgang_loop.IS_LATE_FOR_NCCL and "nccl" in dist.get_backend():
        say(
            "warning: NCCL may sum inside an NVSwitch, and then a resume differs in the last bits. Import "
            "torchgang_loop before init_process_group."
        )


@functools.cache
def _make_attention_strict() -> torch.library.Library:
    """These have exact kernels, and take them only if PyTorch is told to refuse all others."""

    def strictly(operation: Any, keys: Any, *args: Any, **kwargs: Any) -> Any:
        mode, was_lenient = (
            torch.are_deterministic_algorithms_enabled(),
            torch.is_deterministic_algorithms_warn_only_enabled(),
        )
        torch._C._set_deterministic_algorithms(mode, warn_only=False)
        try:
            return operation.redispatch(keys.remove(torch._C.DispatchKey.BackendSelect), *args, **kwargs)
        finally:
            torch._C._set_deterministic_algorithms(mode, warn_only=was_lenient)

    library = torch.library.Library("aten", "IMPL")
    for name in (f"_scaled_dot_product_{kind}_backward" for kind in _ATTENTION):
        operation = getattr(torch.ops.aten, name).default
        library.impl(name, functools.partial(strictly, operation), "BackendSelect", with_keyset=True)
    return library


def wrappers_of(parts: Collection[Any]) -> list[DistributedDataParallel]:
    """The DDP wrappers that reduce the parameters of `parts`, in the same order on every rank."""
    compiled = (getattr(part, "_orig_mod", part) for part in parts)
    given = [part for part in compiled if isinstance(part, DistributedDataParallel)]
    covered = {id(parameter) for wrapper in given for parameter in wrapper.parameters()}
    trained = (parameter for part in parts for parameter in parameters_of(part) if parameter.requires_grad)
    places = {id(parameter): place for place, parameter in enumerate(trained) if id(parameter) not in covered}
    if not places or not dist.is_available() or not dist.is_initialized():
        return given
    # A module has no reference to its wrapper.
    objects = instances_of(DistributedDataParallel, torch.nn.Parameter)
    # A wrapper is younger than its parameters, so gc.freeze() can have hidden it only if it has hidden those.
    if not places.keys() & map(id, objects):
        gc.unfreeze()
        objects = instances_of(DistributedDataParallel)
        gc.freeze()
    found = {
        min(shared): wrapper
        for wrapper in objects
        if isinstance(wrapper, DistributedDataParallel)
        and (shared := [places[id(each)] for each in wrapper.parameters() if id(each) in places])
    }
    return given + [found[place] for place in sorted(found)]


def instances_of(*bases: type) -> list[Any]:
    kinds = list(bases)
    for each in kinds:
        kinds.extend(each.__subclasses__())
    # An instance refers to its class. This search runs in C, unlike one through gc.get_objects().
    return [each for each in gc.get_referrers(*kinds) if type(each) in kinds]


def settle_buckets(model: DistributedDataParallel) -> dict[int, torch.Tensor]:
    """Take DDP through its special first step without training.

    DDP reduces a process's first gradients in one bucket and regroups them afterwards. From three ranks on, that
    changes the order of the sums, so the step after a resume would differ in its last bits.
    With gradient_as_bucket_view, it returns each gradient's place in the buckets, by the id of its parameter.
    """
    if model.find_unused_parameters and not model.gradient_as_bucket_view:
        return {}  # such a model never regroups
    if model.static_graph or any(getattr(module, "sparse", False) for module in model.modules()):
        print("warning: with static_graph or sparse gradients, a resume may differ in the last bits", file=sys.stderr)
        return {}
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    inner = model.module
    own_forward = vars(inner).get("forward")
    # Needs no batch, and touches neither buffers nor generators. Gradients arrive last layer first, as real ones do.
    vars(inner)["forward"] = lambda _: sum(parameter.sum().float() for parameter in parameters)
    try:
        with torch.enable_grad():
            model(torch.zeros(1)).backward()
    finally:
        del vars(inner)["forward"]
        if own_forward:
            vars(inner)["forward"] = own_forward
    views = {}
    if model.gradient_as_bucket_view:
        model.reducer._rebuild_buckets()
        views = {id(each): each.grad for each in parameters if each.grad is not None}
    model.zero_grad()
    return views
