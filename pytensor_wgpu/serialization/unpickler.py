"""An interpreter for pickles that imports nothing, and calls only what `allow_list` hands it.

Python's own unpickler cannot be made safe by a list of names alone: a file may still set attributes on the
classes that it names, and ask for any amount of memory.
"""

from __future__ import annotations

import pickle
import pickletools
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import Any, BinaryIO

from ..errors import ArgumentError

MAX_KEY_PARTS = 256
_COPIES_PER_BYTE, _FREE_COPIES = 4, 2**20

_LITERALS = {
    "INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "LONG4", "FLOAT", "BINFLOAT", "UNICODE",
    "BINUNICODE", "SHORT_BINUNICODE", "BINUNICODE8", "BINBYTES", "SHORT_BINBYTES", "BINBYTES8", "BYTEARRAY8",
}  # fmt: skip
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_CONTAINERS = {"EMPTY_LIST": list, "EMPTY_DICT": dict, "EMPTY_SET": set}


class Damage(Exception):
    """Why some bytes are not a file of `torch.save`."""


class Refusal(ArgumentError, pickle.UnpicklingError):
    """A file is damaged, or holds what only running its code could build."""


class Global:
    """What a file gets for a name on the allow-list. It is not itself callable, so it is harmless data."""

    __slots__ = ("call", "kind", "name")

    def __init__(self, name: str, call: Callable[..., Any] | None, kind: Any = None) -> None:
        self.name, self.call, self.kind = name, call, kind

    def __repr__(self) -> str:
        return f"<the name {self.name}>"


class Unbuilt:
    """An object that can be made only when its state arrives."""

    __slots__ = ("make", "value")

    def __init__(self, make: Callable[[Any], Any]) -> None:
        self.make, self.value = make, self


def check_key(key: Any) -> Any:
    """Hashing a deep tuple overflows the C stack, and long integers can be made to collide."""
    parts = [key]
    for part in parts:
        if isinstance(part, tuple | frozenset):
            parts.extend(part)
        elif isinstance(part, slice | range):
            parts += [part.start, part.stop, part.step]
        if len(parts) > MAX_KEY_PARTS or (isinstance(part, int) and part.bit_length() > 64):
            raise Damage("a dict's key or a set's member is too large")
    return key


def fill(mapping: Any, pairs: Iterable[Any]) -> Any:
    for key, value in pairs:
        mapping[check_key(key)] = value
    return mapping


class Unpickler:
    """Runs one pickle. A subclass says what names, objects and persistent ids mean."""

    def __init__(self, encoding: str = "utf-8", errors: str = "strict") -> None:
        self._encoding, self._errors = encoding, errors

    def find(self, name: str) -> Any:
        raise Damage(f"its header names {name[:100]}")

    def persistent(self, identity: Any) -> Any:
        raise Damage("its header holds a storage")

    def new(self, kind: Any, arguments: Any) -> Any:
        raise Damage("its header holds an object")

    def set_state(self, thing: Any, state: Any) -> None:
        raise Damage("its header holds an object")

    def call(self, function: Any, arguments: Any) -> Any:
        if not (isinstance(function, Global) and function.call and type(arguments) is tuple):
            raise Damage(f"it calls a {type(function).__name__}")
        self.spend(arguments)
        return function.call(*arguments)

    def spend(self, *things: Any) -> None:
        """A few bytes can have a large list copied again and again, so the file's size limits all copying."""
        parts = [*things, *(each for thing in things if isinstance(thing, tuple) for each in thing)]
        sized = (str, bytes, bytearray, list, tuple, dict, set, frozenset)
        self._spent += sum(len(each) for each in parts if isinstance(each, sized))
        if self._spent > _FREE_COPIES + _COPIES_PER_BYTE * self._read:
            raise Damage("it unfolds to far more than its own size")

    def load(self, file: BinaryIO) -> Any:
        """`file` is in memory, so that a false length reads too little and allocates nothing."""
        self._stack: list[Any] = []
        self._outer: list[list[Any]] = []  # the stacks below each mark
        self._memo: dict[int, Any] = {}
        self._spent, start = 0, file.tell()
        for op, argument, position in pickletools.genops(file):
            self._read = (position or 0) - start
            self._step(op.name, argument)
        return self._stack.pop()

    def _marked(self) -> list[Any]:
        items, self._stack = self._stack, self._outer.pop()
        return items

    def _last(self, count: int) -> list[Any]:
        return [self._stack.pop() for _ in range(count)][::-1]

    def _step(self, op: str, argument: Any) -> None:
        match op:
            case "BINPUT" | "LONG_BINPUT" | "PUT":
                self._memo[check_key(argument)] = self._stack[-1]
            case "MEMOIZE":
                self._memo[len(self._memo)] = self._stack[-1]
            case "MARK":
                self._outer.append(self._stack)
                self._stack = []
            case "APPEND" | "APPENDS" | "SETITEM" | "SETITEMS" | "ADDITEMS":
                items = self._marked() if op.endswith("S") else self._last(1 if op == "APPEND" else 2)
                self.add_items(op, self._stack[-1], items)
            case "BUILD":
                state, thing = self._stack.pop(), self._stack[-1]
                self.spend(state)
                if isinstance(thing, Unbuilt):
                    self._stack[-1] = thing.value = thing.make(state)
                else:
                    self.set_state(thing, state)
            case "POP":
                self._stack.pop()
            case "POP_MARK":
                self._marked()
            case "PROTO" | "FRAME" | "STOP":
                pass
            case _:
                value = self._value(op, argument)
                self._stack.append(value)

    def _value(self, op: str, argument: Any) -> Any:
        if op in _LITERALS:
            return argument
        if op in _CONSTANTS:
            return _CONSTANTS[op]
        if op in _CONTAINERS:
            return _CONTAINERS[op]()
        match op:
            case "BINGET" | "LONG_BINGET" | "GET":
                value = self._memo[argument]
                return value.value if isinstance(value, Unbuilt) else value
            case "TUPLE":
                return tuple(self._marked())
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                return tuple(self._last(int(op[-1])))
            case "FROZENSET":
                return frozenset(map(check_key, self._marked()))
            case "BINSTRING" | "SHORT_BINSTRING":
                return self._python_2_string(argument.encode("latin-1"))
            case "GLOBAL" | "INST" | "STACK_GLOBAL":
                parts = self._last(2) if op == "STACK_GLOBAL" else argument.split(" ", 1)
                self.spend(*parts)
                found = self.find(".".join(parts))
                return self.call(found, tuple(self._marked())) if op == "INST" else found
            case "REDUCE":
                return self.call(*self._last(2))
            case "NEWOBJ":
                return self.new(*self._last(2))
            case "BINPERSID":
                return self.persistent(self._stack.pop())
        raise Damage(f"it uses the pickle instruction {op}, which torch.save does not")

    def add_items(self, op: str, target: Any, items: Sequence[Any]) -> None:
        if op.startswith("SET") and isinstance(target, dict):
            fill(target, zip(items[::2], items[1::2], strict=True))
        elif op.startswith("APPEND") and isinstance(target, list | deque):
            target.extend(items)
        elif op == "ADDITEMS" and isinstance(target, set):
            target.update(map(check_key, items))
        else:
            raise Damage(f"it adds items to a {type(target).__name__}")

    def _python_2_string(self, content: bytes) -> str | bytes:
        try:
            return content if self._encoding == "bytes" else content.decode(self._encoding, self._errors)
        except UnicodeDecodeError:
            raise Damage(f"a string from Python 2 is not {self._encoding}; try encoding='latin1'") from None
