"""Shares the interpreter between the jobs of worker threads, and ends the jobs of a tenant that has left.

Threads that all want the interpreter's lock slow one another tenfold, and starve the event loop. So jobs
take turns, and the tenant that has had the least time goes next. A long job gives way at its yield points.
One that reaches none, as in a large matmul or while it waits for a device, goes on beside the next.
"""

from __future__ import annotations

import gc
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import chain, islice
from time import monotonic
from typing import TypeVar

from ..errors import OutOfMemoryError
from .tenants import Reservation, Tenant

T = TypeVar("T")

TURN = 0.06  # seconds for which a job has the others wait
TIME_SLICE = 0.01  # seconds of each later turn
HEAD_START = 0.2  # seconds: how much of its unused time a tenant keeps, so that its clicks go first
CROWD = 3  # waiting jobs
LOOP_SHARE = 0.5  # of a turn's time: in a crowd, the event loop then has the interpreter alone
STRIDE = 64  # items of a loop between two yield points
LONG_JOB = 2.0  # seconds
GROWING = 5  # collections of the middle generation, whose survivors have not been scanned since


class Cancelled(BaseException):
    """The job's tenant has left. No handler of errors is meant to catch this."""


class Interrupted(BaseException):
    """The condition of an `interruptible` block has come true."""


class Job:
    def __init__(self, tenant: Tenant | None, lock: threading.Lock) -> None:
        self.tenant, self.may_go = tenant, threading.Condition(lock)
        self.since = self.until = self.seconds = 0.0  # of its present turn, and of all its turns
        self.should_stop: Callable[[], bool] | None = None
        self.reserved: dict[str, Reservation] = {}
        self.refusal: str | None = None  # of memory

    @property
    def is_cancelled(self) -> bool:
        return self.tenant is not None and self.tenant.is_closed


class Scheduler:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._waiting: list[Job] = []
        self._running: Job | None = None
        self._next_turn = 0.0  # when it may begin
        self._clock = 0.0  # the `seconds` of the tenant whose turn came last
        self._frozen_for: set[Tenant] = set()

    @contextmanager
    def job(self, tenant: Tenant | None) -> Iterator[None]:
        """The block begins once it is its turn. Only a tenant's job has yield points.

        It takes no function to call, since `pw.compile` traces nothing that a backend has called.
        """
        job = Job(tenant, self._lock)
        token = _active.set(job if tenant else None)
        try:
            self._wait_for_turn(job, TURN)
            yield
        finally:
            _active.reset(token)
            with self._lock:
                self._end_turn(job)
            job.reserved.clear()  # now, since a traceback may keep the job

    def give_way(self, job: Job) -> None:
        job.seconds += monotonic() - job.since
        if job.tenant and job.seconds > LONG_JOB and gc.get_count()[2] >= GROWING:
            self._freeze_heap(job.tenant)
        self._wait_for_turn(job, TIME_SLICE)

    def dismiss(self, tenant: Tenant) -> None:
        """Closes it. Its jobs end at their next yield point, and those that wait never go on."""
        tenant.close()
        with self._lock:
            for job in self._waiting:
                if job.tenant is tenant:
                    job.may_go.notify()
        if tenant in self._frozen_for:
            self._frozen_for.remove(tenant)
            if not self._frozen_for:
                gc.unfreeze()

    def _freeze_heap(self, tenant: Tenant) -> None:
        """A full collection would stop every thread for seconds, to scan this tenant's huge graph."""
        if not tenant.is_closed and tenant.pool.admitted > 1:
            self._frozen_for.add(tenant)
            gc.collect(1)
            gc.freeze()

    def _wait_for_turn(self, job: Job, seconds: float) -> None:
        with self._lock:
            if job.tenant:
                job.tenant.seconds = max(job.tenant.seconds, self._clock - HEAD_START)
            self._waiting.append(job)
            self._end_turn(job)
            try:
                while not job.is_cancelled:
                    left = self._next_turn - monotonic() if self._first() is job else None
                    if left is not None and left <= 0:
                        return self._begin_turn(job, seconds)
                    if left is None:  # the order may have changed since this job was woken
                        self._wake_first()
                    job.may_go.wait(left)
                raise Cancelled
            finally:
                self._waiting.remove(job)
                self._wake_first()

    def _begin_turn(self, job: Job, seconds: float) -> None:
        if self._running is not None:
            self._charge(self._running)
        self._running, job.since = job, monotonic()
        self._next_turn, job.until = job.since + TURN, job.since + seconds
        self._clock = max(self._clock, self._rank(job))

    def _end_turn(self, job: Job) -> None:
        if self._running is job:
            seconds, self._running = self._charge(job), None
            self._next_turn = monotonic() + LOOP_SHARE * seconds * (len(self._waiting) >= CROWD)
            self._wake_first()

    def _charge(self, job: Job) -> float:
        """Only for the time that others had to wait."""
        seconds = min(monotonic() - job.since, TURN)
        if job.tenant:
            job.tenant.seconds += seconds
        return seconds

    def _rank(self, job: Job) -> float:
        return job.tenant.seconds if job.tenant else self._clock

    def _first(self) -> Job:
        return min(self._waiting, key=self._rank)

    def _wake_first(self) -> None:
        if self._waiting:
            self._first().may_go.notify()


scheduler = Scheduler()
_active: ContextVar[Job | None] = ContextVar("job", default=None)
active_job = _active.get


def yield_point() -> None:
    """Where a tenant's job may wait for the others, or end. No lock that tenants share may be held."""
    if (job := active_job()) is not None:
        if job.is_cancelled:
            raise Cancelled
        if job.should_stop is not None and job.should_stop():
            raise Interrupted
        if monotonic() > job.until:
            scheduler.give_way(job)


def yielding(items: Iterable[T]) -> Iterable[T]:
    """The same items, with a yield point after every few. They are taken a few at a time."""
    return items if active_job() is None else chain.from_iterable(_strides(iter(items)))


def _strides(items: Iterator[T]) -> Iterator[list[T]]:
    while len(stride := list(islice(items, STRIDE))) == STRIDE:
        yield stride
        yield_point()
    yield stride


@contextmanager
def interruptible(should_stop: Callable[[], bool]) -> Iterator[None]:
    """In a tenant's job, the block raises `Interrupted` at a yield point once `should_stop()` is true."""
    job = active_job()
    if job is not None:
        job.should_stop = should_stop
    try:
        yield
    finally:
        if job is not None:
            job.should_stop = None


def reserve_for_job(purpose: str, nbytes: int, what: str) -> None:
    """A yield point that also counts working memory until the job ends: the most asked for each purpose."""
    if (job := active_job()) is not None:
        yield_point()
        try:
            job.reserved.setdefault(purpose, Reservation(job.tenant)).grow_to(nbytes, what)
        except OutOfMemoryError as error:
            job.refusal = str(error)
            raise


def hold_result(result: object, what: str) -> None:
    """Counts its arrays in place of the job's working memory, for as long as they live."""
    if (job := active_job()) is not None and job.tenant is not None:
        if job.refusal:  # which a reader took for one bad file among many
            raise OutOfMemoryError(job.refusal)
        job.reserved.clear()
        job.tenant.hold(result, what)
