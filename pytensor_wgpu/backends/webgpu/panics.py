"""Makes calls into wgpu on a thread that can be given up, so that a panic does not end the process.

wgpu-native panics when a submit or a wait fails, and calls nothing back first. A panic cannot leave a C
function, so Rust then aborts. We stop the thread just before the process would end, and never resume it.
Nothing jumps over Rust's frames, and all other threads go on.
"""

from __future__ import annotations

import ctypes
import signal
import sys
import threading
from collections.abc import Callable
from itertools import chain
from operator import methodcaller
from queue import SimpleQueue
from typing import Any, TypeVar

Result = TypeVar("Result")


class PanicError(Exception):
    """The call will never return. wgpu has printed the reason."""


_threads: dict[int, GuardedThread] = {}


def is_on_guarded_thread() -> bool:
    return threading.get_ident() in _threads


if sys.platform == "win32":

    class _Exception(ctypes.Structure):  # EXCEPTION_RECORD, with the parameters of a C++ exception
        _fields_ = (
            ("code", ctypes.c_uint32),
            ("flags", ctypes.c_uint32),
            *((name, ctypes.c_void_p) for name in ("nested", "address", "count", "magic", "thrown", "type")),
            ("module", ctypes.c_void_p),
        )

    class _Handler:
        """Windows lets nothing catch Rust's abort, so this catches the exception that a panic starts with."""

        CPP_EXCEPTION = 0xE06D7363

        def __init__(self, library: str) -> None:
            self._module = ctypes.CDLL(library)._handle
            kind = ctypes.WINFUNCTYPE(ctypes.c_long, ctypes.POINTER(ctypes.POINTER(_Exception)))
            self._callback = kind(self._on_exception)
            # Windows may wait for a running handler, which needs the GIL. These calls release it.
            self._kernel = ctypes.WinDLL("kernel32")
            self._kernel.AddVectoredExceptionHandler.restype = ctypes.c_void_p

        def install(self) -> None:
            self._handle = ctypes.c_void_p(self._kernel.AddVectoredExceptionHandler(1, self._callback))

        def remove(self) -> None:
            self._kernel.RemoveVectoredExceptionHandler(self._handle)

        def _on_exception(self, pointers: Any) -> int:
            error, thread = pointers[0][0], _threads.get(threading.get_ident())
            # Drivers throw and catch exceptions of their own.
            if thread and error.code == self.CPP_EXCEPTION and error.module == self._module:
                thread.park()
            return 0  # EXCEPTION_CONTINUE_SEARCH

else:

    class _Handler:
        """POSIX lets a process outlive `abort` as long as its handler of SIGABRT does not return."""

        def __init__(self, library: str) -> None:
            self._callback = ctypes.CFUNCTYPE(None, ctypes.c_int)(self._on_abort)
            self._sigaction = ctypes.PyDLL(None).sigaction
            action = ctypes.c_void_p * 32  # room for a `struct sigaction`, which starts with the handler
            self._ours, self._previous = action(ctypes.cast(self._callback, ctypes.c_void_p)), action()

        def install(self) -> None:
            self._sigaction(signal.SIGABRT, self._ours, self._previous)

        def remove(self) -> None:
            self._sigaction(signal.SIGABRT, self._previous, None)

        def _on_abort(self, number: int) -> None:
            if thread := _threads.get(threading.get_ident()):
                thread.park()
            self.remove()  # another thread's abort takes its usual course
            signal.raise_signal(number)


class Guard:
    """Has the handler installed only while a guarded call runs, since it belongs to the whole process."""

    def __init__(self, library: str) -> None:
        """`library` is the path of the one that panics."""
        self._handler, self._lock, self._calls = _Handler(library), threading.Lock(), 0

    def enter(self) -> None:
        with self._lock:
            self._calls += 1
            if self._calls == 1:
                self._handler.install()

    def leave(self) -> None:
        with self._lock:
            self._calls -= 1
            if not self._calls:
                self._handler.remove()


class GuardedThread:
    """Runs calls in order. After one has panicked, it raises `PanicError` for each."""

    def __init__(self, guard: Guard) -> None:
        self._guard, self._is_stopped = guard, False
        self._calls: SimpleQueue[Any] = SimpleQueue()
        self._waiting: list[SimpleQueue[Any]] = []  # for replies
        self._panics: list[bool] = []
        threading.Thread(target=self._serve, name="wgpu", daemon=True).start()

    def call(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """Ctrl-C ends the wait for it, and not the call."""
        # The garbage collector may run a finalizer on this thread, which must not wait for itself.
        if not self._panics and (self._is_stopped or _threads.get(threading.get_ident()) is self):
            return function(*arguments)
        reply: SimpleQueue[Any] = SimpleQueue()
        self._waiting.append(reply)
        try:
            if self._panics:
                raise PanicError
            self._calls.put((function, arguments, reply))
            result, error = reply.get()
        finally:
            self._waiting.remove(reply)
        if error is None:
            return result
        try:
            raise error
        finally:
            del error  # or its traceback would hold it

    def stop(self) -> None:
        """Later calls, as from a handler at the interpreter's exit, run unguarded on the caller's thread."""
        self._is_stopped = True
        self._calls.put(None)

    def _serve(self) -> None:
        _threads[threading.get_ident()] = self
        while self._answer(self._calls.get()):
            pass
        del _threads[threading.get_ident()]

    def _answer(self, call: Any) -> bool:
        if call is None:
            return False
        function, arguments, reply = call
        outcome: tuple[Any, BaseException | None]
        self._guard.enter()
        try:
            outcome = function(*arguments), None
        except BaseException as error:
            outcome = None, error
        self._guard.leave()
        reply.put(outcome)
        return True

    def park(self) -> None:
        """Called by the handler, on this thread, inside the call that panics. It never returns."""
        self._guard.leave()
        never = threading.Lock()
        never.acquire()
        # No bytecode runs between these, so the callers wake only when this thread has let go of the GIL
        # for good. If it wanted that back while Python exits, it would be ended, through Rust's frames.
        steps = chain(
            map(self._panics.append, [True]),
            map(methodcaller("put", (None, PanicError)), self._waiting),
            map(never.acquire, [True]),
        )
        list(steps)
