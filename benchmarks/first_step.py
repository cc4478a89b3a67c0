"""The time to the first loss in a cold Chromium, for a plain loop and for `compile`.

    python benchmarks/first_step.py W4 W2 W3 CNN
    python benchmarks/first_step.py --beside ../older-checkout W4 W2

The first step runs from its first op to the read of its loss. What comes before and after is shown too, so
that time which only moves is seen: loading the page with its self-check, building the model, and two more
steps. Beside another checkout, each cell reads `this one ← the other`.
"""

import json
import statistics
import sys
from collections import defaultdict
from contextlib import ExitStack
from itertools import product
from pathlib import Path
from typing import Any

from in_chromium import HERE, HOUR, cold_pages, driving, parser, served
from tables import markdown, publish

PROGRAM = """
import json, time
import pytensor_wgpu as pw
from pytensor_wgpu.bench import workloads

marks = [time.perf_counter()]
step = workloads.build({workload!r}, pw, compiled={compiled})
marks.append(time.perf_counter())
for _ in range(3):
    await step().numpy_async()
    marks.append(time.perf_counter())
print(json.dumps([marks[1] - marks[0], marks[2] - marks[1], marks[4] - marks[2]]))
"""
STAGES = ("page (s)", "model (s)", "first step (s)", "next two (s)")


def stages(page: Any, site: Any, workload: str, compiled: bool) -> list[float]:
    driving.open_page(page, site.url_for("plain", "demos/spiral.html"))
    loading = page.evaluate("performance.getEntriesByName('ready')[0].startTime") / 1000
    output = driving.run_python(page, PROGRAM.format(workload=workload, compiled=compiled), timeout=HOUR)
    return [loading, *json.loads(output.splitlines()[-1])]


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("workloads", nargs="+", choices=("W2", "W3", "W4", "CNN"))
    arguments.add_argument(
        "--beside", type=Path, metavar="CHECKOUT", help="also time it, in alternating runs"
    )
    arguments.add_argument("--rounds", type=int, default=3)
    options = arguments.parse_args()
    checkouts = {"this": HERE.parent} | ({"other": options.beside} if options.beside else {})
    cases = list(product(options.workloads, ("plain", "compile"), checkouts))

    times = defaultdict(list)
    with ExitStack() as stack:
        sites = {name: stack.enter_context(served(path)) for name, path in checkouts.items()}
        new_page = stack.enter_context(cold_pages(options.hardware))
        for case in cases * options.rounds:
            workload, loop, checkout = case
            with new_page() as page:
                times[case].append(stages(page, sites[checkout], workload, loop == "compile"))
            print(*case, *(f"{each:.2f}" for each in times[case][-1]), file=sys.stderr)

    rows = []
    for workload, loop in product(options.workloads, ("plain", "compile")):
        medians = (map(statistics.median, zip(*times[workload, loop, x], strict=True)) for x in checkouts)
        cells = (" ← ".join(f"{each:.2f}" for each in stage) for stage in zip(*medians, strict=True))
        rows.append([workload, loop, *cells])
    publish(markdown(["work", "loop", *STAGES], rows), options.write)
