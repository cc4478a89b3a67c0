"""`torch.futures`: results that another thread, or a later call, will give."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from concurrent import futures
from typing import Any

__all__ = ["Future", "collect_all", "wait_all"]


class Future(futures.Future[Any]):
    def __init__(self, *, devices: Any = None) -> None:
        super().__init__()

    def wait(self) -> Any:
        return self.result()

    def value(self) -> Any:
        return self.result(timeout=0)

    def then(self, callback: Callable[[Future], Any]) -> Future:
        following = Future()

        def finish(_: object) -> None:
            try:
                following.set_result(callback(self))
            except Exception as error:
                following.set_exception(error)

        self.add_done_callback(finish)
        return following


def collect_all(futures: Iterable[Future]) -> Future:
    """Gives the list of futures once all are done, or the first error among them."""
    given, whole = list(futures), Future()

    def go_on(_: object = None) -> None:
        if waiting := [each for each in given if not each.done()]:
            waiting[0].add_done_callback(go_on)
        elif failed := [each for each in given if each.exception()]:
            whole.set_exception(failed[0].exception())
        else:
            whole.set_result(given)

    go_on()
    return whole


def wait_all(futures: Iterable[Future]) -> list[Any]:
    return [each.wait() for each in futures]
