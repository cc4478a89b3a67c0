"""The modes that change what ops do: grad mode and autocast. Each belongs to a thread or a task."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar, cast

from ..backends.select import default_backend
from ..errors import ArgumentError, DTypeError
from ..ir.dtypes import DType, bfloat16, float16, float32

T = TypeVar("T")
Function = TypeVar("Function", bound=Callable[..., Any])

_HALVES = (float16, bfloat16)

_enabled: ContextVar[bool] = ContextVar("grad_enabled", default=True)
# While a loader builds examples, its `HostExamples`: see host_examples.py.
host_examples: ContextVar[Any] = ContextVar("host_examples", default=None)
_autocasts: ContextVar[DType | None] = ContextVar("autocast", default=None)
# Set by `gradcheck`, which gives float64 to a function that was written for float32.
keeps_float64: ContextVar[bool] = ContextVar("keeps_float64", default=False)


def is_grad_enabled() -> bool:
    """Whether autograd tracks ops now. It does not inside `no_grad`."""
    return _enabled.get()


@contextmanager
def setting(variable: ContextVar[T], value: T) -> Iterator[None]:
    """Gives a context variable a value for the length of a block."""
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


class Mode:
    """Sets a flag: a context manager that is also a decorator, for functions, generators and coroutines."""

    def __init__(self, flag: ContextVar[Any], enabled: Any) -> None:
        self._flag, self._enabled = flag, enabled
        self._outer: list[Any] = []

    def __enter__(self) -> None:
        self._outer.append(self._flag.get())
        self._flag.set(self._enabled)

    def __exit__(self, *exception: object) -> None:
        self._flag.set(self._outer.pop())

    def __call__(self, function: Function) -> Function:
        if not callable(function):
            raise DTypeError(
                f"expected a function to decorate, got {function!r}; to pass a flag, use set_grad_enabled"
            )
        flag, enabled = self._flag, self._enabled

        def plain(*args: Any, **kwargs: Any) -> Any:
            with Mode(flag, enabled):
                return function(*args, **kwargs)

        async def coroutine(*args: Any, **kwargs: Any) -> Any:
            with Mode(flag, enabled):
                return await function(*args, **kwargs)

        def generator(*args: Any, **kwargs: Any) -> Any:
            steps, sent = function(*args, **kwargs), None
            resume = steps.send
            while True:
                try:
                    with Mode(flag, enabled):
                        item = resume(sent)
                except StopIteration as stop:
                    return stop.value
                try:
                    resume, sent = steps.send, (yield item)
                except BaseException as error:  # from `throw` or `close`
                    resume, sent = steps.throw, error

        wrapper: Callable[..., Any] = plain
        if inspect.isgeneratorfunction(function):
            wrapper = generator
        elif inspect.iscoroutinefunction(function):
            wrapper = coroutine
        return cast(Function, functools.wraps(function)(wrapper))


class _GradMode(Mode):
    """A class, as in PyTorch, that can also decorate a function without being called first."""

    enables: bool

    def __new__(cls, function: Callable[..., Any] | None = None) -> Any:
        return super().__new__(cls) if function is None else cls()(function)

    def __init_subclass__(cls) -> None:
        if "__init__" in vars(cls):  # its arguments are its own
            cls.__new__ = staticmethod(lambda cls, *args, **kwargs: object.__new__(cls))  # type: ignore

    def __init__(self, function: Callable[..., Any] | None = None) -> None:
        super().__init__(_enabled, self.enables)

    def clone(self) -> Any:
        return type(self)()


class no_grad(_GradMode):
    """Turns autograd off in a block, `with pw.no_grad():`, or in a `function` that it decorates."""

    enables = False


class enable_grad(_GradMode):
    """Turns autograd back on inside `no_grad`, in a block or in a `function` that it decorates."""

    enables = True


def inference_mode(mode: bool | Callable[..., Any] = True) -> Any:
    """`no_grad`, or with a false `mode`, `enable_grad`."""
    return no_grad()(mode) if callable(mode) else Mode(_enabled, not mode)


class set_grad_enabled(Mode):
    """Turns autograd on or off at once, by `mode`. In a `with` statement, it restores it afterwards."""

    def __init__(self, mode: bool) -> None:
        super().__init__(_enabled, bool(mode))
        super().__enter__()

    def __enter__(self) -> None:
        pass

    def __call__(self, function: Function) -> Function:
        self.__exit__()
        return super().__call__(function)


def autocast(
    device_type: str | None = None,
    dtype: DType | None = None,
    enabled: bool = True,
    cache_enabled: bool | None = None,
) -> Mode:
    """In this block, or decorated function, if `enabled`, activations are stored as float16 or bfloat16.

    Matmul, convolution, attention and norms give `dtype`, by default `get_autocast_dtype(device_type)`.
    Weights stay float32, and so do all sums inside kernels and the results of `sum`, `mean` and the losses.
    For float16, train with a `GradScaler`. No weight is cast, so `cache_enabled` changes nothing.

    It applies to tensors on any device. But as in PyTorch without a GPU, the `device_type` "cuda" leaves
    it off where new tensors are made on NumPy.
    """
    if not isinstance(device_type, str | None):
        raise ArgumentError(f"autocast: got {device_type!r} for device_type; did you mean enabled=...?")
    if not enabled:
        return Mode(_autocasts, None)
    if dtype not in (None, float16, bfloat16, float32):
        raise ArgumentError(f"autocast: dtype must be pw.float16 or pw.bfloat16, got {dtype!r}")
    is_off = dtype is float32 or (str(device_type) == "cuda" and default_backend().name != "webgpu")
    return Mode(_autocasts, None if is_off else dtype or get_autocast_dtype(device_type))


def is_autocast_enabled(device_type: str | None = None) -> bool:
    """Whether an `autocast` block is in force. One holds for every `device_type` that there is."""
    return _autocasts.get() is not None and (device_type is None or is_autocast_available(device_type))


def is_autocast_available(device_type: str) -> bool:
    """Whether `autocast` serves this `device_type`."""
    return str(device_type).partition(":")[0] in ("cpu", "cuda", "webgpu")


def get_autocast_dtype(device_type: str | None = None) -> DType:
    """The dtype of the `autocast` block in force. Outside one, bfloat16 for the `device_type` "cpu".

    For any other it is float16.
    """
    return _autocasts.get() or (bfloat16 if device_type == "cpu" else float16)


def active_autocast() -> DType | None:
    return _autocasts.get()


def activation_dtype(dtype: DType) -> DType:
    half = _autocasts.get()
    return half if half and (dtype is float32 or dtype.is_half) else dtype


def in_float32(op: Function) -> Function:
    """For ops whose partial results a half cannot hold. Outside autocast they give the input's dtype."""

    @functools.wraps(op)
    def widened(*args: Any, **kwargs: Any) -> Any:
        if not args and "input" in kwargs:
            args = (kwargs.pop("input"),)
        if not args or (dtype := getattr(args[0], "dtype", None)) is float32 or dtype not in _HALVES:
            return op(*args, **kwargs)
        result = op(args[0].float(), *args[1:], **kwargs)
        return result if _autocasts.get() or kwargs.get("dtype") else result.to(dtype)

    return cast(Function, widened)
