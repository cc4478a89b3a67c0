"""Times us beside jax-js, and beside gpu.js for W1, in one Chromium, in alternating runs.

    python benchmarks/browser_speed.py --peers jax-js W2 W3 W4
    python benchmarks/browser_speed.py --peers jax-js,gpu.js W1-512 W1-1024
    python benchmarks/browser_speed.py W3

The tables are those of compare.py.
"""

import json
import sys
from collections import defaultdict
from typing import Any

import javascript
from compare import add_options, table
from in_chromium import parser, python_in, site_and_pages
from tables import publish

DRIVERS = {"jax-js": "run_jaxjs", "gpu.js": "run_gpujs"}


def ours(page: Any, site: Any, workloads: list[str], seconds: float) -> list[dict[str, Any]]:
    python = python_in(page, site)
    program = "import json, workloads; print(json.dumps(await workloads.timed({!r}, {})))"
    return [row for each in workloads for row in json.loads(python(program.format(each, seconds)))]


def peer(name: str, page: Any, site: Any, workloads: list[str], seconds: float) -> list[dict[str, Any]]:
    site.answers["peer", "blank.html"] = b'<link rel="icon" href="data:,">'
    site.answers["peer", "driver.js"] = javascript.bundle(DRIVERS[name], "browser").read_bytes()
    page.goto(site.url_for("peer", "blank.html"))
    program = "async (values) => (await import('./driver.js')).timed(...values)"
    return [page.evaluate(program, [each, seconds]) for each in workloads]


if __name__ == "__main__":
    arguments = parser(__doc__)
    add_options(arguments, DRIVERS)
    options = arguments.parse_args()
    peers = list(filter(None, options.peers.split(",")))
    if "gpu.js" in peers and not all(each.startswith("W1") for each in options.workloads):
        arguments.error("gpu.js has no gradients, and runs only W1")

    runs = defaultdict(list)
    with site_and_pages(options.hardware) as (site, new_page):
        for name in ["ours", *peers] * options.rounds:
            with new_page() as page:
                task = page, site, options.workloads, options.seconds
                for row in peer(name, *task) if name in peers else ours(*task):
                    print(name, row, file=sys.stderr)
                    runs[row.get("contender", name), row["workload"]].append(row)
    publish(table(runs, peers, options.workloads), options.write)
