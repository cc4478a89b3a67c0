"""Classes of the visitor's own photos: their entry on the Data card, and the dialog that edits them."""

from __future__ import annotations

from collections.abc import Hashable
from functools import partial

from ... import words
from ...state import Workspace
from ...state.album import MAX_NAME_LENGTH, MIN_EXAMPLES, Photo, PhotoClass
from ...state.album_editor import AlbumEditor
from ...ui import Child, View, controls, h, icon, pictures
from ..camera import camera_controls, camera_problem, destination, preview

_LATEST = 15  # thumbnails of a class, until all are asked for
_ON_CARD, _CLASSES_ON_CARD = 3, 6


def _thumbnail(photo: Photo) -> Child:
    return pictures.canvas("snapshot", "", blob=photo.blob)


def _colour(place: int) -> str:
    return f"--class:var(--c{place % pictures.COLOURS})"


class ClassesEntry(View):
    """A button that opens the editor; and the classes, once they are the data."""

    def __init__(self, work: Workspace) -> None:
        super().__init__(work)
        self.editor = AlbumEditor(work)
        work.on("change", self._read_when_closed)

    def _read_when_closed(self) -> None:
        async def read() -> None:
            if self._is_due:  # still
                await self.editor.read()

        if (
            not (self._is_open or self.editor.is_current) and self.editor.is_in_use
        ):  # a new set was left empty
            self.editor.follow()
        if self._is_due:
            self.work.spawn(read())

    @property
    def _is_due(self) -> bool:
        return not self._is_open and self.editor.wants_reading

    @property
    def _is_open(self) -> bool:
        return isinstance(self.work.layout.dialog, ClassesDialog)

    async def open(self) -> None:
        await self.editor.open()
        self.work.layout.show_dialog(ClassesDialog(self.work, self.editor))

    def stamp(self) -> Hashable:
        return self.work.choice.hash, id(self.editor.album)

    async def probe(self) -> None:
        if self.editor.is_in_use:
            await self.editor.show()

    def render(self) -> Child:
        editor = self.editor
        help = "Make classes, and fill each from your camera or from files."
        if not (editor.is_in_use or editor.can_open_data):
            return controls.button("Your own photos", self.open, help, icon="camera", kind="inviting")
        classes = editor.album.classes if editor.is_in_use and editor.is_current else ()
        rows = (
            h(
                "li",
                h("span.class-name", each.label),
                h("span.muted", f"{len(each.photos):,}"),
                h("span.latest", map(_thumbnail, each.photos[-_ON_CARD:])),
                style=_colour(place),
            )
            for place, each in enumerate(classes[:_CLASSES_ON_CARD])
        )
        more = len(classes) > _CLASSES_ON_CARD and h(
            "li.muted", f"and {len(classes) - _CLASSES_ON_CARD} more"
        )
        button = controls.button("Edit the classes", self.open, help, icon="camera", kind="inviting")
        return bool(classes) and h("ul.class-summary", rows, more, aria_label="Your classes"), button


class ClassesDialog(View):
    title = "Your own photos"

    def __init__(self, work: Workspace, editor: AlbumEditor) -> None:
        super().__init__(work)
        self.editor = editor
        self.expanded: int | None = None  # the class that shows all its pictures
        self.added: int | None = None
        self._cards: dict[int, ClassCard] = {}

    def render(self) -> Child:
        work, editor = self.work, self.editor
        self._cards = {
            each.number: self._cards.get(each.number) or ClassCard(self, each.number)
            for each in editor.album.classes
        }
        adding = (
            controls.button("Add a class", self._add_class, "One more thing to tell apart.", icon="plus"),
            controls.file_button(
                "Add folders",
                partial(editor.add_files, None),
                "Choose a folder that has a folder for each class. You can also drop one here, or its zip.",
                icon="folder",
                kind="quiet",
                folder=True,
            ),
        )
        camera = h(
            "div.camera-side",
            preview(work),
            h("div.camera-about", h("div.row", camera_controls(work)), destination(work, is_kept=True)),
        )
        return h(
            "div.classes-editor",
            camera,
            h("div.class-cards", camera_problem(work), list(self._cards.values()), h("div.row", adding)),
            self._footer(),
            on_files=partial(editor.add_files, None),
        )

    def _footer(self) -> Child:
        editor, album = self.editor, self.editor.album
        count, lack = len(album.photos), album.lack
        tools = (
            controls.button(
                "Undo",
                editor.undo,
                "Take back the last change to the classes (Ctrl Z).",
                icon="undo",
                kind="quiet.bare",
                disabled=not editor.undone,
                aria_keyshortcuts="Control+Z",
            ),
            controls.button(
                "Redo",
                editor.redo,
                "Make that change again (Ctrl Shift Z).",
                icon="redo",
                kind="quiet.bare",
                disabled=not editor.redone,
                aria_keyshortcuts="Control+Shift+Z",
            ),
            controls.button(
                "Download",
                editor.download,
                "A zip with a folder for each class. This page and the command line both read it.",
                icon="download",
                kind="quiet",
                disabled=not count,
            ),
            controls.button(
                "New set",
                editor.start_anew,
                "Begin with empty classes. These ones stay under My work.",
                kind="quiet",
                disabled=not count,
            ),
        )
        ready = f"Ready: {words.plural(count, 'picture')} in {words.plural(len(album.classes), 'class')}."
        help = "Learn to tell these classes apart, and then try it on the camera."
        return h(
            "div.classes-footer",
            h("div.row", tools),
            h("p.readiness", icon("info" if lack else "check"), h("span", lack or ready)),
            controls.button(
                "Train on these", self._train, help, icon="play", kind="primary", disabled=bool(lack)
            ),
        )

    def _add_class(self) -> None:
        self.editor.add_class()
        self.added = self.editor.album.classes[-1].number

    async def _train(self) -> None:
        work = self.work
        work.layout.dialog = None
        await self.editor.read()
        if self.editor.is_current and work.data is not None:
            work.spawn(work.training.train())


class ClassCard(View):
    """A view of its own, so that a new picture sends the browser nothing of the other classes."""

    def __init__(self, dialog: ClassesDialog, number: int) -> None:
        super().__init__(dialog.work)
        self._dialog, self._editor, self._number = dialog, dialog.editor, number

    def render(self) -> Child:
        editor, number = self._editor, self._number
        if (found := editor.album.find(number)) is None:
            return None
        name = h(
            "input",
            type="text",
            value=found.name,
            placeholder=PhotoClass(number).label,
            maxlength=max(MAX_NAME_LENGTH, len(found.name)),
            autocomplete="off",
            autofocus=number == self._dialog.added,
            aria_label=f"Name of class {number}",
            aria_invalid=found.label in editor.album.twins,
            help="What the model will call it.",
            on_change=partial(editor.rename, number),
        )
        delete = controls.button(
            f"Delete class {number}",
            partial(editor.delete_class, number),
            "Delete this class and its pictures. Undo brings it back.",
            icon="trash",
            kind="quiet.bare",
        )
        files = controls.file_button(
            "Add files",
            partial(editor.add_files, number),
            "Choose pictures for this class, or a zip of them. You can also drop them on it.",
            icon="upload",
            key=f"files {number}",
        )
        return h(
            "section.class-card",
            h("div.class-head", name, h("span.count", words.plural(len(found.photos), "picture")), delete),
            h("div.class-sources", self._recorder(), files),
            self._photos(found),
            aria_label=f"Class {number}",
            style=_colour(editor.album.classes.index(found)),
            on_files=partial(editor.add_files, number),
        )

    def _recorder(self) -> Child:
        camera = self.work.layout.camera
        if not camera.is_wanted:
            return controls.button("Use the camera", camera.turn_on, "Turn the camera on.", icon="camera")
        help = "Hold it, or hold Space on it, and move the thing about. A tap takes one picture."
        return controls.button(
            "Hold to record", None, help, icon="camera", kind="recorder", on_hold=self._record
        )

    def _record(self, is_first: bool, blob: int, frame: str) -> None:
        self._dialog.expanded = None
        self._editor.add_frame(self._number, is_first, blob, frame)

    def _photos(self, found: PhotoClass) -> Child:
        if not found.photos:
            return h("p.no-photos", f"Record or drop {MIN_EXAMPLES} pictures or more")
        is_expanded, has_more = self._dialog.expanded == found.number, len(found.photos) > _LATEST + 1
        shown = found.photos[-_LATEST:] if has_more and not is_expanded else found.photos
        tiles = (
            h(
                "button.photo-tile",
                _thumbnail(each),
                type="button",
                key=f"photo {each.blob}",
                aria_label=f"Remove {each.name}",
                title=f"Remove {each.name}",
                on_click=partial(self._editor.remove, found.number, each),
            )
            for each in reversed(shown)
        )
        more = has_more and h(
            "button.more-photos",
            "Fewer" if is_expanded else f"{len(found.photos) - _LATEST:,} more",
            type="button",
            key="more",
            aria_expanded=is_expanded,
            help="Show all the pictures of this class, or only the latest.",
            on_click=partial(self._dialog.set, "expanded", None if is_expanded else found.number),
        )
        return h("div.photo-tiles", tiles, more, help="The latest first. Click a picture to remove it.")
