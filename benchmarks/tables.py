"""Markdown tables, which a benchmark prints, and with `--write MARKER` also puts in docs/performance.md."""

import argparse
import re
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs" / "performance.md"


def parser(about: str | None) -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(description=about, formatter_class=argparse.RawDescriptionHelpFormatter)
    made.add_argument(
        "--write", metavar="MARKER", help="put the table under this marker in docs/performance.md"
    )
    return made


def milliseconds(ms: float) -> str:
    return f"{ms:.3g}" if ms < 100 else f"{ms:.0f}"


def markdown(heading: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in [heading, ["---"] * len(heading), *rows])


def publish(table: str, marker: str | None) -> None:
    """With a marker, it also replaces the table that follows the line `<!-- marker -->`."""
    print(table)
    if marker:
        pattern = re.compile(rf"(<!-- {re.escape(marker)} -->\n)(?:\|.*\n)*")
        changed, count = pattern.subn(lambda found: f"{found[1]}{table}\n", PAGE.read_text("utf-8"))
        if count != 1:
            sys.exit(f"{PAGE} must have the line <!-- {marker} --> once")
        PAGE.write_text(changed, "utf-8")
