"""Classes of photos that the visitor collects in the page. To the rest of the page they are an upload."""

from __future__ import annotations

import base64
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import count
from unicodedata import normalize

from pytensor_wgpu.backends.scope import Reservation
from pytensor_wgpu.data import Upload
from pytensor_wgpu.data.images.class_list import FILE_NAME, ClassList, ListedClass
from pytensor_wgpu.data.options import listing
from pytensor_wgpu.data.sources import in_memory

from .. import words
from ..browser import CountedUpload, Received

FOLDER = "My photos"
_LIST_PATH = f"{FOLDER}/{FILE_NAME}"
MIN_CLASSES, MIN_EXAMPLES = 2, 3
MAX_NAME_LENGTH = 60  # characters that can be typed
_MAX_STEP_BYTES = 240  # of a file's or a folder's name; most disks take 255
# What some disk refuses, or what the reader would skip as litter.
_UNSAFE = re.compile(
    r'[\x00-\x1f\x7f%/\\:*?"<>|]|^[ .~$]|[ .]$|^(?=(con|prn|aux|nul|com\d|lpt\d)(\.|$)).'
    r"|^(?=(__macosx|__pycache__|thumbs\.db|desktop\.ini|lost\+found|system volume information)$).",
    re.IGNORECASE,
)


@dataclass(eq=False)
class Photo:
    """
    Attributes:
        burst: the same for the frames of one press of the button; None for a file.
        is_held: whether it came in a validation part, where it stays.
        blob: the number of the browser's copy, which gives its thumbnail and is what gets stored.
    """

    name: str
    content: bytes
    reservation: Reservation | None = None
    burst: int | None = None
    is_held: bool = False
    blob: int | None = None


@dataclass(frozen=True)
class PhotoClass:
    """`name` is as it was typed. `number` stays when other classes go."""

    number: int
    name: str = ""
    photos: tuple[Photo, ...] = ()

    @property
    def label(self) -> str:
        return self.name if self.name.strip() else f"Class {self.number}"

    def with_photos(self, photos: Iterable[Photo]) -> PhotoClass:
        """Gives those photos names that no other in the class has."""
        photos, taken = tuple(photos), {_disk_key(each.name) for each in self.photos}
        for each in photos:
            stem, dot, suffix = each.name.rpartition(".")
            each.name = _unused(stem, dot + suffix, taken)
        return replace(self, photos=self.photos + photos)


class AlbumFiles(Received):
    """The browser joins its own copies of the photos, so storing them sends only their list."""

    album: Album


@dataclass(frozen=True)
class Album:
    classes: tuple[PhotoClass, ...] = (PhotoClass(1), PhotoClass(2))

    @property
    def photos(self) -> list[Photo]:
        return [photo for each in self.classes for photo in each.photos]

    @property
    def next_burst(self) -> int:
        return max((each.burst or 0 for each in self.photos), default=0) + 1

    def find(self, number: int) -> PhotoClass | None:
        return next((each for each in self.classes if each.number == number), None)

    def with_class(self, changed: PhotoClass) -> Album:
        """In place of the class of its number, or else at the end."""
        classes = {each.number: each for each in self.classes} | {changed.number: changed}
        return Album(tuple(classes.values()))

    def without(self, number: int) -> Album:
        return Album(tuple(each for each in self.classes if each.number != number))

    def new_class(self, name: str = "") -> PhotoClass:
        return PhotoClass(max((each.number for each in self.classes), default=0) + 1, name)

    @property
    def twins(self) -> list[str]:
        """The names that several classes have."""
        return [name for name, times in Counter(each.label for each in self.classes).items() if times > 1]

    @property
    def lack(self) -> str:
        """What has to be done before a model can learn from it; empty if nothing."""
        if len(self.classes) < MIN_CLASSES:
            return "Add a class: a model needs two to tell apart."
        if self.twins:
            return f"Several classes have the name {listing(self.twins)}. Give each its own."
        if not self.photos:
            return f"Add at least {MIN_EXAMPLES} pictures to each class. Twenty or more work better."
        short = [each for each in self.classes if len(each.photos) < MIN_EXAMPLES]
        if len(short) == 1:
            more = words.plural(MIN_EXAMPLES - len(short[0].photos), "more picture")
            cure = ", or delete that class" * (len(self.classes) > MIN_CLASSES)
            return f"Add at least {more} to {listing([short[0].label])}{cure}."
        return f"{listing(each.label for each in short)} need {MIN_EXAMPLES} pictures each." if short else ""

    def to_files(self) -> AlbumFiles:
        """A folder for each class, and their list. Every photo must have its `blob`."""
        files, listed, taken = AlbumFiles(), ClassList([]), {FILE_NAME}
        bursts: dict[int, list[str]] = {}
        for each in self.classes:
            folder = _unused(each.label, "", taken, _escaped)
            is_plain = each.name.strip() or folder == each.label
            listed.classes.append(ListedClass(folder, each.name if is_plain else each.label, each.number))
            for photo in each.photos:
                path = f"{folder}/{photo.name}"
                files.append(CountedUpload(f"{FOLDER}/{path}", photo.content, reservation=photo.reservation))
                if photo.burst is not None:
                    bursts.setdefault(photo.burst, []).append(path)
                if photo.is_held:
                    listed.validation.append(path)
        listed.bursts = list(bursts.values())
        files.append(Upload(_LIST_PATH, listed.to_bytes()))
        files.album = self
        files.files = {
            "files": [[each.name, len(each.content)] for each in files],
            "parts": [each.blob for each in self.photos],
            "bytes": base64.b64encode(files[-1].content).decode(),
        }
        return files


def is_album(uploads: Sequence[Upload]) -> bool:
    """Whether they are as `Album.to_files` makes them, as a download is that was unpacked and dropped."""
    return _list_among(uploads) is not None


def _list_among(uploads: Sequence[Upload]) -> Upload | None:
    return next((each for each in reversed(uploads) if each.name == _LIST_PATH), None)


def class_labels(uploads: Sequence[Upload]) -> list[str]:
    """In the editor's order; none if they are no album."""
    listed = (file := _list_among(uploads)) and ClassList.read(in_memory(FILE_NAME, file.content))
    return [each.name if each.name.strip() else each.folder for each in listed.classes] if listed else []


def _escaped(name: str) -> str:
    """As in a web address, so that different names stay different."""
    return _UNSAFE.sub(lambda match: f"%{ord(match[0]):02X}", name)


def _plain(name: str) -> str:
    return _UNSAFE.sub("_", name)


def _disk_key(name: str) -> str:
    return normalize("NFC", name).casefold()


def _unused(stem: str, suffix: str, taken: set[str], safe: Callable[[str], str] = _plain) -> str:
    """A name that any disk can hold beside those `taken`, to which it is added."""
    stem = safe(stem.encode(errors="replace")[:_MAX_STEP_BYTES].decode(errors="ignore"))
    stem = stem.encode()[:_MAX_STEP_BYTES].decode(errors="ignore")
    names = (f"{stem}{f' ({copy})' * (copy > 1)}{suffix}" for copy in count(1))
    name = next(each for each in names if _disk_key(each) not in taken)
    taken.add(_disk_key(name))
    return name
