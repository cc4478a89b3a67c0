"""The `Tensor` class: its state, its place in autograd, and its operators.

Each module of `ops/` gives it further methods, through a base class named `Methods`.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from ..errors import ArgumentError, DTypeError, GradientError
from ..ir.dtypes import DType, get_default_dtype
from ..ir.layout import Layout, Size, dense
from . import tape
from .conversions import Conversions
from .devices import Device
from .dispatch import alias, expect_tensors, is_tensor
from .modes import no_grad
from .ops import (
    arithmetic,
    creation,
    derived,
    dtypes,
    indexing,
    joining,
    matmul,
    mutation,
    random,
    reductions,
    softmax,
    sorting,
    unary,
    views,
)
from .ops.mutation import in_place
from .recording import active_recording, stop_recording, watch_tensor, write_condition
from .storage import Storage

if TYPE_CHECKING:
    from .replay.compiled_graph import StaticGrad


def _operator(
    function: Callable[[Any, Any], Tensor], reflected: bool = False
) -> Callable[[Tensor, Any], Tensor]:
    def method(self: Tensor, other: Any) -> Tensor:
        if isinstance(other, np.ndarray):
            other = creation.tensor(other, device=self.device)
        return function(other, self) if reflected else function(self, other)

    return method


def _equality(function: Callable[[Any, Any], Tensor]) -> Any:
    compare = _operator(function)
    comparable = (int, float, np.generic, np.ndarray)
    return lambda self, other: (
        compare(self, other) if is_tensor(other) or isinstance(other, comparable) else NotImplemented
    )


class Tensor(
    arithmetic.Methods,
    creation.Methods,
    derived.Methods,
    dtypes.Methods,
    indexing.Methods,
    joining.Methods,
    matmul.Methods,
    mutation.Methods,
    random.Methods,
    reductions.Methods,
    softmax.Methods,
    sorting.Methods,
    unary.Methods,
    views.Methods,
    Conversions,
):
    """An array on a device: a storage seen through a shape, strides and an offset.

    Make one with `pw.tensor`, `pw.zeros` and the like. Views share their storage, as in PyTorch.
    `Tensor(2, 3)` is zeros of that shape, and `Tensor(data)` the data in the default dtype.
    """

    _storage: Storage
    _layout: Layout
    _requires_grad: bool = False  # of a leaf
    _source: tape.Result | None = None  # of anything else that requires a gradient
    _base: Tensor | None = None  # of a view
    _base_source: tape.Result | None = None  # the base's source when this view's own was made
    _grad: Tensor | None = None
    _static_grad: StaticGrad | None = None  # where compiled functions keep `.grad`
    _hooks: dict[int, tape.Hook] | None = None
    _retained_at: tape.Result | None = None  # the source that `retain_grad` listens to
    _is_parameter: bool = False  # `compile` holds these by reference even as arguments
    __array_priority__ = 1000  # so that `array * tensor` is a tensor

    def __init__(self, *data: Any) -> None:
        vars(self).update(vars(creation.from_sizes_or_data(data, get_default_dtype())))

    # What it is

    @property
    def shape(self) -> Size:
        return Size(self._layout.shape)

    @property
    def ndim(self) -> int:
        return len(self._layout.shape)

    @property
    def dtype(self) -> DType:
        return self._storage.data.dtype

    @property
    def device(self) -> Device:
        return Device(self._storage.backend)

    @property
    def is_cuda(self) -> bool:
        return self._storage.backend.name == "webgpu"

    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self._layout.shape[views.existing_dim("size", self, dim)]

    def stride(self, dim: int | None = None) -> Any:
        return (
            self._layout.strides
            if dim is None
            else self._layout.strides[views.existing_dim("stride", self, dim)]
        )

    def dim(self) -> int:
        return self.ndim

    def numel(self) -> int:
        return self._layout.size

    ndimension, nelement = dim, numel

    def element_size(self) -> int:
        return self.dtype.itemsize

    def is_contiguous(self) -> bool:
        return self._layout.is_contiguous

    def is_floating_point(self) -> bool:
        return self.dtype.is_floating_point

    def __len__(self) -> int:
        if not self.ndim:
            raise DTypeError("len: a tensor of shape () has no length")
        return self._layout.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return (self[row] for row in range(len(self)))

    def __contains__(self, value: Any) -> bool:
        return bool(arithmetic.eq(self, value).any())

    __hash__ = object.__hash__

    # Autograd

    def _current_source(self) -> tape.Result | None:
        base = self._base
        if base is not None and base._source is not self._base_source:
            self._base_source = base._source
            self._source = mutation.source_after_write(self._layout, base)
        return self._source

    @property
    def requires_grad(self) -> bool:
        return self._requires_grad or self._current_source() is not None

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        watch_tensor(self)
        if not self.is_leaf:
            if not wanted:
                raise GradientError("requires_grad can be turned off only on a leaf; use detach()")
        elif wanted and not self.dtype.is_floating_point:
            raise DTypeError(f"only floating point tensors can require a gradient, not {self.dtype}")
        else:
            self._requires_grad = bool(wanted)
            if wanted:
                self._base = None

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        self.requires_grad = requires_grad
        return self

    @property
    def is_leaf(self) -> bool:
        return self._current_source() is None

    @property
    def grad_fn(self) -> tape.GradFn | None:
        source = self._current_source()
        return source and source.grad_fn

    @property
    def grad(self) -> Tensor | None:
        recording = active_recording()
        if recording is None or self._storage.is_symbolic:
            return self._grad
        return recording.grads_set[self] if self in recording.grads_set else recording.read_grad(self)

    @grad.setter
    def grad(self, gradient: Tensor | None) -> None:
        if gradient is not None:
            tape.expect_like("grad", gradient, self)
        recording = active_recording()
        if recording is None or self._storage.is_symbolic:
            self._grad = gradient
        else:
            recording.grads_set[self] = gradient

    def backward(
        self,
        gradient: Tensor | None = None,
        retain_graph: bool | None = None,
        create_graph: bool = False,
    ) -> None:
        """Adds this tensor's gradient to the `.grad` of every leaf that it came from."""
        tape.refuse_second_order("backward", create_graph)
        tape.backward([tape.seed_for("backward", self, gradient)], bool(retain_graph))

    def detach(self) -> Tensor:
        """The same storage, cut off from autograd."""
        return alias(self)

    def detach_(self) -> Self:
        watch_tensor(self)
        self._source, self._base, self._requires_grad = None, None, False
        return self

    @property
    def data(self) -> Tensor:
        return alias(self)

    @data.setter
    def data(self, new: Tensor) -> None:
        expect_tensors("data", new)
        if self._requires_grad and not new.dtype.is_floating_point:
            raise DTypeError(f"data: a tensor that requires a gradient cannot hold {new.dtype}")
        if new._storage is self._storage and new._layout == self._layout:  # as after `p.data -= x`
            return
        stop_recording("it assigns to a tensor's `.data`")
        if active_recording() or write_condition() is not None:
            alias(self).copy_(alias(new))
        else:
            self._storage, self._layout, self._base, self._static_grad = new._storage, new._layout, None, None

    def register_hook(self, hook: tape.Hook) -> tape.HookHandle:
        """Calls `hook(gradient)` during backward. A tensor that it returns replaces the gradient."""
        if not self.requires_grad:
            raise GradientError("register_hook: this tensor does not require a gradient")
        if not callable(hook):
            raise DTypeError(f"register_hook: expected a function, got {type(hook).__name__}")
        watch_tensor(self)
        if source := self._source:
            return tape.HookHandle(source.grad_fn.hooks.setdefault(source.position, {}), hook)
        if self._hooks is None:
            self._hooks = {}
        return tape.HookHandle(self._hooks, hook)

    def retain_grad(self) -> None:
        """Makes backward fill `.grad` although this tensor is not a leaf."""
        if not self.requires_grad:
            raise GradientError("retain_grad: this tensor does not require a gradient")
        if self._source is None:
            return
        reference = weakref.ref(self)

        def keep(gradient: Tensor) -> None:
            if (tensor := reference()) is not None:
                tensor.grad = gradient.clone() if tensor.grad is None else tensor.grad + gradient

        if old := self._retained_at:
            old.grad_fn.retainers.pop(old.position)
        self._retained_at = self._source
        self._source.grad_fn.retainers[self._source.position] = keep

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        if not self.is_leaf:
            raise GradientError("deepcopy: only leaves can be copied; detach() this tensor first")
        twin = memo[id(self)] = object.__new__(type(self))
        with no_grad():
            if self._is_parameter:
                twin._storage, twin._layout = self.clone()._storage, dense(self._layout.shape)
            else:  # as in PyTorch, the copies of views share a storage again
                if id(self._storage) not in memo:
                    memo[id(self._storage)] = alias(self, dense(self._storage.data.shape)).clone()._storage
                    memo.setdefault(id(memo), []).append(self._storage)  # so that its id stays its own
                twin._storage, twin._layout = memo[id(self._storage)], self._layout
            twin._grad = None if self._grad is None else self._grad.clone()
        twin._requires_grad = self._requires_grad
        return twin

    def __reduce__(self) -> Any:
        raise ArgumentError("tensors are not pickled; take their values with numpy()")

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(alias(self)))
        return twin.requires_grad_(self.requires_grad)

    # Operators, and the methods whose arguments differ from their functions'

    @property
    def T(self) -> Tensor:
        return self.permute(*reversed(range(self.ndim)))

    @property
    def mT(self) -> Tensor:
        return self.transpose(-2, -1)

    def where(self, condition: Tensor, other: Tensor | float) -> Tensor:
        return arithmetic.where(condition, self, other)

    def split(self, split_size: Any, dim: int = 0) -> tuple[Tensor, ...]:
        return joining.split(self, split_size, dim)

    def __pos__(self) -> Tensor:
        return self

    __add__ = _operator(arithmetic.add)
    __radd__ = _operator(arithmetic.add, reflected=True)
    __sub__ = _operator(arithmetic.sub)
    __rsub__ = _operator(arithmetic.sub, reflected=True)
    __mul__ = _operator(arithmetic.mul)
    __rmul__ = _operator(arithmetic.mul, reflected=True)
    __truediv__ = _operator(arithmetic.div)
    __rtruediv__ = _operator(arithmetic.div, reflected=True)
    __floordiv__ = _operator(arithmetic.floor_divide)
    __rfloordiv__ = _operator(arithmetic.floor_divide, reflected=True)
    __mod__ = _operator(arithmetic.remainder)
    __rmod__ = _operator(arithmetic.remainder, reflected=True)
    __pow__ = _operator(arithmetic.pow)
    __rpow__ = _operator(arithmetic.pow, reflected=True)
    __and__ = _operator(arithmetic.bitwise_and)
    __rand__ = _operator(arithmetic.bitwise_and, reflected=True)
    __or__ = _operator(arithmetic.bitwise_or)
    __ror__ = _operator(arithmetic.bitwise_or, reflected=True)
    __xor__ = _operator(arithmetic.bitwise_xor)
    __rxor__ = _operator(arithmetic.bitwise_xor, reflected=True)
    __matmul__ = _operator(matmul.matmul)
    __rmatmul__ = _operator(matmul.matmul, reflected=True)
    __lt__ = _operator(arithmetic.lt)
    __le__ = _operator(arithmetic.le)
    __gt__ = _operator(arithmetic.gt)
    __ge__ = _operator(arithmetic.ge)
    __eq__ = _equality(arithmetic.eq)
    __ne__ = _equality(arithmetic.ne)
    __neg__ = unary.neg
    __abs__ = unary.abs
    __invert__ = arithmetic.bitwise_not
    __getitem__ = indexing.getitem
    __setitem__ = indexing.setitem

    __iadd__ = _operator(in_place(arithmetic.add, saves_input=False))
    __isub__ = _operator(in_place(arithmetic.sub, saves_input=False))
    __imul__ = _operator(in_place(arithmetic.mul))
    __itruediv__ = _operator(in_place(arithmetic.div))
    __ifloordiv__ = _operator(in_place(arithmetic.floor_divide))
    __imod__ = _operator(in_place(arithmetic.remainder))
    __ipow__ = _operator(in_place(arithmetic.pow))
    __iand__ = _operator(in_place(arithmetic.bitwise_and))
    __ior__ = _operator(in_place(arithmetic.bitwise_or))
    __ixor__ = _operator(in_place(arithmetic.bitwise_xor))
