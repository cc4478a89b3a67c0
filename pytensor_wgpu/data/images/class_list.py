"""classes.json, which states what class folders cannot: the exact names, and which pictures are one burst."""

from __future__ import annotations

import json
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from ...errors import ArgumentError
from ...schema import SchemaError, structure
from ..named_splits import Parts
from ..options import listing, quoted
from ..sources import File
from .label_tables import Known, Labels

FILE_NAME, FORMAT, VERSION = "classes.json", "pytensor-wgpu classes", 1
_EVERY = 5  # one in so many is held out
_MIN_FRAMES = 3  # of a burst whose end can be held out
_MIN_BURSTS = 4  # of a class that can spare a whole one
_SHARES = (0.1, 0.35)  # of a class's frames that whole bursts may take


@dataclass
class ListedClass:
    """Without a `name`, it has its folder's. `number` counts the classes as they were made."""

    folder: str
    name: str = ""
    number: int = 0


@dataclass
class ClassList:
    """Paths start at the list's own folder. `bursts` has the frames of each, in the order of taking."""

    classes: list[ListedClass]
    bursts: list[list[str]] = field(default_factory=list)
    validation: list[str] = field(default_factory=list)
    version: int = VERSION

    def to_bytes(self) -> bytes:
        saved = {"format": FORMAT} | vars(self) | {"classes": [vars(each) for each in self.classes]}
        return json.dumps(saved, ensure_ascii=False).encode()

    @classmethod
    def read(cls, file: File) -> ClassList | None:
        """None for another program's file of that name."""
        if file.name.rpartition("/")[2] != FILE_NAME or FORMAT.encode() not in (content := file.read()):
            return None
        try:
            found = structure(json.loads(content), cls, extra_keys=True)
        except (SchemaError, ValueError, RecursionError) as error:
            raise ArgumentError(f"{quoted(file.name)} is damaged ({error}). Mend it, or delete it.") from None
        if found.version > VERSION:
            raise ArgumentError(f"{quoted(file.name)} is of version {found.version}; upgrade pytensor-wgpu")
        return found


def _key(path: str) -> str:
    return unicodedata.normalize("NFC", path)  # macOS may store a name in another form


class ListedFolders:
    """The pictures under a class list. Every folder is a class, whatever its name, and listed or not."""

    def __init__(self, file: File, stated: ClassList, pictures: Sequence[File]) -> None:
        self.file, self.stated = file, stated
        paths = {_key(each.name[len(file.name) - len(FILE_NAME) :]): each for each in pictures}
        self.folders = {each: path.partition("/")[0] for path, each in paths.items() if "/" in path}
        self.listed = {_key(each.folder): each for each in stated.classes}
        self.validation = {paths[path] for path in map(_key, stated.validation) if path in paths}
        self.bursts = [[paths[path] for path in map(_key, each) if path in paths] for each in stated.bursts]
        self._pictures = pictures

    @classmethod
    def among(cls, files: Sequence[File], pictures: Sequence[File]) -> ListedFolders | None:
        for file in files:
            home = file.name.removesuffix(FILE_NAME)
            is_above = home != file.name and all(each.name.startswith(home) for each in pictures)
            if is_above and (stated := ClassList.read(file)):
                return cls(file, stated, pictures)
        return None

    def name_of(self, folder: str) -> str:
        return (listed.name if (listed := self.listed.get(folder)) and listed.name.strip() else "") or folder

    def labels(self, is_split: bool) -> Labels:
        of = {each: self.name_of(folder) for each, folder in self.folders.items()}
        notes = self._held_out()[1] if is_split else []
        return Labels(of, Known("folders", ["label"], sorted(set(of.values()))), guesses=notes)

    def parts(self) -> Parts:
        held = self._held_out()[0]
        train = [each for each in self._pictures if each not in held]
        return Parts(train, [each for each in self._pictures if each in held], names_training=True)

    def _held_out(self) -> tuple[set[File], list[str]]:
        """The validation part and a note on it; none where a random split will do."""
        if not (self.validation or any(self.bursts)):
            return set(), []
        burst_of = {each: number for number, burst in enumerate(self.bursts) for each in burst}
        groups = defaultdict[str, dict[object, list[File]]](dict)  # by class: bursts, and single pictures
        for each in dict.fromkeys([*burst_of, *self.folders]):
            if each in self.folders:
                groups[self.name_of(self.folders[each])].setdefault(burst_of.get(each, each), []).append(each)
        held, cut = set(self.validation), []
        for name, found in groups.items():
            if all(self.validation.isdisjoint(each) for each in found.values()):
                some, is_cut = _spared(list(found.values()))
                held.update(some)
                cut += [name] * is_cut
        if cut:
            return held, [
                "The scores may be too good: held-out frames are near-copies of training ones. Record "
                f"{_MIN_BURSTS} or more bursts of about equal length for {listing(cut)}."
            ]
        note = "Whole bursts of the camera are held out. In another place or light, expect lower scores."
        return held, [note] * (not held.isdisjoint(burst_of))


def _spared(groups: list[list[File]]) -> tuple[list[File], bool]:
    """A fifth of a class, and whether that took the ends of bursts, whose frames are near-copies.

    The latest burst is never taken whole: it was most likely added to mend a mistake.
    """
    long = [each for each in groups if len(each) >= _MIN_FRAMES]
    short = [file for each in [x for x in groups if len(x) < _MIN_FRAMES][1::_EVERY] for file in each]
    whole = [file for each in long[:-1][1::_EVERY] for file in each]
    if not long or (
        len(long) >= _MIN_BURSTS and _SHARES[0] <= len(whole) / sum(map(len, long)) <= _SHARES[1]
    ):
        return short + whole, False
    return short + [file for each in long for file in each[-round(len(each) / _EVERY) :]], True
