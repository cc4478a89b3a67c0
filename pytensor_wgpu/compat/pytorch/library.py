"""`torch.library` and `torch.ops`, for ops whose kernels are Python functions of tensors."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from ...autograd import Function
from ...core import Tensor
from ...core.modes import is_grad_enabled
from ...errors import ArgumentError, GradientError
from ..missing import MissingNameError, NativeLibraryError, UnsupportedError, message
from ..placeholders import is_only_mentioned, placeholder
from .aten import aten_op
from .pytree import tree_leaves

__all__ = ["Library", "custom_op", "triton_op", "define", "impl", "register_kernel", "register_fake"]
__all__ += ["register_autograd"]

Kernel = Callable[..., Any]
DeviceTypes = str | Sequence[str] | None

_OPS: dict[str, Op] = {}
_KEYS = {"": "implicit", "compositeimplicitautograd": "implicit", "compositeexplicitautograd": "default"}
# A kernel for the CPU is made of tensor ops, so it serves WebGPU too. One for CUDA rarely is.
_ORDER = ("cpu", "default", "implicit")


class Op:
    """An op's kernels by dispatch key, and its derivative."""

    def __init__(self, name: str) -> None:
        self.default = _OPS[name] = self
        self._name = name
        self._kernels: dict[str, Kernel] = {}
        self._signature: inspect.Signature | None = None
        self._backward: Kernel | None = None
        self._setup_context: Kernel | None = None

    def register_kernel(self, device_types: DeviceTypes, fn: Kernel | None = None) -> Any:
        if fn is None:
            return functools.partial(self.register_kernel, device_types)
        for key in [device_types] if isinstance(device_types, str) else device_types or ["default"]:
            self._kernels[_KEYS.get(key.lower(), key.lower())] = fn
        return fn

    def register_fake(self, fn: Kernel | None = None) -> Any:
        return self.register_kernel("meta", fn)

    def register_autograd(self, backward: Kernel, *, setup_context: Kernel | None = None) -> None:
        self._backward, self._setup_context = backward, setup_context

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, Tensor)]
        device = str(tensors[0].device.type) if tensors else "cpu"
        is_tracked = is_grad_enabled() and any(each.requires_grad for each in tensors)
        keys = [*["autogradcpu", "autograd"] * is_tracked, *["meta"] * (device == "meta"), *_ORDER, device]
        key = next((each for each in keys if each in self._kernels), None)
        if key is None:
            raise UnsupportedError(f"{self._name} has no kernel for the device {device!r}")
        kernel = self._kernels[key]
        if self._signature:
            bound = self._signature.bind(*args, **kwargs)
            bound.apply_defaults()
            args, kwargs = bound.args, bound.kwargs
        if not is_tracked or key.startswith("autograd") or not (self._backward or self._signature):
            return kernel(*args, **kwargs)
        if self._backward and len(tensors) > sum(isinstance(each, Tensor) for each in args):
            raise UnsupportedError(f"{self._name}: a derivative needs each tensor as an argument of its own")
        return self._tracked(kernel, args, kwargs, tensors)

    def _tracked(self, kernel: Kernel, args: Any, kwargs: Any, tensors: Sequence[Tensor]) -> Any:
        is_list = False

        def forward(ctx: Any, *inputs: Any) -> Any:
            nonlocal is_list
            output = kernel(*args, **kwargs)
            if self._setup_context:
                self._setup_context(ctx, args, output, **({"keyword_only_inputs": kwargs} if kwargs else {}))
            is_list = isinstance(output, list)
            return tuple(output) if is_list else output

        def backward(ctx: Any, *gradients: Any) -> Any:
            if self._backward is None:
                raise GradientError(f"{self._name} has no derivative; give it one with register_autograd")
            return self._backward(ctx, *([list(gradients)] if is_list else gradients))

        function: Any = type(self._name, (Function,), {"forward": forward, "backward": backward})
        output = function.apply(*(args if self._backward else tensors))
        return list(output) if is_list else output


def _found(op: str | Op) -> Op:
    if not isinstance(op, Op) and op not in _OPS:
        raise ArgumentError(f"there is no op {op!r}: define it first. The built-in ops cannot be replaced.")
    return _OPS[op] if isinstance(op, str) else op


def define(qualname: str, schema: str, **options: Any) -> None:
    """The schema is not enforced: a kernel gets the arguments as they were given."""
    if qualname.count("::") != 1:
        raise ArgumentError(f"an op's name has the form 'namespace::name', got {qualname!r}")
    Op(qualname)


def custom_op(
    name: str, fn: Kernel | None = None, *, device_types: DeviceTypes = None, **declarations: Any
) -> Any:
    """The `declarations`, such as `mutates_args`, are for PyTorch's compiler. Ours sees the kernel's ops."""
    if fn is None:
        return functools.partial(custom_op, name, device_types=device_types)
    define(name, "")
    _OPS[name]._signature = inspect.signature(fn)
    _OPS[name].register_kernel(device_types, fn)
    return _OPS[name]


triton_op = custom_op


def register_kernel(op: str | Op, device_types: DeviceTypes, func: Kernel | None = None, **lib: Any) -> Any:
    return _found(op).register_kernel(device_types, func)


impl = register_kernel


def register_fake(op: str | Op, func: Kernel | None = None, **options: Any) -> Any:
    return _found(op).register_fake(func)


def register_autograd(op: str | Op, backward: Kernel, *, setup_context: Any = None, lib: Any = None) -> None:
    _found(op).register_autograd(backward, setup_context=setup_context)


class Library:
    def __init__(self, ns: str, kind: str, dispatch_key: str = "") -> None:
        self.ns, self.dispatch_key = ns, dispatch_key

    def _full(self, name: str) -> str:
        return name if "::" in name else f"{self.ns}::{name}"

    def define(self, schema: str, alias_analysis: str = "", **options: Any) -> str:
        name = schema.partition("(")[0].strip()
        define(self._full(name), schema)
        return name

    def impl(self, op_name: str | Op, fn: Kernel, dispatch_key: str = "", **options: Any) -> None:
        op = self._full(op_name) if isinstance(op_name, str) else op_name
        register_kernel(op, dispatch_key or self.dispatch_key, fn)


class _Namespace:
    """`torch.ops`, or one name below it."""

    def __init__(self, name: str = "") -> None:
        self._name = name

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        if not self._name:
            return _Namespace(name)
        if op := _OPS.get(f"{self._name}::{name}"):
            return op
        if self._name == "aten" and (built_in := aten_op(name)):
            return built_in
        if is_only_mentioned():
            return placeholder(f"torch.ops.{self._name}.{name}")
        raise MissingNameError(message(f"torch.ops.{self._name}.{name}"))

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        kind = NativeLibraryError if self._name == "load_library" else UnsupportedError
        raise kind(message(f"torch.ops.{self._name}"))


ops = _Namespace()
