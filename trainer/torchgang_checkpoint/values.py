"""Nested state as plain data: its tensors, the skeleton that is left without them, and its checksum."""

from __future__ import annotations

import copy
import functools
import hashlib
import io
import pickle
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch

from torchgang_runtime.contract import SettingsError

from . import tensors

TENSOR, _NUMPY, _DEVICE = "torchgang.tensor", "torchgang.numpy", "torchgang.device"
Keys = tuple[Any, ...]


class Flattened:
    """`skeleton` is a copy in which {TENSOR: N} stands for `tensors[N]`. Those are the script's own, and no copies."""

    def __init__(self, value: Any) -> None:
        self.tensors: list[torch.Tensor] = []
        self.paths: list[Keys] = []
        self._numbers: dict[object, int] = {}
        self._is_simple = True
        self.skeleton = rebuild(value, self._replace)

    def pickled(self) -> bytes:
        try:
            torch.save(self.skeleton, buffer := io.BytesIO())
            # torch.save takes objects that torch.load refuses.
            if not self._is_simple:
                torch.load(io.BytesIO(buffer.getvalue()), map_location="cpu", weights_only=True)
        except pickle.UnpicklingError as error:
            raise _unstorable(_refusal_of(error)) from None
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise _unstorable(str(error)) from None
        return buffer.getvalue()

    def _replace(self, value: Any, path: Keys) -> Any:
        if tensors.is_plain(value):
            # Tied weights stay tied.
            is_own = tensors.is_shard(value) or not value.numel()
            key = object() if is_own else (value.device, value.data_ptr(), value.dtype, value.shape, value.stride())
            if self._numbers.setdefault(key, len(self.tensors)) == len(self.tensors):
                self.tensors.append(value)
                self.paths.append(path)
            return {TENSOR: self._numbers[key]}
        if _is_numpy(value) and not value.dtype.hasobject and not value.dtype.names:
            numpy = sys.modules["numpy"]
            content = torch.from_numpy(numpy.frombuffer(value.tobytes(), "uint8").copy())
            shape = list(value.shape) if isinstance(value, numpy.ndarray) else None
            return {_NUMPY: value.dtype.str, "shape": shape, "bytes": self._replace(content, path)}
        self._is_simple &= type(value) in (*_SIMPLE, dict, list, tuple) and all(
            type(key) in _SIMPLE for key in path[-1:]
        )
        if type(value) in _SIMPLE or is_container(value):
            return value
        try:
            return value.detach().to("cpu", copy=True) if isinstance(value, torch.Tensor) else copy.deepcopy(value)
        except (TypeError, pickle.PicklingError) as error:
            raise _unstorable(str(error)) from None


_SIMPLE = (str, int, float, bool, type(None))


def is_container(value: object) -> bool:
    return isinstance(value, dict) or type(value) in (list, tuple)


def rebuild(value: Any, replace: Callable[[Any, Keys], Any], path: Keys = ()) -> Any:
    """A copy of nested dicts, lists and tuples. `replace` sees each item, and what it leaves is looked into."""
    if (replaced := replace(value, path)) is not value or not is_container(value):
        return replaced
    if not isinstance(value, dict):
        return type(value)(rebuild(item, replace, (*path, place)) for place, item in enumerate(value))
    # A shallow copy keeps the type, and the _metadata that load_state_dict reads.
    (result := copy.copy(value)).clear()
    for key, item in ((key.item() if _is_numpy(key) else key, item) for key, item in value.items()):
        result[key] = rebuild(item, replace, (*path, key))
    return result


def with_tensors(skeleton: Any, items: Any) -> Any:
    return rebuild(skeleton, lambda each, _: items[each[TENSOR]] if type(each) is dict and TENSOR in each else each)


def item_at(value: Any, path: Keys) -> Any:
    try:
        return functools.reduce(lambda each, key: each[key] if is_container(each) else None, path, value)
    except (LookupError, TypeError):
        return None


def decoded(value: Any) -> Any:
    """With NumPy's values in place of their bytes."""

    def replace(each: Any, _: Keys) -> Any:
        if type(each) is dict and _DEVICE in each:  # formats 1 and 2
            return each["tensor"].to(each[_DEVICE]) if torch.cuda.is_available() else each["tensor"]
        if type(each) is not dict or _NUMPY not in each:
            return each
        import numpy

        array = numpy.ndarray(each["shape"] or (), each[_NUMPY], each["bytes"].numpy().copy())
        return array[()] if each["shape"] is None else array

    return rebuild(value, replace)


def load(file: Path | bytes, *, mmap: bool = False) -> Any:
    def read() -> Any:
        source = io.BytesIO(file) if isinstance(file, bytes) else file
        return torch.load(source, map_location="cpu", weights_only=True, mmap=mmap)

    try:
        try:
            return read()
        except pickle.UnpicklingError:
            # Format 1 has NumPy's own pickles of the values that appeared after a process's first save.
            with torch.serialization.safe_globals(_numpy_globals()):
                return read()
    except pickle.UnpicklingError as error:
        raise SettingsError(
            f"{file if isinstance(file, Path) else 'the checkpoint'} cannot be loaded safely ({_refusal_of(error)}). "
            "Allow that class with torch.serialization.add_safe_globals, or remove the checkpoint to go on from an "
            "earlier one."
        ) from None


def entries(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Every leaf, under a name such as optimizer.state.0.exp_avg."""
    if isinstance(value, (Mapping, list, tuple)) and value:
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from entries(item, f"{path}.{key}" if path else str(key))
    else:
        yield path, value


def checksum(value: Any) -> str:
    """Equal for equal bits, on any rank."""
    digest = hashlib.blake2b(digest_size=8)
    for path, leaf in entries(value):
        if isinstance(leaf, torch.Tensor):
            local = tensors.local_part(leaf)
            inner = [getattr(local, name) for name in getattr(local, "__tensor_flatten__", lambda: [()])()[0]]
            if not inner and not local.is_meta:
                local = local.int_repr() if local.is_quantized else local.to_dense().resolve_conj().contiguous()
                inner = [tensors.digest(each) for each in tensors.pieces_of(local.as_subclass(torch.Tensor))]
            leaf = (leaf.dtype, leaf.shape, checksum(inner))
        elif _is_numpy(leaf):
            digest.update(leaf.tobytes())
            leaf = (leaf.dtype, leaf.shape)
        elif isinstance(leaf, (set, frozenset)):
            leaf = sorted(map(repr, leaf))
        elif not any("__repr__" in vars(each) for each in type(leaf).__mro__[:-1]):  # object's holds the address
            leaf = checksum(getattr(leaf, "__dict__", None))
        digest.update(repr((path, leaf)).encode())
    return digest.hexdigest()


def _unstorable(detail: str) -> SettingsError:
    return SettingsError(
        f"the state could be saved but never loaded ({detail}). Let it hold only tensors, NumPy values, numbers, "
        "strings, lists and dicts. The earlier checkpoints are intact."
    )


def _refusal_of(error: pickle.UnpicklingError) -> str:
    """The one useful line of torch.load's long message."""
    lines = (line for line in str(error).splitlines() if "Unsupported" in line or "but got" in line)
    return next(lines, "").split(" was not")[0].strip()


def _is_numpy(value: object) -> bool:
    numpy = sys.modules.get("numpy")
    return numpy is not None and isinstance(value, (numpy.ndarray, numpy.generic))


def _numpy_globals() -> list[Any]:
    import numpy

    builders = [each.__reduce__()[0] for each in (numpy.float64(), numpy.empty(0))]
    return [*builders, numpy.ndarray, numpy.dtype, *{type(numpy.dtype(code)) for code in "?bhilqBHILQefd"}]
