"""A folder of the user's images, one subfolder a class. Images are decoded when a batch needs them."""

import array
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps

from sources import FOLDERS
from splits import Data, Split
from torchgang_loop import SettingsError

SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".gif", ".webp", ".tif", ".tiff", ".ppm", ".pgm")
TEST_FOLDERS = ("test", "val", "valid", "validation")
NOT_CLASSES = ("lost+found", "__MACOSX", *FOLDERS)
LAYOUT = "Lay the images out as <class>/<image>, or as train/<class>/<image> and test/<class>/<image>."


def load_image_folder(root: Path, image_size: int) -> Data:
    try:
        folders = {name.lower(): root / name for name in _subfolders(root)}
        train_root = folders.get("train")
        # A class can be called "train" too; it then holds images and no folders.
        if train_root is None or not _subfolders(train_root):
            train_root, folders = root, {}
        classes = _subfolders(train_root)
        if len(classes) < 2:
            raise SettingsError(f"{train_root} has {len(classes)} class folders, and training needs two. {LAYOUT}")
        train = _scan(train_root, classes, image_size)
        if empty := sorted(set(range(len(classes))) - set(train.labels.unique().tolist())):
            raise SettingsError(
                f"{train_root / classes[empty[0]]} holds no image ({', '.join(SUFFIXES)}). Fill it or remove it."
            )
        test_root = next((folders[name] for name in TEST_FOLDERS if name in folders), None)
        if test_root is None:
            held_out = train.members % 10 == 1
            train, test = train.subset(~held_out), train.subset(held_out)
        else:
            if unknown := sorted(set(_subfolders(test_root)) - set(classes)):
                raise SettingsError(f"{test_root / unknown[0]} is no class of {train_root}. Rename it or remove it.")
            test = _scan(test_root, classes, image_size)
            if not len(test):
                raise SettingsError(f"{test_root} holds no image in a class folder. {LAYOUT}")
    except (FileNotFoundError, NotADirectoryError, PermissionError) as error:
        raise SettingsError(
            f"cannot read the image folder {error.filename}: {error.strerror}. "
            "Check the hyperparameter `folder` and the folder's permissions."
        ) from None
    return Data(train, test, tuple(classes), channels=3, image_size=image_size)


class ImageFiles:
    """Keeps the paths in one buffer: millions of Python strings would take gigabytes in every rank."""

    def __init__(self, root: Path, size: int) -> None:
        self._root, self._size = root, size
        self._names, self._ends = bytearray(), array.array("q", [0])
        # Pillow releases the GIL, and a network volume needs several reads in flight.
        self._decoders = ThreadPoolExecutor(max(4, torch.get_num_threads()), "decode")

    def append(self, relative_path: str) -> None:
        self._names += os.fsencode(relative_path)
        self._ends.append(len(self._names))

    def __getitem__(self, indices: torch.Tensor) -> torch.Tensor:
        batch = np.empty((len(indices), self._size, self._size, 3), np.uint8)
        for row, pixels in enumerate(self._decoders.map(self._decode, indices.tolist())):
            batch[row] = pixels
        return torch.from_numpy(batch)

    def _decode(self, index: int) -> np.ndarray:
        file = self._root / os.fsdecode(bytes(self._names[self._ends[index] : self._ends[index + 1]]))
        try:
            with Image.open(file) as opened:
                opened.draft("RGB", (self._size, self._size))  # a JPEG decodes faster at a fraction of its size
                image = ImageOps.exif_transpose(opened)
                if image.mode.startswith("I;16"):  # convert would clip it to white
                    image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
                return np.asarray(ImageOps.fit(image.convert("RGB"), (self._size,) * 2, Image.Resampling.BILINEAR))
        except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
            if (
                isinstance(error, OSError)
                and error.errno
                and not isinstance(error, PermissionError | FileNotFoundError)
            ):
                raise  # the volume's fault, which a restart may get past
            raise SettingsError(f"the image {file} cannot be read: {error}. Replace it or remove it.") from None


def _subfolders(folder: Path) -> list[str]:
    with os.scandir(folder) as entries:
        return sorted(
            e.name for e in entries if e.is_dir() and not e.name.startswith(".") and e.name not in NOT_CLASSES
        )


def _scan(root: Path, classes: Sequence[str], image_size: int) -> Split:
    def fail(error: OSError) -> None:
        if not isinstance(error, FileNotFoundError):  # a test folder may lack a class
            raise error

    files, labels = ImageFiles(root, image_size), array.array("q")
    for label, name in enumerate(classes):
        for folder, subfolders, names in os.walk(root / name, onerror=fail):
            # Sorted, because every rank must see the same order.
            subfolders[:] = sorted(each for each in subfolders if not each.startswith("."))
            relative = os.path.relpath(folder, root)
            for file in sorted(names):
                if file.lower().endswith(SUFFIXES) and not file.startswith("."):
                    files.append(f"{relative}/{file}")
                    labels.append(label)
    return Split.whole(files, torch.from_numpy(np.array(labels, np.int64)))
