"""How a set of pictures is laid out: which part each is in, and where its label is."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import Any

from ...errors import ArgumentError
from ..array_files import is_array_file, is_named_as_target, npy_shape
from ..named_splits import (
    TEST,
    TRAIN,
    UNLABELLED,
    VALIDATION,
    Parts,
    find_parts,
    first_folders,
    held_by_name_note,
    part_hinted,
    part_named,
    words_of,
)
from ..options import OptionError, Options, listing, quoted
from ..sources import File
from .class_list import ListedFolders
from .label_tables import Known, Labels, LabelTable, label_columns, labels_in, read_label_tables
from .pixels import is_image_file

_PARTS = (TRAIN, "others", VALIDATION, UNLABELLED, TEST)  # a picture that is put in two is in the later
_CLASS_IN_NAME = re.compile(r"([^\W\d_]\D*?)[\W_]*\d+\)?")
_CAMERA_WORDS = {"img", "image", "dsc", "dscn", "dscf", "pxl", "photo", "pic", "picture", "screenshot", "p"}
_BATCH = re.compile(
    r"(.*[\W_])?(part|batch|fold(er)?|shard|chunk|images?|imgs?|set|data)[\W_]*\d+", re.IGNORECASE
)
_FEW = 10  # pictures beside other data are its figures
_INPUT = re.compile(r"(jpeg|rgb|input)?(images?|imgs?)|inputs?|rgb")
_ANSWER = re.compile(r"labels?|annotations?|gts?|groundtruths?|segmentations?(class|object)?|trimaps?")
# These name classes too, as in mask/ and face/, so they count only beside a folder such as images/.
_MAYBE_ANSWER = re.compile(r"masks?|segs?|targets?|outputs?|depths?")


def is_picture_array(file: File, channels: int = 3) -> bool:
    """Whether an npy file has the shape of one picture."""
    shape = npy_shape(file) if file.suffix == ".npy" else ()
    return len(shape) == 2 or (len(shape) == 3 and (shape[2] <= 4 or shape[0] in (1, channels)))


def pictures_among(files: Sequence[File]) -> list[File]:
    return list(filter(is_image_file, files)) or list(filter(is_picture_array, files))


def is_picture_set(files: list[File], options: Options) -> bool:
    """Whether the pictures among these files are the data, and not its illustrations."""
    pictures = list(filter(is_image_file, files))
    arrays = list(filter(is_array_file, files))
    if len(arrays) > max(6, len(pictures)):  # more than inputs and targets in three parts
        plain = (re.sub(r"\d+", "", each.name) for each in arrays)
        return not any(map(is_named_as_target, plain)) and all(map(is_picture_array, arrays[:20]))
    taken = set(pictures)
    others = [each for each in files if each not in taken]
    if not pictures or not others:
        return bool(pictures)
    if options.task == "language" or options.text or options.tokenizer:
        return False
    folders = {PurePosixPath(each.name).parent for each in pictures}
    is_more = 1.5 * len(pictures) >= max(Counter(each.suffix for each in others).values())
    if is_more and (len(pictures) >= _FEW or (len(folders) > 1 and not options.target)):
        return True
    return bool(read_label_tables(others, dict.fromkeys(pictures, TRAIN), options)[0])


class Layout:
    """`known` is given for a set that must be read as an earlier one was."""

    def __init__(self, files: list[File], options: Options, known: Known | None) -> None:
        self.options, self._known, self.pictures = options, known, pictures_among(files)
        folders = {each.name: PurePosixPath(each.name).parts[:-1] for each in self.pictures}
        classes = set(known.classes or []) if known else set[str]()
        outermost = set(first_folders(folders, ()).values())
        were_classes = outermost <= classes and any(part_hinted(f"{each}/") for each in outermost)
        is_named = options.split != "random" and not were_classes
        self.listed = listed = ListedFolders.among(files, self.pictures)
        self._named = Parts(self.pictures)
        if listed and options.split != "random":
            self._named = listed.parts()
        elif is_named:
            self._named = find_parts(self.pictures)
        self._parts = {each: part for part in _PARTS for each in getattr(self._named, part)}
        others = [each for each in files if each not in self._parts and not (listed and each is listed.file)]
        self.tables, self._reasons = read_label_tables(others, self._parts, options)
        self.strays = [each for each in others if all(each is not table.file for table in self.tables)]
        self._row_parts = {each: [TRAIN] * len(each.pictures) for each in self.tables}
        if is_named:
            self._take_parts_from_tables()

    def _take_parts_from_tables(self) -> None:
        named = find_parts([each.file for each in self.tables])
        held = dict.fromkeys(named.validation, VALIDATION) | dict.fromkeys(named.test, TEST)
        for each in self.tables:
            is_form = "submission" in words_of(each.file.name) and len(self.tables) > 1
            rows = each.parts or [TEST if is_form else held.get(each.file, TRAIN)] * len(each.pictures)
            self._row_parts[each] = rows
            for picture, part in zip(each.pictures, rows, strict=True):
                if picture:
                    was = self._parts[picture]
                    was = TRAIN if was == "others" and each.file not in named.others else was
                    self._parts[picture] = max(was, part, key=_PARTS.index)

    def part(self, name: str) -> list[File]:
        return [each for each in self.pictures if self._parts[each] == name]

    def guessed_split(self, held: list[File]) -> list[str]:
        """A note, if these are held out by their name though nothing is named for training."""
        is_guess = not self._named.names_training and len(self._named.train) < len(self.pictures)
        return [held_by_name_note(each.name for each in held)] * is_guess

    def labels(self) -> Labels:
        """From a table, or else from the folders, or else from the files' names."""
        options, known = self.options, self._known
        if not self.pictures:
            return Labels({}, known or Known("folders", ["label"], []))
        left_out, folders = set(self.part("others")), self._from_folders()
        tables = [each for each in self.tables if each.others and not left_out.issuperset(each.pictures)]
        wants_table = options.target or options.task == "regression" or (known and known.classes is None)
        if tables and (wants_table or not folders or self._outranks_folders(tables, folders)):
            return labels_in(tables, options, known)
        if wants_table:
            wanted = options.target or (known and ",".join(known.names))
            why = "; ".join(self._reasons[:3]) or "there is none"
            raise OptionError(
                f"{f'the target {quoted(wanted)}' if wanted else 'regression'} needs a table beside the "
                f"images, with a column of their names, such as {quoted(self.pictures[0].name)}; but {why}"
                + ". To learn from a table alone, give its own path."
                * bool(self._reasons),
                "target" if wanted else "task",
            )
        if folders and not (known or self.listed):
            self._check_inner_folders(folders)
        if labels := folders or self._from_names():
            self._add_held_out_labels(labels)
            if not known and self._cover_training(tables):
                labels.guesses.append(
                    f"The classes are the folders. To predict a column of {quoted(tables[0].file.name)} "
                    "instead, name it in the option target."
                )
            return labels
        tried = "".join(f"; {reason}" for reason in self._reasons[:2])
        problem = (
            "images need a folder for each class, as in cats/1.png and dogs/1.png, or a table of their names "
            f"and labels. These are all in one: {listing((f.name for f in self.part(TRAIN)), 3)}{tried}"
        )
        if len(self.part(TRAIN)) == len(self.pictures):
            raise ArgumentError(problem)
        raise OptionError(
            f"{problem}. If the folders named for training and testing are classes, set the option split to "
            "random",
            "split",
        )

    def _cover_training(self, tables: list[LabelTable]) -> bool:
        train = set(self.part(TRAIN))
        return 2 * len(train & {file for each in tables for file in each.pictures}) >= max(1, len(train))

    def _add_held_out_labels(self, labels: Labels) -> None:
        """Training images in class folders often come with one folder of others, and a table for those."""
        classes = set(labels.known.classes or [])
        for each in self.tables:
            column = next((name for name in each.others if set(each.table.cells[name]) <= classes), None)
            rows = zip(each.pictures, each.table.cells[column], strict=True) if column else ()
            if more := {file: label for file, label in rows if file and file not in labels.of}:
                labels.of |= more
                labels.tables.append(each)

    def _outranks_folders(self, tables: list[LabelTable], folders: Labels) -> bool:
        if not self._cover_training(tables):
            return False
        if self._known:
            return self._known.source == "table" and any(
                label_columns(each) or each.table.match(self._known.names[0]) for each in tables
            )
        return all(map(_BATCH.fullmatch, folders.known.classes or [])) or any(
            not each.problem and (label_columns(each) or "label" in each.file.name.lower()) for each in tables
        )

    def _folders(self, file: File) -> tuple[str, ...]:
        return self._named.folders.get(file.name, PurePosixPath(file.name).parts[:-1])

    def _from_folders(self) -> Labels | None:
        if self.listed:
            return self.listed.labels(is_split=self.options.split != "random")
        classes, of = list(self._known.classes or []) if self._known else [], dict[File, Any]()
        for name in _PARTS:
            part = getattr(self._named, name)
            found = first_folders({each.name: self._folders(each) for each in part}, classes)
            of |= {each: found[each.name] for each in part if found[each.name]}
            if not (classes := classes or sorted(set(of.values()))):
                return None
        return Labels(of, Known("folders", ["label"], classes)) if of else None

    def _check_inner_folders(self, labels: Labels) -> None:
        """The outer folders may be a split under names that are not known here."""
        inner = defaultdict[str, set[str]](set)
        for file, label in labels.of.items():
            inner[label].update(self._folders(file)[self._folders(file).index(label) + 1 :][:1])
        fullest = max(inner.values(), key=len)
        if len(fullest) < 2 or self.options.split == "random" or self._named.names_training:
            return
        doubt = f"the classes could be {listing(inner)}, or else {listing(sorted(fullest))}"
        cure = "For the latter, name the outer folders train and test"
        if any(part_named(name) == TRAIN and each == fullest for name, each in inner.items()) and all(
            each <= fullest for each in inner.values()
        ):
            raise ArgumentError(f"{doubt}. {cure}; for the former, set the option split to random.")
        if len(inner) > 1 and all(each == fullest for each in inner.values()):
            labels.guesses.append(f"The outer folders are taken, though {doubt}. {cure}.")

    def _from_names(self) -> Labels | None:
        """Labels from the files' names, as in cat.1.jpg and dog.2.jpg."""
        of: dict[File, Any] = {}
        for file in self.pictures:
            if match := _CLASS_IN_NAME.fullmatch(PurePosixPath(file.name).stem):
                first, _, rest = match[1].partition("_")
                label = rest if self._named.names_training and part_named(first) else match[1]
                of |= {file: label} if label and not set(words_of(label)) & _CAMERA_WORDS else {}
        if self._known:
            is_known = not set(of.values()).isdisjoint(self._known.classes or [])
            return Labels(of, self._known) if is_known else None
        train = self.part(TRAIN)
        counts = Counter(of[each] for each in train if each in of)
        if not 2 <= len(counts) <= len(train) / 3 or counts.total() < 0.9 * len(train):
            return None
        example = next(each for each in train if each in of)
        note = f"The classes are read from file names, as {quoted(of[example])} from {quoted(example.name)}."
        return Labels(of, Known("names", ["label"], sorted(counts)), guesses=[note])

    def labelled(self, pictures: list[File], labels: Labels, warnings: list[str]) -> list[File]:
        """The images that have a label, with a warning that names the others."""
        if lacking := [each.name for each in pictures if each not in labels.of]:
            where = listing(each.file.name for each in labels.tables) or "their names"
            is_by_folder = labels.known.source == "folders"
            why = "are in no class's folder" if is_by_folder else f"have no label in {where}"
            warnings.append(f"Left out images that {why}: {listing(lacking)}.")
        return [each for each in pictures if each in labels.of]

    def notes(self, labels: Labels, parts: list[str]) -> list[str]:
        """Warnings about the files, and the rows of these parts, that are not used."""
        notes = []
        for each in labels.tables:
            notes += [note for note in each.table.warnings if "no header" not in note]
            rows = zip(each.table.cells[each.column], each.pictures, self._row_parts[each], strict=True)
            if lacking := [cell for cell, picture, part in rows if not picture and part in parts]:
                notes.append(f"Left out rows of {quoted(each.file.name)} with no image: {listing(lacking)}.")
        if self.strays:
            names = listing(each.name for each in self.strays)
            notes.append(f"Left out files that are not images, and do not name them: {names}.")
        return notes

    def rows(self, part: str, warnings: list[str]) -> tuple[list[File | None], dict[str, list[Any]]]:
        """The pictures of a part in the order of their tables, and the columns that say which is which.

        A table's row that has no picture keeps its place, with None.
        """
        pictures, records, seen = list[File | None](), list[dict[str, str]](), set[File]()
        for each in sorted(self.tables, key=lambda each: -len(each.table.names)):
            fresh = {file for file in each.pictures if file and self._parts[file] == part} - seen
            if not fresh or each.problem:
                continue
            lacking, names = [], each.table.names
            rows = zip(*each.table.cells.values(), strict=True)
            for picture, stated, cells in zip(each.pictures, self._row_parts[each], rows, strict=True):
                if picture in fresh if picture else stated == part:
                    pictures.append(picture)
                    records.append(dict(zip(names, cells, strict=True)))
                    lacking += [] if picture else [records[-1][each.column]]
            seen |= fresh
            if lacking:
                warnings.append(f"Rows of {quoted(each.file.name)} have no image: {listing(lacking)}.")
        pictures += [each for each in self.part(part) if each not in seen]
        records += [{}] * (len(pictures) - len(records))
        names = list(dict.fromkeys(name for record in records for name in record))
        keys = {"file path" if "file" in names else "file": [each.name if each else "" for each in pictures]}
        return pictures, keys | {name: [record.get(name, "") for record in records] for name in names}


def refuse_pairs(pictures: Sequence[File]) -> None:
    """Refuses paired images. Classes reuse names such as 1.png, so a folder must also be named as targets."""
    topics = {folder: list(map(_topic, folder.split("/"))) for folder in set(map(_folder, pictures))}
    answering = {folder for folder, path in topics.items() if any(map(_names_answers, path))}
    if not answering:
        return
    above = {topic for folder in answering for topic in topics[folder]}  # images/mask/ may be a class
    others = {folder: set(path) - above for folder, path in topics.items() if folder not in answering}
    asking = {folder for folder, own in others.items() if any(map(_INPUT.fullmatch, own))}
    said = next(filter(_ANSWER.fullmatch, sorted(above)), None)
    names = set[str]().union(*others.values())
    if not asking and said and len(names) == 1 and said not in names.pop():  # unlike label/ and no_label/
        asking = set(others)
    inputs, answers = ([file for file in pictures if _folder(file) in some] for some in (asking, answering))
    named = {_key(file): file for file in inputs}
    pairs = [(named[key], file) for file in answers if (key := _key(file)) in named]
    if len(pairs) >= max(2, 0.8 * min(len(inputs), len(answers))):
        first, second = (quoted(file.name) for file in pairs[0])
        raise OptionError(
            f"the images come in pairs, such as {first} and {second}, as for segmentation. A model here "
            "predicts a class or numbers from an image, and not another image. If these folders are classes "
            "after all, set the option task to classification.",
            "task",
        )


def _folder(file: File) -> str:
    return file.name.rpartition("/")[0]


def _topic(folder: str) -> str:
    return "".join(word for word in words_of(folder) if not part_named(word))


def _names_answers(word: str) -> bool:
    return bool(_ANSWER.fullmatch(word) or _MAYBE_ANSWER.fullmatch(word))


def _key(file: File) -> tuple[str | None, ...]:
    """The same for 1.jpg and 1_mask.png, if they are in the same part."""
    words = words_of(PurePosixPath(file.name).stem)
    kept = (word for word in words if not (_names_answers(word) or _INPUT.fullmatch(word)))
    return part_hinted(_folder(file) + "/"), *kept
