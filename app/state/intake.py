"""What becomes of the files that a visitor brings."""

from __future__ import annotations

from pytensor_wgpu.data import Upload
from pytensor_wgpu.data.sources import TEXT_SUFFIXES, name_of

from .recipe import DataChoice
from .workspace import Workspace

TEXT_OPTIONS = ("context", "tokenizer", "vocab_size")  # they go with the model, so they outlast a text


async def take_data(work: Workspace, uploads: list[Upload]) -> None:
    """They may be the files that a link or a run is waiting for."""
    if await work.supply_data(uploads):
        return
    wanted = work.choice
    if work.data is None and wanted.is_upload and name_of(uploads) == wanted.name:
        await work.choose_data(wanted, uploads, keeps_model=True)
        work.notify(f"This {wanted.name!r} is not quite the file that was used before.", "warning")
        return
    choice = DataChoice(name_of(uploads), hash="")
    if work.data is not None and work.data.kind == "text" and choice.name.lower().endswith(TEXT_SUFFIXES):
        choice = choice.with_options(**{name: wanted.options.get(name) for name in TEXT_OPTIONS})
    await work.choose_data(choice, uploads)
