"""Well-known sets of images, in the folders where torchvision keeps them."""

# ruff: noqa: RUF012 - subclasses and instances replace these lists

from __future__ import annotations

import math
import os
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from ...core.host_examples import host_array
from ...core.ops.creation import tensor
from ...errors import ArgumentError, FileError, OutOfRangeError
from ...files.atomic import StrPath, read_bytes
from ...ir.dtypes import int64
from ...utils.data import Dataset
from .archives import check_integrity, download_and_extract_archive, extract_archive
from .images import as_picture, channels_last

__all__ = ["VisionDataset", "MNIST", "FashionMNIST", "KMNIST", "CIFAR10", "CIFAR100", "FakeData"]

Change = Callable[..., Any] | None


class VisionDataset(Dataset[Any]):
    """A base class. `transform` is for images, `target_transform` for targets, `transforms` for both."""

    def __init__(
        self,
        root: StrPath | None = None,
        transforms: Change = None,
        transform: Change = None,
        target_transform: Change = None,
    ) -> None:
        if transforms is not None and (transform is not None or target_transform is not None):
            raise ArgumentError("give either transforms, or transform and target_transform")
        self.root: Any = os.path.expanduser(root) if isinstance(root, str) else root
        self.transform, self.target_transform = transform, target_transform
        self.transforms = transforms if transform is None and target_transform is None else self._example

    def _example(self, image: Any, target: Any) -> tuple[Any, Any]:
        image = image if self.transform is None else self.transform(image)
        return image, target if self.target_transform is None else self.target_transform(target)

    def __len__(self) -> int:
        raise NotImplementedError(f"{type(self).__name__} defines no __len__")

    def __repr__(self) -> str:
        facts = {"examples": len(self), **vars(self)}
        names = [name for name in ("examples", "root", "train", "transform") if facts.get(name) is not None]
        return f"{type(self).__name__}({', '.join(f'{name}={facts[name]!r}' for name in names)})"


def _not_found(name: str, path: StrPath) -> FileError:
    return FileError(f"{name} needs {path}, which is missing or damaged. Pass download=True to fetch it.")


def _idx_files(*md5: str) -> list[tuple[str, str]]:
    names = [
        f"{part}-{kind}-ubyte.gz" for part in ("train", "t10k") for kind in ("images-idx3", "labels-idx1")
    ]
    return list(zip(names, md5, strict=True))


def _read_idx(path: Path, ndim: int) -> np.ndarray:
    content, start = read_bytes(path), 4 + 4 * ndim
    if len(content) >= start and content[:4] == bytes([0, 0, 8, ndim]):
        shape = np.frombuffer(content, ">u4", ndim, 4).tolist()
        if len(content) == start + math.prod(shape):
            return np.frombuffer(content, np.uint8, offset=start).reshape(shape)
    raise FileError(f"{path} is cut short or damaged. Delete it, and pass download=True.")


def _row(rows: Any, index: int) -> Any:
    array = host_array(rows)
    return rows[index] if array is None else array[int(index)]


class MNIST(VisionDataset):
    """Handwritten digits, 28 × 28, by LeCun, Cortes and Burges. `data` and `targets` are on NumPy."""

    mirrors = ["https://ossci-datasets.s3.amazonaws.com/mnist/"]
    resources = _idx_files(
        "f68b3c2dcbeaaa9fbdd348bbdeb94873",
        "d53e105ee54ea40749a09fcbcd1e9432",
        "9fb629c4189551a2d022fa330f9573f3",
        "ec29112dd5afa0611ce80d1b7f02629c",
    )
    classes = [
        "0 - zero", "1 - one", "2 - two", "3 - three", "4 - four", "5 - five", "6 - six", "7 - seven",
        "8 - eight", "9 - nine",
    ]  # fmt: skip

    def __init__(
        self,
        root: StrPath,
        train: bool = True,
        transform: Change = None,
        target_transform: Change = None,
        download: bool = False,
    ) -> None:
        super().__init__(root, transform=transform, target_transform=target_transform)
        self.train = train
        wanted = self.resources[:2] if train else self.resources[2:]
        if download and not all(self._unpacked(*each) for each in wanted):
            self.download()
        for name, md5 in wanted:
            if not self._unpacked(name, md5):
                raise _not_found(type(self).__name__, self._path(name))
        pixels, labels = _read_idx(self._path(wanted[0][0]), 3), _read_idx(self._path(wanted[1][0]), 1)
        if len(pixels) != len(labels):
            raise FileError(f"{self.raw_folder} has {len(pixels)} images, but {len(labels)} labels")
        self.data, self.targets = tensor(pixels, device="cpu"), tensor(labels, dtype=int64, device="cpu")

    @property
    def raw_folder(self) -> str:
        return os.path.join(self.root, type(self).__name__, "raw")

    @property
    def class_to_idx(self) -> dict[str, int]:
        return {name: number for number, name in enumerate(self.classes)}

    # Older names, which courses still use.
    train_data = test_data = property(lambda self: self.data)
    train_labels = test_labels = property(lambda self: self.targets)

    def _path(self, name: str) -> Path:
        return Path(self.raw_folder, name.removesuffix(".gz"))

    def _unpacked(self, name: str, md5: str) -> bool:
        if not self._path(name).is_file() and check_integrity(packed := Path(self.raw_folder, name), md5):
            extract_archive(packed)
        return self._path(name).is_file()

    def download(self) -> None:
        """Fetches the files that are missing."""
        for name, md5 in self.resources:
            for number, mirror in enumerate(self.mirrors, 1):
                try:
                    if not self._unpacked(name, md5):
                        download_and_extract_archive(mirror + name, self.raw_folder, md5=md5)
                except FileError:
                    if number == len(self.mirrors):
                        raise

    def __len__(self) -> int:
        return len(self.data)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        return self._example(as_picture(np.array(_row(self.data, index))), int(_row(self.targets, index)))


class FashionMNIST(MNIST):
    """Pictures of clothes in MNIST's format, by Xiao, Rasul and Vollgraf."""

    mirrors = ["http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/"]
    resources = _idx_files(
        "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
        "25c81989df183df01b3e8a0aad5dffbe",
        "bef4ecab320f06d8554ea6380940ec79",
        "bb300cfdad3c16e7a12a480ee83cd310",
    )
    classes = [
        "T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag",
        "Ankle boot",
    ]  # fmt: skip


class KMNIST(MNIST):
    """Cursive Japanese characters in MNIST's format, by Clanuwat and others."""

    mirrors = ["http://codh.rois.ac.jp/kmnist/dataset/kmnist/"]
    resources = _idx_files(
        "bdb82020997e1d708af4cf47b453dcf7",
        "e144d726b3acfaa3e44228e80efcd344",
        "5c965bf0a639b31b8f53240b1b52f4d7",
        "7320c461ea6c1c855c0b718fb2a4b134",
    )
    classes = ["o", "ki", "su", "tsu", "na", "ha", "ma", "ya", "re", "wo"]


class _Pickled:
    """Stands for a NumPy array or dtype in a pickle, and only keeps its state."""

    def __init__(self, *arguments: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _CifarUnpickler(pickle.Unpickler):
    """Reads plain values. The three names that an array needs give `_Pickled`, so a file runs no code."""

    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "numpy" and name in ("_reconstruct", "ndarray", "dtype"):
            return _Pickled
        raise pickle.UnpicklingError(
            f"it asks for {module}.{name}, and only arrays and plain values are read"
        )


class CIFAR10(VisionDataset):
    """Photographs of 32 × 32 pixels in 10 classes, by Krizhevsky. `data` is an array (N, 32, 32, 3)."""

    base_folder = "cifar-10-batches-py"
    url = "https://www.cs.toronto.edu/~kriz/cifar-10-python.tar.gz"
    filename = "cifar-10-python.tar.gz"
    tgz_md5 = "c58f30108f718f92721af3b95e74349a"
    train_list = [
        ["data_batch_1", "c99cafc152244af753f735de768cd75f"],
        ["data_batch_2", "d4bba439e000b95fd0a9bffe97cbabec"],
        ["data_batch_3", "54ebc095f3ab1f0389bbae665268c751"],
        ["data_batch_4", "634d18415352ddfa80567beed471001a"],
        ["data_batch_5", "482c414d41f54cd18b22e5b47cb7c3cb"],
    ]
    test_list = [["test_batch", "40351d587109b95175f43aff81a1287e"]]
    meta = {"filename": "batches.meta", "key": "label_names", "md5": "5ff9c542aee3614f3951f8cda6e48888"}

    def __init__(
        self,
        root: StrPath,
        train: bool = True,
        transform: Change = None,
        target_transform: Change = None,
        download: bool = False,
    ) -> None:
        super().__init__(root, transform=transform, target_transform=target_transform)
        self.train = train
        if download:
            self.download()
        parts = [self._read(name, md5) for name, md5 in (self.train_list if train else self.test_list)]
        self.data = np.concatenate([part["data"] for part in parts]).transpose(0, 2, 3, 1)
        self.targets = [label for part in parts for label in part.get("labels") or part["fine_labels"]]
        self.classes = self._read(self.meta["filename"], self.meta["md5"])[self.meta["key"]]
        self.class_to_idx = {name: number for number, name in enumerate(self.classes)}

    def _read(self, name: str, md5: str) -> dict[str, Any]:
        if not check_integrity(path := Path(self.root, self.base_folder, name), md5):
            raise _not_found(type(self).__name__, path)
        try:
            with path.open("rb") as file:
                part = dict(_CifarUnpickler(file, encoding="latin1").load())
            if "data" in part:
                raw = part["data"].state[-1]  # a string, if Python 2 wrote it
                raw = raw.encode("latin1") if isinstance(raw, str) else raw
                part["data"] = np.frombuffer(raw, np.uint8).reshape(part["data"].state[1][0], 3, 32, 32)
        except (
            pickle.UnpicklingError,
            EOFError,
            AttributeError,
            LookupError,
            TypeError,
            ValueError,
        ) as error:
            raise FileError(f"{path} is not a file of CIFAR: {error}") from None
        return part

    def download(self) -> None:
        """Fetches and unpacks the archive, unless its files are there."""
        files = [*self.train_list, *self.test_list, [self.meta["filename"], self.meta["md5"]]]
        if not all(check_integrity(Path(self.root, self.base_folder, name), md5) for name, md5 in files):
            download_and_extract_archive(self.url, self.root, filename=self.filename, md5=self.tgz_md5)

    def __len__(self) -> int:
        return len(self.data)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        return self._example(as_picture(np.array(self.data[index])), self.targets[index])


class CIFAR100(CIFAR10):
    """Like `CIFAR10`, with 100 classes."""

    base_folder = "cifar-100-python"
    url = "https://www.cs.toronto.edu/~kriz/cifar-100-python.tar.gz"
    filename = "cifar-100-python.tar.gz"
    tgz_md5 = "eb9058c3a382ffc7106e4002c42a8d85"
    train_list = [["train", "16019d7e3df5f24257cddd939b257f8d"]]
    test_list = [["test", "f0ef6b0ae62326f3e7ffdfab6717acfc"]]
    meta = {"filename": "meta", "key": "fine_label_names", "md5": "7973b15100ade9c7d40fb424638fde48"}


class FakeData(VisionDataset):
    """`size` images of noise, with random classes. Example `n` follows from `n + random_offset` alone."""

    def __init__(
        self,
        size: int = 1000,
        image_size: tuple[int, int, int] = (3, 224, 224),
        num_classes: int = 10,
        transform: Change = None,
        target_transform: Change = None,
        random_offset: int = 0,
    ) -> None:
        super().__init__(transform=transform, target_transform=target_transform)
        self.size, self.image_size = size, image_size
        self.num_classes, self.random_offset = num_classes, random_offset

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        if index >= self.size:
            raise OutOfRangeError(f"FakeData: index {index} is out of range for {self.size} examples")
        draws = np.random.default_rng(int(index + self.random_offset) % 2**64)
        pixels = channels_last(draws.integers(256, size=self.image_size, dtype=np.uint8))
        return self._example(as_picture(pixels), int(draws.integers(self.num_classes)))
