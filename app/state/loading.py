"""Loads a visitor's data, off the event loop and never from a path."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from pytensor_wgpu import data as datasets
from pytensor_wgpu.data import Dataset, Preprocessor, Upload, format_1
from pytensor_wgpu.data.decoding import NotText
from pytensor_wgpu.data.encoders import AUTO
from pytensor_wgpu.data.options import OptionError
from pytensor_wgpu.data.sources import (
    IMAGE_SUFFIXES,
    JSON_SUFFIXES,
    TABLE_SUFFIXES,
    TEXT_SUFFIXES,
    list_source,
    open_source,
)
from pytensor_wgpu.data.tables.survey import UntrainableTable
from pytensor_wgpu.errors import Error
from pytensor_wgpu.files import hub
from pytensor_wgpu.site import hosted
from pytensor_wgpu.tasks import TASKS
from pytensor_wgpu.training import Run
from pytensor_wgpu.training.async_utils import IN_BROWSER, off_loop

from . import browser_images
from .design import Design
from .outline import Outline
from .recipe import DataChoice
from .review import review


class NeedsChoice(OptionError):
    """Its `report` has what is known of the data, the "problem", and the options that are "asked" for."""

    def __init__(self, cause: OptionError, known: dict[str, Any]) -> None:
        super().__init__(str(cause), *cause.options, column=cause.column)
        self.report = known | {"problem": str(cause), "asked": cause.options, "asked_column": cause.column}
        is_named_as_data = known["name"].lower().endswith(TABLE_SUFFIXES + TEXT_SUFFIXES + JSON_SUFFIXES)
        self.report["may_be_data"] = is_named_as_data or not isinstance(cause, NotText)


@dataclass
class PendingData:
    """Data that cannot be trained on yet. Its `report` lets the visitor mend that.

    Attributes:
        is_correction: of the present data, whose model is to stay.
    """

    choice: DataChoice
    uploads: list[Upload]
    report: dict[str, Any]
    is_correction: bool = False


async def load(
    choice: DataChoice,
    uploads: list[Upload],
    fitted: Preprocessor | None = None,
    pretrained: hub.Fetched | None = None,
) -> Dataset:
    """`pretrained` has the files of the choice's encoder. Nothing here downloads one; see `Encoders.read`."""
    source = await decoded(uploads, fitted) if choice.is_upload else choice.name
    encoder = pretrained.name if pretrained else AUTO if choice.encoder == AUTO and not fitted else None
    options = choice.with_options(encoder=encoder).options

    def read() -> Dataset:
        data = datasets.load(
            source,
            defaults=options,
            seed=choice.seed,
            fitted=fitted,
            pretrained=pretrained,
            allow_paths=False,
            allow_downloads=not IN_BROWSER,
            progress=lambda stage, done, total: None,
        )
        data.pretrained = pretrained  # never the path that a run may name
        assert data.baseline  # which is cached, and too slow for a render
        return data

    try:
        data = await off_loop(read)
        is_usual = browser_images.framing_for(data.preprocessor) == browser_images.USUAL
        if IN_BROWSER and choice.is_upload and not (fitted or is_usual):
            source = await decoded(uploads, data.preprocessor)  # only now is their size known
            data = await off_loop(read)
        return data
    except UntrainableTable as error:
        raise NeedsChoice(error, error.report | {"warnings": error.report["warnings"][:-1]}) from None
    except OptionError as error:
        outline = Outline() if isinstance(source, str) else await off_loop(Outline.of, source, choice.options)
        known: dict[str, Any] = {"name": choice.name, "task": None, "warnings": []} | await off_loop(
            outline.report
        )
        raise NeedsChoice(error, known) from None


async def load_saved(
    choice: DataChoice, uploads: list[Upload], design: Design, run: Run | None, pretrained: hub.Fetched | None
) -> tuple[DataChoice, Dataset]:
    """Reads data as their saved design or run needs them, and gives the choice with the options for that."""
    if run and choice.is_upload and format_1.wrote(run.data):
        choice = choice.with_options(**await off_loop(format_1.options_for, uploads, choice.options))
    data = await load(choice, uploads, run.preprocessor if run else None, pretrained)
    if run or data.kind != "series" or "task" in choice.options or await fits(design, data):
        return choice, data
    # Format 1 took a yearly, short or long table for plain rows, and did not save that choice.
    with suppress(Error):
        as_rows = choice.with_options(task="regression")
        if await fits(design, rows := await load(as_rows, uploads)):
            return as_rows, rows
    return choice, data


def sort_of(data: Dataset | None, choice: DataChoice) -> str | None:
    """A key that is equal for data sets that can use the same model."""
    if data is None:
        return "points" if choice.lacks_points else None
    task = TASKS[data.task]
    sort = f"generated {task.generates}" if task.generates else data.kind
    return f"{sort} for {data.encoder.name} {data.encoder.arguments}" if data.encoder else sort


async def fits(design: Design, data: Dataset) -> bool:
    return (await off_loop(review, design, data, 2)).spec is not None


async def decoded(uploads: list[Upload], fitted: Preprocessor | None = None) -> list[Upload]:
    """Adds decoded pixels to uploaded images in a static site, which has no Pillow. They suit `fitted` best.

    A static site also gets the libraries that read files here, since it starts without them.
    """
    if not IN_BROWSER:
        return uploads
    await hosted.install("readers")
    files = list_source(uploads, allow_paths=False)
    if any(file.head(4) == b"PAR1" for file in files):
        await hosted.install("parquet")
        files = open_source(uploads, allow_paths=False)  # with the pictures in it
    if any(file.suffix in IMAGE_SUFFIXES for file in files):
        return await datasets.decode_images(
            uploads, partial(browser_images.decode, browser_images.framing_for(fitted))
        )
    return uploads
