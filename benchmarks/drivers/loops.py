"""Finds the loops in the machine code of each of the five drivers."""

import re
from collections import defaultdict
from typing import NamedTuple


class Syntax(NamedTuple):
    """Patterns for the lines of a driver's disassembly."""

    instruction: str
    label: str
    jump: str
    multiply_add: str
    barrier: str


SYNTAXES = {
    "rtx3060": Syntax(r".*// delay=", r"block\S* (\d+)", r"\} -> \[(.*)\]", r"= ffma", r"bar\.sync"),
    "apple": Syntax(r" *\w+: ?\w{4,} +\w", r" *(\w+):", r"jmp_any +(-\d+)", r" ffma", r" barrier"),
    "irisxe": Syntax(
        r"(\(\S+\) )?[a-z][\w. ]*\(\d+\) ", r"(LABEL\d+):", r"while.*(LABEL\d+)", r"^mad\(.*>F ", r"sync bar"
    ),
    "navi21": Syntax(r"\t\w", r"(BB\d+):", r"branch\w* (BB\d+)", r"v_fma", r"s_barrier"),
    "adreno740": Syntax(r"(?!l\d+:|Native)[(a-z]", r"(l\d+):", r"#(l\d+)", r"mad\.f32", r"bar\.g"),
}


class Loop(NamedTuple):
    lines: frozenset[int]
    instructions: int  # but for no-ops
    multiply_adds: int
    has_barrier: bool


def loops(gpu: str, code: str) -> list[Loop]:
    """Each counts the loops inside it once."""
    syntax, lines = SYNTAXES[gpu], code.splitlines()
    found = []
    for body in (_by_blocks if gpu == "rtx3060" else _by_jumps)(lines, syntax):
        own = [lines[n] for n in body if re.match(syntax.instruction, lines[n])]
        counted = [(x, _repeats(x)) for x in own if not re.search(r"[ )]nop\b|^nop", x)]
        found.append(
            Loop(
                frozenset(body),
                sum(n for _, n in counted),
                sum(n for x, n in counted if re.search(syntax.multiply_add, x)),
                any(re.search(syntax.barrier, x) for x in own),
            )
        )
    return found


def _repeats(line: str) -> int:
    found = re.search(r"\(rpt(\d)\)", line)  # Adreno's
    return 1 + int(found[1]) if found else 1


def _by_jumps(lines: list[str], syntax: Syntax) -> list[set[int]]:
    """A loop is all from a label to the last jump back to it."""
    labels: dict[str, int] = {}
    ends: dict[int, int] = {}
    for n, line in enumerate(lines):
        if label := re.match(syntax.label, line):
            labels[label[1]] = n
        if jump := re.search(syntax.jump, line):
            # Apple's labels are addresses, and its jumps are distances.
            name = f"{int(label[1], 16) + int(jump[1]):x}" if label else jump[1]
            if name in labels:
                ends[labels[name]] = n
    return [set(range(start, end + 1)) for start, end in ends.items()]


def _by_blocks(lines: list[str], syntax: Syntax) -> list[set[int]]:
    """NVIDIA's blocks name their successors, and those of a loop need not lie together."""
    spans: dict[int, range] = {}
    sources = defaultdict(list)
    for n, line in enumerate(lines):
        if label := re.match(syntax.label, line):
            block, start = int(label[1]), n
        elif jump := re.match(syntax.jump, line):
            spans[block] = range(start, n)
            for successor in re.findall(r"\d+", jump[1]):
                sources[int(successor)].append(block)
    bodies = []
    for head in spans:
        if waiting := [each for each in sources[head] if each >= head]:
            body = {head}
            while waiting:
                if (each := waiting.pop()) not in body:
                    body.add(each)
                    waiting += sources[each]
            bodies.append({n for each in body for n in spans[each]})
    return bodies
