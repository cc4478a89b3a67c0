"""The memory that a tensor and its views share."""

from __future__ import annotations

from ..backends.base import Backend, Memory
from ..errors import CompileError
from ..ir.graph import Value


class Storage:
    """Holds a backend's memory or, while a function is being recorded, a value of the graph."""

    __slots__ = ("__weakref__", "backend", "data", "version")

    def __init__(self, backend: Backend, data: Value) -> None:
        self.backend = backend
        self.data = data
        self.version = 0  # counts writes, so that autograd notices when a saved tensor changes

    @property
    def is_symbolic(self) -> bool:
        return not isinstance(self.data, Memory)

    @property
    def memory(self) -> Memory:
        if not isinstance(self.data, Memory):
            raise CompileError(
                "this tensor has no value: it was made by a pw.compile call that did not finish"
            )
        return self.data
