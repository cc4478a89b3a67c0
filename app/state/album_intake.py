"""Reads uploads as photos, or as classes of photos, for the editor."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath
from typing import Any

from pytensor_wgpu.backends.scope import Reservation
from pytensor_wgpu.data import Options, Upload
from pytensor_wgpu.data.images.class_list import ListedFolders
from pytensor_wgpu.data.images.layout import Layout, pictures_among
from pytensor_wgpu.data.named_splits import TRAIN, VALIDATION, described
from pytensor_wgpu.data.sources import File, list_source, open_source
from pytensor_wgpu.errors import ArgumentError

from ..browser import FILE_BYTES
from .album import Album, Photo, PhotoClass

Reserve = Callable[[int, str], Reservation]


@dataclass
class Found:
    """`left_out` names the files that are in no class."""

    album: Album
    left_out: list[str] = field(default_factory=list)

    @property
    def note(self) -> str:
        return f"Left out what is not a picture to learn from: {described(self.left_out)}." * bool(
            self.left_out
        )


class AlbumReader:
    """What it unpacks from an archive counts toward the budget, as the uploads themselves do already."""

    def __init__(self, uploads: Sequence[Upload], reserve: Reserve) -> None:
        self._uploads, self._reserve = {each.name: each for each in uploads}, reserve
        self._files = list_source(uploads, allow_paths=False)
        if not pictures_among(self._files):  # they may be in a Parquet file
            self._files = open_source(uploads, allow_paths=False)
        self._pictures = pictures_among(self._files)

    def as_one_class(self, name: str = "") -> Found:
        self._expect_pictures()
        return self._found({name: self._pictures}, [])

    def as_classes(self, options: Mapping[str, Any]) -> Found:
        """With the classes that training would find."""
        if listed := ListedFolders.among(self._files, self._pictures):
            return self._from_list(listed)
        self._expect_pictures()
        folders = {PurePosixPath(each.name).parent.name for each in self._pictures}
        if len(folders) == 1 and len(self._pictures) == len(self._files) and (name := folders.pop()):
            return self.as_one_class(name)
        layout = Layout(self._files, Options.from_dict(options), None)
        labels, held = layout.labels(), layout.part(VALIDATION)
        if labels.known.classes is None:
            raise ArgumentError("these pictures are labelled with amounts, and the editor holds classes")
        classes = {name: list[File]() for name in labels.known.classes}
        for each in [*layout.part(TRAIN), *held]:
            if each in labels.of:
                classes.setdefault(labels.of[each], []).append(each)
        return self._found(classes, held, [each.file for each in labels.tables])

    def _expect_pictures(self) -> None:
        if not self._pictures:
            raise ArgumentError(f"there is no picture in {described(each.name for each in self._files)}")

    def _photo(self, file: File, **others: Any) -> Photo:
        name = PurePosixPath(file.name).name
        if (upload := self._uploads.get(file.name)) and len(upload.content) == file.size:
            return Photo(name, upload.content, getattr(upload, "reservation", None), **others)
        reservation = self._reserve(file.size + FILE_BYTES, "these pictures")
        return Photo(name, file.read(), reservation, **others)

    def _found(self, classes: dict[str, list[File]], held: list[File], tables: Sequence[File] = ()) -> Found:
        kept, used = set(held), {*tables, *(file for files in classes.values() for file in files)}
        made = (
            PhotoClass(number, name).with_photos(self._photo(each, is_held=each in kept) for each in files)
            for number, (name, files) in enumerate(classes.items(), 1)
        )
        return Found(Album(tuple(made)), [each.name for each in self._files if each not in used])

    def _from_list(self, listed: ListedFolders) -> Found:
        burst_of = {file: number for number, burst in enumerate(listed.bursts, 1) for file in burst}
        photos = {folder: list[Photo]() for folder in listed.listed}
        for file, folder in listed.folders.items():
            photo = self._photo(file, burst=burst_of.get(file), is_held=file in listed.validation)
            photos.setdefault(folder, []).append(photo)
        album = Album(())
        for folder, own in photos.items():
            made, stated = album.new_class(listed.name_of(folder)), listed.listed.get(folder)
            if stated and stated.number > 0 and not album.find(stated.number):
                is_unnamed = made.name == PhotoClass(stated.number).label and not stated.name.strip()
                made = replace(made, number=stated.number, name=stated.name if is_unnamed else made.name)
            album = album.with_class(made.with_photos(own))
        others = [each.name for each in self._files if each not in listed.folders and each is not listed.file]
        return Found(album, others)
