"""Chooses what a run's steps are fed: the examples, or the cached output of the encoder's frozen part."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Hashable
from functools import partial
from typing import cast

import numpy as np

from ..data import Dataset, Examples
from ..errors import ArgumentError
from .features import FeatureCache, TooLarge, can_cache, on_features
from .frozen import FrozenPart, OnFeatures, Wiring, encoders_of
from .session import Session


class Stages:
    """A run has one stage, or two if its encoder starts to learn after the head."""

    def __init__(self, session: Session, data: Dataset) -> None:
        self._session, self._input_shape = session, data.input_shape
        self._splits = cast(dict[str, Examples], {"train": data.train, "validation": data.validation})
        encoders = list(encoders_of(session.model).values())
        self._cache = FeatureCache(session, encoders[0]) if encoders and can_cache(data) else None
        self._fed_for: Hashable = None
        self._tables: list[np.ndarray] = []
        self._wiring = Wiring()
        self.progress: tuple[int, int] | None = None  # examples done, and of how many

    def distrust(self) -> None:
        """The next `prepare` looks at the weights' values again, and not only at their versions."""
        self._fed_for = None

    async def prepare(self, step: int, should_go_on: Callable[[], Awaitable[bool]]) -> bool:
        """Feeds the session for the step that follows `step` earlier ones. False if that was stopped."""
        session, cache = self._session, self._cache
        if cache is None:
            return True
        part, wiring, state = await session.call(self._frozen_part, cache, step)
        if state == self._fed_for:
            return True
        if part and not (wiring.is_fixed or await cache.takes_input_itself(self._splits["train"])):
            part = None
        try:
            tables = await self._compute(cache, part, should_go_on) if part else []
        except TooLarge:
            tables = []
        finally:
            self.progress = None
        if tables is None:
            return False
        if not (part and tables):
            await session.call(session.feed_examples)
        elif list(map(id, tables)) != list(map(id, self._tables)) or wiring != self._wiring:
            feed = partial(on_features, wiring=wiring, part=part)
            objective = OnFeatures(
                **vars(session.objective), part=part, wiring=wiring, input_shape=self._input_shape
            )
            await session.call(session.feed_features, objective, *map(feed, self._splits.values(), tables))
        self._fed_for, self._tables, self._wiring = state, tables, wiring
        return True

    def _frozen_part(self, cache: FeatureCache, step: int) -> tuple[FrozenPart | None, Wiring, Hashable]:
        session = self._session
        session.start_training_mode()
        is_waiting = step < (session.settings.unfreeze_after or 0)
        is_new_each_time = session.settings.augment and not is_waiting
        part = None if is_new_each_time else FrozenPart.of(cache.encoder, is_waiting)
        wiring = Wiring.of(session.model, cache.encoder)
        return part, wiring, (part, wiring, part and tuple(part.versions))

    async def _compute(
        self, cache: FeatureCache, part: FrozenPart, should_go_on: Callable[[], Awaitable[bool]]
    ) -> list[np.ndarray] | None:
        tables: list[np.ndarray] = []

        async def on_progress(done: int) -> bool:
            self.progress = sum(map(len, tables)) + done, sum(map(len, self._splits.values()))
            return await should_go_on()

        for split in self._splits.values():
            if (table := await cache.outputs(part, split, on_progress)) is None:
                return None
            tables.append(table)
        return tables

    async def features(self, part: str, on_progress: Callable[[int, int], object] | None) -> np.ndarray:
        """The whole encoder's output for the examples of "train" or "validation"."""
        if self._cache is None:
            raise ArgumentError("features need a model with an encoder, and examples that are one array each")
        split = self._splits[part]

        async def note(done: int) -> bool:
            if on_progress:
                on_progress(done, len(split))
            return True

        found = await self._cache.outputs(FrozenPart(self._cache.encoder), split, note)
        assert found is not None
        return found
