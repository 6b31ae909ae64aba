"""CIFAR-10 and Fashion-MNIST, read from their publishers' files, packed or not."""

import contextlib
import gzip
import io
import math
import pickle
import struct
import tarfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from download import download
from sources import (
    CIFAR_BATCHES,
    CIFAR_CLASSES,
    CIFAR_FILES,
    CIFAR_URLS,
    FASHION_CLASSES,
    FASHION_FILES,
    FASHION_FOLDER,
    FASHION_URLS,
)
from splits import Batch, Data, Split
from torchgang_loop import SettingsError


def load_fashion_mnist(root: Path, mirror: str) -> Data:
    def find(name: str) -> Path | None:
        places = (
            directory / file for directory in (root / FASHION_FOLDER, root) for file in (name.removesuffix(".gz"), name)
        )
        return next((place for place in places if place.is_file()), None)

    if absent := {name: sums for name, sums in FASHION_FILES.items() if not find(name)}:
        download([mirror] if mirror else FASHION_URLS, absent, root / FASHION_FOLDER)
    files = [find(name) or root / FASHION_FOLDER / name for name in FASHION_FILES]
    splits = []
    for images_file, labels_file in (files[:2], files[2:]):
        with _reading(images_file):
            images = _read_idx(images_file).reshape(-1, 28, 28, 1)
        with _reading(labels_file):
            splits.append(Split.whole(*_tensors(images, _read_idx(labels_file))))
    return Data(splits[0], splits[1], FASHION_CLASSES, channels=1, image_size=28)


def load_cifar10(root: Path, mirror: str) -> Data:
    batches = _find_cifar10(root)
    if batches is None:
        download([mirror] if mirror else CIFAR_URLS, CIFAR_FILES, root)
        batches = _read_cifar_archive(root / next(iter(CIFAR_FILES)))
    train = Split.whole(torch.cat([images for images, _ in batches[:5]]), torch.cat([y for _, y in batches[:5]]))
    return Data(train, Split.whole(*batches[5]), CIFAR_CLASSES, channels=3, image_size=32)


def _find_cifar10(root: Path) -> list[Batch] | None:
    for directory in (root / "cifar-10-batches-py", root / "cifar-10-batches-bin", root):
        for suffix in ("", ".bin"):
            files = [directory / f"{name}{suffix}" for name in CIFAR_BATCHES]
            if all(file.is_file() for file in files):
                return [_read_cifar_batch(file, file.read_bytes) for file in files]
    # Browsers often unzip a download and leave the tar.
    for name in ("cifar-10-python.tar", "cifar-10-binary.tar", "cifar-10-python.tar.gz", "cifar-10-binary.tar.gz"):
        if (root / name).is_file():
            return _read_cifar_archive(root / name)
    return None


def _read_cifar_archive(archive: Path) -> list[Batch]:
    found = {}
    with _reading(archive):
        with archive.open("rb") as file:
            packed = file.read(2) == b"\x1f\x8b"
        with (
            gzip.open(archive) if packed else archive.open("rb") as stream,
            tarfile.open(fileobj=stream, mode="r|") as tar,
        ):
            for member in tar:
                path = Path(member.name)
                if path.stem in CIFAR_BATCHES and (content := tar.extractfile(member)):
                    found[path.stem] = _read_cifar_batch(archive / path.name, content.read)
            stream.read()  # gzip compares its checksum only at the very end
        if absent := [name for name in CIFAR_BATCHES if name not in found]:
            raise ValueError(f"it has no {absent[0]}")
    return [found[name] for name in CIFAR_BATCHES]


def _read_cifar_batch(file: Path, read: Callable[[], bytes]) -> Batch:
    with _reading(file):
        if file.suffix == ".bin":
            records = np.frombuffer(read(), np.uint8).reshape(-1, 3073)
            planes, labels = records[:, 1:], records[:, 0]
        else:
            batch = _ArrayUnpickler(io.BytesIO(read()), encoding="latin1").load()
            planes, labels = np.asarray(batch["data"], np.uint8), np.asarray(batch["labels"])
        return _tensors(planes.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1), labels)


class _ArrayUnpickler(pickle.Unpickler):
    """Builds arrays and nothing else: whoever can write to the shared data claim must not get to run code."""

    def find_class(self, module: str, name: str) -> Any:
        if module.startswith("numpy") and name in ("_reconstruct", "_frombuffer", "ndarray", "dtype"):
            return super().find_class(module.replace("numpy.core", "numpy._core"), name)
        if (module, name) == ("_codecs", "encode"):
            return super().find_class(module, name)
        raise pickle.UnpicklingError(f"it holds a {module}.{name}")


def _read_idx(file: Path) -> np.ndarray:
    content = file.read_bytes()
    if content.startswith(b"\x1f\x8b"):
        content = gzip.decompress(content)
    if content[:3] != b"\x00\x00\x08":
        raise ValueError("it is no IDX file")
    shape = struct.unpack_from(f">{content[3]}I", content, 4)
    values = np.frombuffer(content, np.uint8, offset=4 + 4 * len(shape))
    if len(values) != math.prod(shape):
        raise ValueError(f"it holds {len(values)} of {math.prod(shape)} values")
    return values.reshape(shape)


def _tensors(images: np.ndarray, labels: np.ndarray) -> Batch:
    if labels.shape != (len(images),) or not len(images) or not 0 <= labels.min() <= labels.max() <= 9:
        raise ValueError(f"it does not hold one label from 0 to 9 for each of {len(images)} images")
    return torch.from_numpy(np.array(images, order="C")), torch.from_numpy(labels.astype(np.int64))


@contextlib.contextmanager
def _reading(file: Path) -> Iterator[None]:
    damage = (ValueError, TypeError, LookupError, EOFError, struct.error, zlib.error, gzip.BadGzipFile)
    try:
        yield
    except (*damage, tarfile.TarError, pickle.UnpicklingError) as error:
        raise SettingsError(
            f"the data file {file} is damaged: {error}. Replace it, or delete it to have it downloaded again."
        ) from None
    except PermissionError:
        raise SettingsError(f"the data file {file} may not be read by this user. Make it readable.") from None
