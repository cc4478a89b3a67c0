"""Follows the user's bytecode while a call is recorded, and reports what it reads and writes.

Each frame has a shadow stack that mirrors the interpreter's, with the real objects where they are known. So
`config.beta` is a read of that one attribute, and not of all of `config`. An unknown instruction empties the
shadow stack and guards all that was on it, which costs precision but never correctness.
"""

from __future__ import annotations

import dis
import gc
import operator
import sys
import threading
import types
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from ..recording import ABSENT, Recording, active_recording, is_plain
from . import probes, purity
from .reads import REFLECTION, UNKNOWN, ReadTracker

TraceFunction = Callable[[types.FrameType, str, Any], Any]

_NULL: Any = object()  # CPython's empty slot beside a callable

_NO_EFFECT = ("NOP", "RESUME", "PRECALL", "KW_NAMES", "NOT_TAKEN", "JUMP_FORWARD", "JUMP_BACKWARD")
# These push one result or none, so their stack effect tells how many operands they take.
_ONE_RESULT = ("BUILD_", "FORMAT_", "UNARY_", "BINARY_", "COMPARE_OP", "CONVERT_VALUE", "MAKE_FUNCTION")
_NO_RESULT = ("LIST_APPEND", "LIST_EXTEND", "SET_ADD", "SET_UPDATE", "MAP_ADD", "DICT_UPDATE", "DICT_MERGE")
_ITEM_WRITES = ("DELETE_SUBSCR", "STORE_SLICE")
_HARMLESS = ("LOAD_ASSERTION_ERROR", "LOAD_COMMON_CONSTANT", "LOAD_SPECIAL", "DELETE_FAST")
_ARITHMETIC = {"+": operator.add, "-": operator.sub, "//": operator.floordiv, "%": operator.mod}


class Tracer:
    def __init__(self, recording: Recording, reads: ReadTracker) -> None:
        self.recording, self.reads = recording, reads
        self.callee: Any = None  # the function that traced code is about to call, if it is known
        self._instructions: dict[types.CodeType, dict[int, dis.Instruction]] = {}
        self._outer: Any = None  # a debugger's or a coverage tool's
        self._was_called = False
        self._thread, self._in_gc = threading.get_ident(), False

    @contextmanager
    def tracing(self, function: Any) -> Iterator[None]:
        self.callee = function.__func__ if isinstance(function, types.MethodType) else function
        self._outer = sys.gettrace()
        sys._getframe().f_trace_opcodes = True  # Python 3.12 gives no such events unless asked beforehand
        first, last = partial(self._note_gc, "start"), partial(self._note_gc, "stop")
        gc.callbacks.insert(0, first)
        gc.callbacks.append(last)
        sys.settrace(self)
        try:
            yield
        finally:
            gc.callbacks.remove(first)
            gc.callbacks.remove(last)
            outer, was_called = self._outer, self._was_called
            if is_in_place := sys.gettrace() is self:
                sys.settrace(outer)
            if not (is_in_place and was_called):
                self.recording.cannot_replay("a debugger keeps it from being traced")

    def _note_gc(self, awaited: str, phase: str, info: object) -> None:
        """Finalizers and callbacks that the garbage collector runs are not part of the function."""
        if phase == awaited and threading.get_ident() == self._thread:
            self._in_gc = phase == "start"

    def __call__(self, frame: types.FrameType, event: str, argument: Any) -> Any:
        self._was_called = True
        outer = None
        if self._outer is not None:
            outer = self._outer(frame, event, argument)
            sys.settrace(self)  # coverage.py puts itself back whenever it is called
        if not (self.is_active and purity.is_traced(frame.f_globals) and self._is_user_code(frame)):
            return outer
        callee, self.callee = self.callee, None
        is_expected = getattr(callee, "__code__", None) is frame.f_code
        shadow = _FrameTracer(self, callee if is_expected else None, outer)
        frame.f_trace, frame.f_trace_opcodes = shadow, True
        return shadow

    @property
    def is_active(self) -> bool:
        return self.recording.refusal is None and active_recording() is self.recording

    def _is_user_code(self, frame: types.FrameType) -> bool:
        """False for code that the library calls internally, and for incidental code."""
        caller = frame.f_back
        if self._in_gc or purity.is_incidental(frame):
            return False
        if caller is not None and isinstance(caller.f_trace, _FrameTracer):
            return True
        if purity.is_stdlib(frame.f_globals):
            return False
        while caller is not None and not isinstance(caller.f_trace, _FrameTracer):
            module = caller.f_globals.get("__name__")
            if purity.is_incidental(caller) or purity.is_backend(module) or purity.is_import_system(module):
                return False
            caller = caller.f_back
        return True

    def instruction_at(self, frame: types.FrameType) -> dis.Instruction:
        """The current instruction. EXTENDED_ARG maps to the next one, which may get no event of its own."""
        if (code := frame.f_code) not in self._instructions:
            table = self._instructions[code] = {}
            for each in reversed(list(dis.get_instructions(code))):
                table[each.offset] = table[each.offset + 2] if each.opname == "EXTENDED_ARG" else each
        return self._instructions[code][frame.f_lasti]


class _FrameTracer:
    """The trace function of one frame. Each method in capitals handles the opcode of that name."""

    def __init__(self, tracer: Tracer, function: Any, outer: TraceFunction | None) -> None:
        self._tracer, self._reads, self._function, self._outer = tracer, tracer.reads, function, outer
        self._stack: list[Any] = []
        self._prefixed: dis.Instruction | None = None
        self._late_load: str | None = None

    def __call__(self, frame: types.FrameType, event: str, argument: Any) -> Any:
        if event != "opcode" and self._outer is not None:
            self._outer = self._outer(frame, event, argument) or self._outer
        if self._tracer.is_active:
            try:
                if event == "opcode":
                    self._step(frame)
                elif event != "line":
                    self._use_stack()
            except Exception as error:  # the call itself must go on
                self._tracer.recording.cannot_replay(f"it could not be traced: {error!r}")
        return self

    def _step(self, frame: types.FrameType) -> None:
        op = self._tracer.instruction_at(frame)
        is_repeat, self._prefixed = op is self._prefixed, op if op.offset != frame.f_lasti else None
        if is_repeat:
            return
        self._tracer.callee = None
        if self._late_load is not None:
            self._load_local(frame, self._late_load)
            self._late_load = None
        name = op.opname.replace("_BORROW", "").replace("_FORWARD_IF", "_IF").replace("_BACKWARD_IF", "_IF")
        if handler := getattr(self, name, None):
            handler(frame, op)
        elif name.startswith(_ONE_RESULT):
            self._use(1 - _effect(op))
            self._stack.append(UNKNOWN)
        elif name in _NO_RESULT or name in _ITEM_WRITES:
            self._use(-_effect(op))
        elif name.startswith(("LOAD_", "STORE_", "DELETE_")) and name not in _HARMLESS:
            self._tracer.recording.cannot_replay("it defines a class, or imports a module for the first time")
        elif name not in _NO_EFFECT:
            self._use_stack()

    def _pop(self, count: int) -> list[Any]:
        self._stack[:0] = [UNKNOWN] * (count - len(self._stack))
        start = len(self._stack) - count
        taken, self._stack[start:] = self._stack[start:], []
        return taken

    def _use(self, count: int) -> None:
        for each in self._pop(count):
            self._reads.use(each)

    def _use_stack(self) -> None:
        self._use(len(self._stack))

    def _push(self, value: Any, count: int = 1) -> None:
        """A count of 2 also pushes the NULL slot that CPython keeps beside a callable."""
        if count == 1:
            self._stack.append(value)
        else:
            self._stack += [value, _NULL] if sys.version_info >= (3, 13) else [_NULL, value]

    # Variables

    def _load_local(self, frame: types.FrameType, name: str) -> None:
        self._push(self._reads.named(frame.f_locals.get(name, ABSENT), name))

    def LOAD_CONST(self, frame: types.FrameType, op: dis.Instruction) -> None:
        self._push(op.argval)

    def LOAD_FAST(self, frame: types.FrameType, op: dis.Instruction) -> None:
        for name in op.argval if isinstance(op.argval, tuple) else [op.argval]:
            if name in frame.f_code.co_cellvars or name in frame.f_code.co_freevars:
                self._note_cell(frame, name)  # the cell itself, for a closure that will not outlive the call
                self._push(UNKNOWN)
            else:
                self._load_local(frame, name)

    def STORE_FAST(self, frame: types.FrameType, op: dis.Instruction) -> None:
        self._pop(-_effect(op))

    def STORE_FAST_LOAD_FAST(self, frame: types.FrameType, op: dis.Instruction) -> None:
        self._pop(1)
        self._late_load = op.argval[1]

    def LOAD_FAST_AND_CLEAR(self, frame: types.FrameType, op: dis.Instruction) -> None:
        self._push(UNKNOWN)  # only to be stored again after a comprehension

    def LOAD_GLOBAL(self, frame: types.FrameType, op: dis.Instruction) -> None:
        self._push(self._reads.variable(frame, op.argval), _effect(op))

    def STORE_GLOBAL(self, frame: types.FrameType, op: dis.Instruction) -> None:
        self._reads.variable(frame, op.argval)
        self._pop(-_effect(op))

    def LOAD_DEREF(self, frame: types.FrameType, op: dis.Instruction) -> None:
        self._note_cell(frame, op.argval)
        self._load_local(frame, op.argval)

    def STORE_DEREF(self, frame: types.FrameType, op: dis.Instruction) -> None:
        self._note_cell(frame, op.argval)
        if op.argval in frame.f_code.co_freevars:
            self._reads.cells_written.add(op.argval)
        self._pop(-_effect(op))

    def _note_cell(self, frame: types.FrameType, name: str) -> None:
        if name in frame.f_code.co_freevars and name != "__class__":
            self._reads.cell(frame.f_code, self._function, name, frame.f_locals.get(name, ABSENT))

    def IMPORT_NAME(self, frame: types.FrameType, op: dis.Instruction) -> None:
        level, names = self._pop(2)
        module = op.argval if names else op.argval.partition(".")[0]
        if level:
            package = str(frame.f_globals.get("__package__")).rsplit(".", level - 1)[0]
            module = f"{package}.{module}" if module else package
        self._push(self._reads.named(sys.modules[module], module))

    def IMPORT_FROM(self, frame: types.FrameType, op: dis.Instruction) -> None:
        (module,) = self._pop(1)
        self._stack += [module, self._reads.attribute(module, op.argval)]

    LOAD_SMALL_INT = LOAD_CONST
    LOAD_CLOSURE = LOAD_FAST_CHECK = LOAD_FAST_LOAD_FAST = LOAD_FAST
    STORE_FAST_STORE_FAST = POP_TOP = POP_JUMP_IF_NONE = POP_JUMP_IF_NOT_NONE = STORE_FAST
    DELETE_GLOBAL, DELETE_DEREF = STORE_GLOBAL, STORE_DEREF

    # Attributes and items

    def LOAD_ATTR(self, frame: types.FrameType, op: dis.Instruction) -> None:
        self._push(self._reads.attribute(self._pop(1)[0], op.argval), 1 + _effect(op))

    def LOAD_SUPER_ATTR(self, frame: types.FrameType, op: dis.Instruction) -> None:
        self._use(3)
        self._push(self._reads.attribute(UNKNOWN, op.argval), 3 + _effect(op))

    def STORE_ATTR(self, frame: types.FrameType, op: dis.Instruction) -> None:
        self._write_attribute(self._pop(1)[0], op.argval)
        self._use(-1 - _effect(op))

    def _write_attribute(self, owner: Any, name: str) -> None:
        if owner is UNKNOWN:
            self._reads.new_attribute(name)
        self._reads.attribute(owner, name)

    def BINARY_SUBSCR(self, frame: types.FrameType, op: dis.Instruction) -> None:
        self._push(self._reads.item(*self._pop(2)))

    def STORE_SUBSCR(self, frame: types.FrameType, op: dis.Instruction) -> None:
        self._reads.item(*self._pop(2))
        self._use(1)

    def BINARY_SLICE(self, frame: types.FrameType, op: dis.Instruction) -> None:
        owner, start, stop = self._pop(3)
        self._push(self._reads.item(owner, self._built(slice, [start, stop])))

    def BUILD_SLICE(self, frame: types.FrameType, op: dis.Instruction) -> None:
        self._push(self._built(slice, self._pop(op.argval)))

    def BUILD_TUPLE(self, frame: types.FrameType, op: dis.Instruction) -> None:
        self._push(self._built(lambda *items: items, self._pop(op.argval)))

    def BINARY_OP(self, frame: types.FrameType, op: dis.Instruction) -> None:
        if op.argrepr == "[]":
            self.BINARY_SUBSCR(frame, op)
            return
        left, right = self._pop(2)
        is_index = type(left) is type(right) is int and right != 0
        if op.argrepr in _ARITHMETIC and (
            is_index or (op.argrepr == "+" and type(left) is type(right) is str)
        ):
            self._push(_ARITHMETIC[op.argrepr](left, right))
        else:
            self._reads.use(left)
            self._push(self._reads.use(right))

    def _built(self, build: Callable[..., Any], parts: list[Any]) -> Any:
        """Builds an index from known parts, so that only the item that it picks is guarded."""
        if all(map(is_plain, parts)):
            return build(*parts)
        for each in parts:
            self._reads.use(each)
        return UNKNOWN

    def CONTAINS_OP(self, frame: types.FrameType, op: dis.Instruction) -> None:
        key, container = self._pop(2)
        if isinstance(container, dict):
            self._reads.item(container, key)
        elif isinstance(container, set | frozenset):
            self._reads.contents(container)
        else:
            self._reads.use(container)
        self._push(self._reads.use(key))

    def GET_ITER(self, frame: types.FrameType, op: dis.Instruction) -> None:
        self._reads.iterate(self._pop(1)[0])
        self._push(UNKNOWN)

    def MATCH_CLASS(self, frame: types.FrameType, op: dis.Instruction) -> None:
        self._reads.all_attributes(self._pop(3)[0])
        self._use_stack()

    LOAD_METHOD, DELETE_ATTR = LOAD_ATTR, STORE_ATTR

    # The stack, and tests

    def PUSH_NULL(self, frame: types.FrameType, op: dis.Instruction) -> None:
        self._push(_NULL)

    def COPY(self, frame: types.FrameType, op: dis.Instruction) -> None:
        top = self._pop(op.argval)
        self._stack += [*top, top[0]]

    def SWAP(self, frame: types.FrameType, op: dis.Instruction) -> None:
        top = self._pop(op.argval)
        top[0], top[-1] = top[-1], top[0]
        self._stack += top

    def IS_OP(self, frame: types.FrameType, op: dis.Instruction) -> None:
        self._pop(2)
        self._push(UNKNOWN)

    def POP_JUMP_IF_TRUE(self, frame: types.FrameType, op: dis.Instruction) -> None:
        self._reads.size(self._pop(1)[0], probes.is_nonempty)

    def TO_BOOL(self, frame: types.FrameType, op: dis.Instruction) -> None:
        self.POP_JUMP_IF_TRUE(frame, op)
        self._push(UNKNOWN)

    POP_JUMP_IF_FALSE, UNARY_NOT = POP_JUMP_IF_TRUE, TO_BOOL

    # Calls

    def CALL(self, frame: types.FrameType, op: dis.Instruction) -> None:
        if op.opname == "CALL_KW":
            self._pop(1)
        callee, *arguments = [each for each in self._pop(op.argval + 2) if each is not _NULL]
        if callee is super and not arguments:
            arguments = [frame.f_locals.get(name, UNKNOWN) for name in frame.f_code.co_varnames[:1]]
        self._push(self._call(callee, arguments))

    def _call(self, callee: Any, arguments: list[Any]) -> Any:
        reads = self._reads
        function = callee.__func__ if isinstance(callee, types.MethodType) else callee
        if isinstance(function, types.FunctionType) and purity.is_traced(function.__globals__):
            reads.function(function)
            self._tracer.callee = function
            return UNKNOWN  # its own frame shows what it does with the arguments
        first, *others = arguments or [UNKNOWN]
        if callee is type and first is not UNKNOWN and not others:
            return type(first)
        if callee is len:
            reads.size(first)
            return UNKNOWN
        if callee is isinstance or callee is callable or callee is id:
            return UNKNOWN
        if any(callee is each for each in REFLECTION):
            return self._reflect(callee, first, others)
        owner = callee.__self__ if isinstance(callee, types.BuiltinFunctionType) else None
        if isinstance(owner, dict) and callee.__name__ in ("get", "setdefault"):
            found = reads.item(owner, first)
        else:
            found = reads.use(callee)
        for each in arguments:
            reads.use(each)
        return found

    def _reflect(self, builtin: Any, owner: Any, others: list[Any]) -> Any:
        for each in others:
            self._reads.use(each)
        if builtin is vars:
            return self._reads.attribute(owner, "__dict__")
        if not (others and isinstance(others[0], str)):
            self._reads.all_attributes(owner)
        elif builtin is getattr:
            return self._reads.attribute(owner, others[0])
        else:
            self._write_attribute(owner, others[0])
        return UNKNOWN

    CALL_KW = CALL


def _effect(op: dis.Instruction) -> int:
    return dis.stack_effect(op.opcode, op.arg)
