"""Nested state as plain data: its copy for a checkpoint, its entries and its checksum."""

from __future__ import annotations

import copy
import ctypes
import functools
import hashlib
import pickle
import sys
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch

from torchgang_runtime.contract import SettingsError

_NUMPY = "torchgang.numpy"
_WORDS_AT_ONCE = 1 << 18


class Snapshot:
    """A copy on the CPU that torch.load accepts with weights_only."""

    def __init__(self, value: Any) -> None:
        self._copies: dict[object, torch.Tensor] = {}
        self.value = self._copy(value)

    def _copy(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return self._copy_tensor(value.detach())
        if _is_numpy(value) and not value.dtype.hasobject and not value.dtype.names:
            shape = list(value.shape) if isinstance(value, sys.modules["numpy"].ndarray) else None
            content = torch.from_numpy(sys.modules["numpy"].frombuffer(value.tobytes(), "uint8").copy())
            return {_NUMPY: value.dtype.str, "shape": shape, "bytes": content}
        if isinstance(value, dict):
            # A shallow copy keeps the type, and the _metadata that load_state_dict reads.
            result = copy.copy(value)
            result.clear()
            for key, item in value.items():
                result[key.item() if _is_numpy(key) else key] = self._copy(item)
            return result
        if type(value) in (list, tuple):
            return type(value)(self._copy(item) for item in value)
        try:
            return copy.deepcopy(value)
        except (TypeError, pickle.PicklingError) as error:
            raise unstorable(str(error)) from None

    def _copy_tensor(self, tensor: torch.Tensor) -> torch.Tensor:
        if type(tensor) is not torch.Tensor or tensor.layout != torch.strided:
            return tensor.to("cpu", copy=True)
        # Tied weights share one copy, which torch.save then stores once.
        key = (tensor.device, tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride())
        if key not in self._copies:
            self._copies[key] = tensor.to("cpu", copy=True)
        return self._copies[key]


def unstorable(detail: str) -> SettingsError:
    return SettingsError(
        f"the state could be saved but never loaded ({detail}). Let it hold only tensors, NumPy values, numbers, "
        "strings, lists and dicts. The earlier checkpoints are intact."
    )


def refusal_of(error: pickle.UnpicklingError) -> str:
    """The one useful line of torch.load's long message."""
    lines = (line for line in str(error).splitlines() if "Unsupported" in line or "but got" in line)
    return next(lines, "").split(" was not")[0].strip()


def load(file: Path, *, mmap: bool = False) -> Any:
    """The value of a stored Snapshot."""
    read = functools.partial(torch.load, file, map_location="cpu", weights_only=True, mmap=mmap)
    try:
        try:
            return _decode(read())
        except pickle.UnpicklingError:
            # Release 0.1 pickled the NumPy values that appeared after a process's first save.
            with torch.serialization.safe_globals(_numpy_globals()):
                return read()
    except pickle.UnpicklingError as error:
        raise SettingsError(
            f"{file} cannot be loaded safely ({refusal_of(error)}). Allow that class with "
            "torch.serialization.add_safe_globals, or remove the checkpoint to go on from an earlier one."
        ) from None


def entries(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Every leaf, under a name such as optimizer.state.0.exp_avg."""
    if isinstance(value, (Mapping, list, tuple)) and value:
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from entries(item, f"{path}.{key}" if path else str(key))
    else:
        yield path, value


def checksum(value: Any) -> str:
    """Equal for equal bits, on any rank. Tensors are summed where they are, so none has to leave its GPU."""
    digest = hashlib.blake2b(digest_size=8)
    sums: dict[str, list[torch.Tensor]] = {}
    for path, leaf in entries(value):
        if isinstance(leaf, torch.Tensor):
            content = _bytes_of(leaf)
            if content.device.type == "cpu" and type(content) is torch.Tensor:  # a subclass may have no memory
                digest.update(b"%d" % zlib.crc32((ctypes.c_char * len(content)).from_address(content.data_ptr())))
            else:
                sums.setdefault(content.device.type, []).extend(_weighted_sums(content))
            leaf = (leaf.dtype, leaf.shape)
        elif _is_numpy(leaf):
            digest.update(leaf.tobytes())
            leaf = (leaf.dtype, leaf.shape)
        elif isinstance(leaf, (set, frozenset)):
            leaf = sorted(map(repr, leaf))
        elif not any("__repr__" in vars(each) for each in type(leaf).__mro__[:-1]):  # object's holds the address
            leaf = checksum(getattr(leaf, "__dict__", None))
        digest.update(repr((path, leaf)).encode())
    for parts in sums.values():
        digest.update(repr(torch.stack([part.to(parts[0].device) for part in parts]).tolist()).encode())
    return digest.hexdigest()


def local_part(tensor: torch.Tensor) -> torch.Tensor:
    """This rank's shard of a DTensor, or any other tensor whole."""
    return tensor.detach().to_local() if hasattr(tensor, "to_local") else tensor  # type: ignore[attr-defined]


def _bytes_of(tensor: torch.Tensor) -> torch.Tensor:
    tensor = local_part(tensor.detach())
    if not tensor.numel():
        return torch.zeros(1, dtype=torch.uint8, device="cpu")
    tensor = tensor.int_repr() if tensor.is_quantized else tensor.to_dense()
    return tensor.resolve_conj().contiguous().as_strided([tensor.numel()], [1]).view(torch.uint8)


def _weighted_sums(content: torch.Tensor) -> list[torch.Tensor]:
    if len(content) % 4 == 0 and content.storage_offset() % 4 == 0:
        content = content.view(torch.int32)
    weights = _weights(content.device)
    return [(words * weights[: len(words)]).sum() for words in content.split(_WORDS_AT_ONCE)]


@functools.cache
def _weights(device: torch.device) -> torch.Tensor:
    """Random, so that the sum depends on the order of the words too."""
    generator = torch.Generator().manual_seed(0)
    return (torch.randint(1 << 62, (_WORDS_AT_ONCE,), generator=generator, device="cpu") | 1).to(device)


def _is_numpy(value: object) -> bool:
    numpy = sys.modules.get("numpy")
    return numpy is not None and isinstance(value, (numpy.ndarray, numpy.generic))


def _decode(value: Any) -> Any:
    if isinstance(value, dict):
        if _NUMPY in value:
            import numpy

            array = numpy.ndarray(value["shape"] or (), value[_NUMPY], value["bytes"].numpy().copy())
            return array[()] if value["shape"] is None else array
        for key, item in value.items():
            value[key] = _decode(item)
    elif type(value) in (list, tuple):
        return type(value)(_decode(item) for item in value)
    return value


def _numpy_globals() -> list[Any]:
    import numpy

    builders = [each.__reduce__()[0] for each in (numpy.float64(), numpy.empty(0))]
    return [*builders, numpy.ndarray, numpy.dtype, *{type(numpy.dtype(code)) for code in "?bhilqBHILQefd"}]
