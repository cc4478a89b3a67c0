"""The dialog that gets a pretrained model: a known one, one of the site's, any on the hub, or a folder."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Awaitable, Callable
from functools import partial

from pytensor_wgpu.errors import ArgumentError
from pytensor_wgpu.files import hub
from pytensor_wgpu.site import hosted

from .. import words
from ..browser import Files
from ..state import Workspace, model_files
from ..ui import Child, View, controls, h


class PretrainedDialog(View):
    """
    Attributes:
        takes: the kind of model that it accepts: "images", "text" or "prompts".
        name: what is typed for the hub.
    """

    intro = hub_help = folder_help = ""

    def __init__(self, work: Workspace, takes: str, name: str = "") -> None:
        super().__init__(work)
        self.takes, self.name = takes, name
        self._is_opening = False

    @abstractmethod
    async def take(self, files: hub.Fetched) -> None:
        """Uses the model that was chosen."""

    async def fetch(self, name: str) -> hub.Fetched:
        return await model_files.fetch(self.work, name, self.takes)

    def offers(self) -> list[Child]:
        """The site's own models come first, since they need no other origin."""
        found = [
            (name, each.nbytes, "From this site's own files.")
            for name, each in model_files.included(self.takes).items()
        ]
        found += [(name, x.nbytes, x.about) for name, x in model_files.KNOWN.items() if x.takes == self.takes]
        return [
            self.offer(name, model_files.title_of(name), about, partial(self._open_named, name), nbytes)
            for name, nbytes, about in found
        ]

    def offer(
        self, name: str | None, title: str, about: str, use: Callable[[], object], nbytes: int
    ) -> Child:
        work = self.work
        is_in_use = self.takes != "prompts" and work.data is not None and work.encoders.name == name
        is_at_hand = name is None or work.encoders.has(name)
        label = "Use" if is_at_hand else f"Download {words.size(nbytes)}"
        is_hosted = name == model_files.DEFAULT and hosted.has_encoder()
        is_remote = not (is_at_hand or is_hosted) and str(name).startswith(hub.PREFIX)
        help = about + " It comes from huggingface.co." * is_remote
        return h(
            "li",
            h("div", h("strong", title), h("p.muted", about)),
            h("span.badge.input", "In use")
            if is_in_use
            else controls.button(label, use, help, kind="small", aria_label=f"{label}: {title}"),
            key=title,
        )

    def render(self) -> Child:
        if self._is_opening:
            return h(
                "p.empty",
                f"{self.work.busy or 'Opening'}…",
                role="progressbar",
                aria_label="Opening the model",
            )
        offers = self.offers()
        return h(
            "div.narrow.pretrained",
            h("p", self.intro),
            offers and h("ul.offers", offers),
            h(
                "div.from-hub",
                controls.text(
                    "Name on the Hugging Face hub",
                    self.name,
                    partial(self.set, "name"),
                    self.hub_help,
                    placeholder="owner/model",
                ),
                controls.button(
                    "Download", self._open_typed, "Fetches it from huggingface.co.", icon="download"
                ),
            ),
            controls.file_button(
                "Choose a folder",
                lambda files: self._open(partial(self._from_folder, files)),
                self.folder_help,
                folder=True,
                icon="folder",
            ),
        )

    async def _open_typed(self) -> None:
        if not self.name.strip():
            raise ArgumentError("type the model's name first, as the hub shows it: owner/model")
        await self._open_named(model_files.hub_name(self.name))

    async def _open_named(self, name: str) -> None:
        await self._open(partial(self.fetch, name))

    async def _open(self, fetch: Callable[[], Awaitable[hub.Fetched]]) -> None:
        """Closing the dialog meanwhile leaves the work as it is."""
        layout = self.work.layout
        if self._is_opening:
            return
        self._is_opening = True
        try:
            files = await fetch()
            if layout.dialog is self:
                await self.take(files)
        finally:
            self._is_opening = False
        if layout.dialog is self:
            layout.show_dialog(None)

    async def _from_folder(self, files: Files) -> hub.Fetched:
        work = self.work

        def progress(share: float) -> None:
            work.busy = f"Receiving, {share:.0%}"
            work.changed()

        with work.doing("Receiving"):
            return await model_files.from_folder(
                work, await work.browser.receive(files, progress), self.takes
            )
