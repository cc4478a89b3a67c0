"""Decides which products to time and when, gives running plans the winners, and remembers them."""

from __future__ import annotations

import asyncio
import json
import os
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from time import perf_counter
from typing import TYPE_CHECKING, NamedTuple

from ....errors import ArgumentError, Error
from ...base import Tuned, active_timings
from ...compile_progress import compile_progress
from ...scope import current_scope
from ..binding import PipelineCache, Prepared
from ..lowering.launches import Launch, Recipe
from ..workers import Future
from .products import Product, digest
from .trials import NoTimestampsError, Steps, Trial, Verdict

if TYPE_CHECKING:
    from ..backend import WebGpuBackend

TUNE_VARIABLE = "PYTENSOR_WGPU_TUNE"
TIME_SHARE = 0.02  # of a run's time, for tuning in the background
LONG_RUN = 20.0  # seconds of running, before that begins
MAX_GAP = 5.0  # seconds between two runs of a plan that still count as running
LOOK_EVERY = 10.0  # seconds of running, while nothing is worth timing
MIN_SHARE = 0.02  # of all products' work, for one to be timed
BACKGROUND_BYTES = 2**28
KEPT_PRODUCTS, KEPT_CHOICES = 256, 4096


class Note(NamedTuple):
    """Where an adapter's choices are kept."""

    read: Callable[[], str]
    write: Callable[[str], None]


def _is_wanted() -> bool:
    setting = os.environ.get(TUNE_VARIABLE) or "on"
    if setting not in ("on", "off"):
        raise ArgumentError(f"{TUNE_VARIABLE} must be on or off, not {setting!r}")
    return setting == "on"


def _parsed(text: str) -> dict[str, str]:
    with suppress(ValueError, RecursionError):
        if isinstance(found := json.loads(text), dict):
            return {key: entry for key, entry in found.items() if isinstance(entry, str)}
    return {}


class Tuner:
    """One for each backend, whose lock guards it."""

    def __init__(self, backend: WebGpuBackend, cache: PipelineCache) -> None:
        self._backend, self._cache = backend, cache
        self.is_automatic = False  # whether it tunes in the background
        self.version = 0  # of the choices
        self._note: Note | None = None
        # By a product's key: the number of its tiling, and the digest of the shader that was checked.
        self._choices: dict[str, str] = {}
        self._products: dict[str, Product] = {}
        self._work: Counter[str] = Counter()
        self._skipped: set[str] = set()
        self._steps: Steps[None] | None = None
        self._awaited: Sequence[Future] = ()
        self._last_run: float | None = None
        self._credit = -LONG_RUN * TIME_SHARE  # seconds that the background may spend
        self._requests = 0

    def use(self, note: Note) -> None:
        """Takes up the remembered choices, and on a GPU begins to tune in the background."""
        self._note = note
        if _is_wanted():
            self._choices = _parsed(note.read())
            self.is_automatic = (
                self._cache.workers.has_background and self._backend.device.adapter.is_hardware
            )

    @property
    def changed_count(self) -> int:
        """How many products have another tiling than their default."""
        return sum(not entry.startswith("0 ") for entry in self._choices.values())

    def chosen(self, product: Product) -> Launch | None:
        """None if it has not been timed, or its note does not fit."""
        for number in range(len(product.tilings)):
            if self._choices.get(product.key, "").startswith(f"{number} "):
                launch = product.launch(number)
                return launch if self._choices[product.key] == _entry(number, launch) else None
        return None

    def before_run(self, work: Iterable[tuple[Product, int]]) -> None:
        """Counts a plan's multiply-adds, and takes the next step of a trial if one is due."""
        for product, amount in work:
            self._products.setdefault(product.key, product)
            self._work[product.key] += amount
        if len(self._work) > 2 * KEPT_PRODUCTS:
            self._work = Counter(dict(self._work.most_common(KEPT_PRODUCTS)))
            self._products = {key: self._products[key] for key in self._work}
        if not self.is_automatic or self._requests or active_timings() is not None:
            return
        now = perf_counter()
        gap = 0 if self._last_run is None else min(now - self._last_run, MAX_GAP)
        self._credit, self._last_run = min(self._credit + TIME_SHARE * gap, TIME_SHARE * MAX_GAP), now
        if self._credit >= 0 and all(each.done() for each in self._awaited):
            steps, self._steps, self._awaited = self._steps or self._in_background(), None, ()
            with suppress(StopIteration):
                self._awaited, self._steps = next(steps), steps
            self._credit -= perf_counter() - now

    def forget_work(self) -> None:
        """What has run so far no longer counts, and any trial in the background ends."""
        self._work, self._products, self._steps, self._awaited = Counter(), {}, None, ()

    def _heaviest(self) -> list[Product]:
        least = MIN_SHARE * self._work.total()
        return [self._products[key] for key, work in self._work.most_common() if work >= least]

    def _room(self) -> int:
        """The bytes of the budget that the run has never needed."""
        scope = current_scope()
        return scope.memory_budget() - scope.memory_counters[self._backend].peak

    def _in_background(self) -> Steps[None]:
        """Times the heaviest product that has no choice yet. No error of it reaches the run."""
        waiting = (x for x in self._heaviest() if x.key not in self._skipped and not self.chosen(x))
        room = min(self._room(), BACKGROUND_BYTES)
        product = next((each for each in waiting if sum(each.buffer_sizes) <= room), None)
        if product is None:
            self._credit -= LOOK_EVERY * TIME_SHARE
            return
        trial = Trial(product, self._cache)
        steps = trial.run()
        try:
            if not self._backend.device.has_timestamps:  # the host's clock would time the run's work too
                raise NoTimestampsError
            while sum(product.buffer_sizes) <= self._room():
                awaited = next(steps)
                self._credit, trial.cost = self._credit - trial.cost, 0.0
                yield awaited
        except StopIteration as finished:
            self._credit -= trial.cost
            with suppress(OSError, Error):
                self._choose(product, finished.value)
        except NoTimestampsError:
            self.is_automatic = False
        except Error:
            self._skipped.add(product.key)

    def _choose(self, product: Product, verdict: Verdict) -> None:
        entry = self._choices[product.key] = _entry(verdict.number, product.launch(verdict.number))
        self.version += 1
        if self._note:  # another process may have added to it
            kept = [*(_parsed(self._note.read()) | {product.key: entry}).items()]
            self._note.write(json.dumps(dict(kept[-KEPT_CHOICES:])))

    def _on_request(self, results: list[Tuned]) -> Steps[None]:
        self._backend.expect_not_lost()
        self._backend.flush()
        total, products = self._work.total(), self._heaviest()
        shares = {each.key: self._work[each.key] / total for each in products}
        self.forget_work()
        scope = current_scope()
        room = scope.memory_budget() - scope.memory_counters[self._backend].live
        if too_large := [each for each in products if sum(each.buffer_sizes) > room]:
            warnings.warn(f"the memory budget has no room to tune {len(too_large)} products", stacklevel=1)
        products = [each for each in products if each not in too_large]
        yield from self._compiled(products)
        for product in products:
            try:
                verdict = yield from Trial(
                    product, self._cache, not self._backend.device.has_timestamps
                ).run()
            except NoTimestampsError:
                verdict = yield from Trial(product, self._cache, by_host=True).run()
            try:
                self._choose(product, verdict)
            except OSError as error:
                warnings.warn(f"the tuning cannot be kept for later runs: {error.strerror}", stacklevel=1)
            tiling = product.tilings[verdict.number].title if verdict.number else "default"
            times = 1e3 * verdict.default_seconds, 1e3 * verdict.seconds
            results.append(Tuned(product.default.name, product.sizes, shares[product.key], tiling, *times))

    def _compiled(self, products: list[Product]) -> Steps[None]:
        """All tilings side by side. A trial meets the error of one that fails."""
        shaders = dict.fromkeys(x for each in products for x in Trial(each, self._cache).shaders())
        futures = {x: self._cache.workers.start_compiling(x) for x in shaders if x not in self._cache}
        progress = compile_progress.get()
        progress.update(added=len(futures))
        try:
            for shader, future in list(futures.items()):
                yield [future]
                if not futures.pop(shader).exception():
                    self._cache.add(shader, future.result())
                progress.update(done=1)
        finally:
            progress.update(added=-len(futures))
            for future in futures.values():
                future.cancel()

    def _awaiting(self, results: list[Tuned]) -> Iterable[Future]:
        """The lock is held only between the waits."""
        steps = self._on_request(results)
        self._requests += 1
        try:
            while True:
                with self._backend.lock:
                    awaited = next(steps, None)
                if awaited is None:
                    return
                yield from awaited
        finally:
            self._requests -= 1
            steps.close()

    def tune(self) -> list[Tuned]:
        results: list[Tuned] = []
        for future in self._awaiting(results):
            self._cache.workers.wait(future)
        return results

    async def tune_async(self) -> list[Tuned]:
        results: list[Tuned] = []
        for future in self._awaiting(results):
            with suppress(Error):  # the trial sees it
                await asyncio.shield(asyncio.wrap_future(future))
        return results


def _entry(number: int, launch: Launch) -> str:
    return f"{number} {digest(launch.shader.source)}"


class TunedRecipe(Prepared):
    """A plan's recipe, whose products follow the tuner's choices."""

    def __init__(self, recipe: Recipe, cache: PipelineCache, tuner: Tuner) -> None:
        found = ((n, Product.of(launch, cache.target)) for n, launch in enumerate(recipe.launches))
        self._products = {n: product for n, product in found if product}
        self._work: dict[str, tuple[Product, int]] = {}
        for product in self._products.values():
            _, earlier = self._work.get(product.key, (product, 0))
            self._work[product.key] = product, earlier + product.default.work
        self._tuner, self._version = tuner, tuner.version
        super().__init__(self._with_choices(recipe), cache, may_yield=True)

    def _with_choices(self, recipe: Recipe) -> Recipe:
        launches = list(recipe.launches)
        for n, product in self._products.items():
            launches[n] = self._tuner.chosen(product) or product.default
        return recipe._replace(launches=launches)

    def before_run(self) -> bool:
        """Whether its launches have changed, so that it must be bound again. The device's lock is held."""
        if not self._products:
            return False
        self._tuner.before_run(self._work.values())
        if self._version == self._tuner.version:
            return False
        old, self._recipe, self._version = self._recipe, self._with_choices(self._recipe), self._tuner.version
        return any(old.launches[n].shader != self._recipe.launches[n].shader for n in self._products)
