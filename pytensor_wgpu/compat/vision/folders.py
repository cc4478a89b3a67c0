"""Data sets with a folder of files for each class."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from ...errors import ArgumentError, FileError
from ...files.atomic import StrPath
from .archives import list_dir
from .datasets import Change, VisionDataset
from .images import pillow

__all__ = [
    "DatasetFolder", "ImageFolder", "IMG_EXTENSIONS", "has_file_allowed_extension", "is_image_file",
    "find_classes", "make_dataset", "pil_loader", "default_loader",
]  # fmt: skip

IMG_EXTENSIONS = (".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp")
Test = Callable[[str], bool] | None


class NoExamplesError(FileError, FileNotFoundError):
    """A folder lacks the classes or the files that a data set needs."""


def has_file_allowed_extension(filename: str, extensions: Any) -> bool:
    return filename.lower().endswith(extensions if isinstance(extensions, str) else tuple(extensions))


def is_image_file(filename: str) -> bool:
    return has_file_allowed_extension(filename, IMG_EXTENSIONS)


def pil_loader(path: StrPath) -> Any:
    """An image file as a PIL image in RGB."""
    with pillow().open(path) as image:
        return image.convert("RGB")


default_loader = pil_loader


def find_classes(directory: StrPath) -> tuple[list[str], dict[str, int]]:
    """The names of the folders in `directory`, sorted, and each one's number."""
    if not (classes := sorted(list_dir(directory))):
        raise NoExamplesError(f"{directory} has no folders; put each class's files in a folder of its name")
    return classes, {name: number for number, name in enumerate(classes)}


def make_dataset(
    directory: StrPath,
    class_to_idx: dict[str, int] | None = None,
    extensions: Any = None,
    is_valid_file: Test = None,
    allow_empty: bool = False,
) -> list[tuple[str, int]]:
    """The path and the class of each file with one of the `extensions`, or that `is_valid_file` passes."""
    if (extensions is None) == (is_valid_file is None):
        raise ArgumentError("give either extensions or is_valid_file")
    is_wanted = is_valid_file or (lambda path: has_file_allowed_extension(path, extensions))
    samples = []
    for name, number in sorted((class_to_idx or find_classes(directory)[1]).items()):
        top = os.path.join(os.path.expanduser(directory), name)
        folders = sorted(os.walk(top, followlinks=True))
        paths = [os.path.join(folder, file) for folder, _, files in folders for file in sorted(files)]
        if not (paths := list(filter(is_wanted, paths))) and not allow_empty:
            raise NoExamplesError(f"{top} has no usable file; remove that folder, or pass allow_empty=True")
        samples += [(path, number) for path in paths]
    return samples


class DatasetFolder(VisionDataset):
    """Each folder in `root` is a class, and `loader(path)` reads an example. See `make_dataset`."""

    def __init__(
        self,
        root: StrPath,
        loader: Callable[[str], Any],
        extensions: Any = None,
        transform: Change = None,
        target_transform: Change = None,
        is_valid_file: Test = None,
        allow_empty: bool = False,
    ) -> None:
        super().__init__(root, transform=transform, target_transform=target_transform)
        self.loader, self.extensions = loader, extensions
        self.classes, self.class_to_idx = self.find_classes(self.root)
        self.samples = self.make_dataset(self.root, self.class_to_idx, extensions, is_valid_file, allow_empty)
        self.targets = [target for _, target in self.samples]

    find_classes, make_dataset = staticmethod(find_classes), staticmethod(make_dataset)

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        path, target = self.samples[index]
        return self._example(self.loader(path), target)


class ImageFolder(DatasetFolder):
    """Each folder in `root` is a class, with its images at any depth."""

    def __init__(
        self,
        root: StrPath,
        transform: Change = None,
        target_transform: Change = None,
        loader: Callable[[str], Any] = default_loader,
        is_valid_file: Test = None,
        allow_empty: bool = False,
    ) -> None:
        extensions = None if is_valid_file else IMG_EXTENSIONS
        super().__init__(root, loader, extensions, transform, target_transform, is_valid_file, allow_empty)
        self.imgs = self.samples
