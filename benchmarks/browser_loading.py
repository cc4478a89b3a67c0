"""What each page downloads, and how long it takes to be ready from a cold cache on loopback.

The yardstick is bare Pyodide, as npm has it, importing NumPy's wheel in a worker. A stricter one, the
site's own byte-compiled Pyodide and NumPy with nothing else, is timed too.
"""

import gzip
import json
import statistics
import sys
from collections import defaultdict
from typing import Any
from urllib.parse import unquote, urlsplit

from in_chromium import driving, parser, site_and_pages

from pytensor_wgpu.site import downloads, pages, pins

BARE = "bare Pyodide and NumPy"
PAGES = {
    BARE: ("bare", "bare.html"),
    "the same, byte-compiled": ("plain", "compiled.html"),
    "a demo": ("plain", "demos/spiral.html"),
    "the playground": ("plain", ""),
}
READY = "document.documentElement.dataset.state = 'ready'; performance.mark('ready');"

# The playground is ready when Train can be pressed. Its controls are inside shadow roots.
WHEN_READY = """async (isPlayground) => {
  const hasTrain = (root) => [...root.querySelectorAll("*")].some((each) => each.shadowRoot
    ? hasTrain(each.shadowRoot)
    : each.matches("button:enabled") && each.textContent.trim() === "Train");
  if (!isPlayground) return performance.getEntriesByName("ready")[0].startTime;
  while (!hasTrain(document)) await new Promise((resolve) => setTimeout(resolve, 50));
  return performance.now();
}"""


def add_yardsticks(site: Any) -> None:
    (wheel,) = downloads.wheels(pins.GROUPS["numpy"][:1], print)
    worker = f"""import {{ loadPyodide }} from "./pyodide.mjs";
        const pyodide = await loadPyodide({{ packages: [new URL("{wheel.name}", location).href] }});
        pyodide.runPython("import numpy");
        postMessage("ready");"""
    icon = '<link rel="icon" href="data:,">'
    page = f"""{icon}
        <script>new Worker("bare.js", {{ type: "module" }}).onmessage = () => {{ {READY} }}</script>"""
    bare = {wheel.name: wheel.read_bytes(), "bare.js": worker.encode(), "bare.html": page.encode()}
    site.answers |= {("bare", name): data for name, data in (downloads.pyodide(None, print) | bare).items()}
    wanted = json.dumps(dict.fromkeys([*pages.PYODIDE_FILES, "python/numpy.tgz"], 1))
    site.answers["plain", "compiled.html"] = f"""{icon}
        <script type="application/json" id="downloads">{wanted}</script>
        <script type="module">
        import {{ Python }} from "./assets/python.js";
        new Python("numpy", {{ started() {{ {READY} }} }});
        </script>""".encode()


def compressed_bytes(site: Any, variant: str) -> int:
    """Of all that was asked for, as a host that uses gzip would send it."""
    total = 0
    for request in set(site.requests):
        path = unquote(urlsplit(request).path).partition("/site/")[2] or "index.html"
        data = site.answer(variant, path) or (site.folder / path).read_bytes()
        total += min(len(data), len(gzip.compress(data, 6)))
    return total


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--rounds", type=int, default=3)
    options = arguments.parse_args()
    times, sizes = defaultdict(list), {}
    with site_and_pages(options.hardware) as (site, new_page):
        add_yardsticks(site)
        for name in [*PAGES] * options.rounds:
            site.requests.clear()
            with new_page() as page:
                driving.open_page(page, site.url_for(*PAGES[name]))
                times[name].append(page.evaluate(WHEN_READY, name == "the playground") / 1000)
            print(name, times[name][-1], file=sys.stderr)
            sizes[name] = sizes.get(name) or compressed_bytes(site, PAGES[name][0])
    print("| page | download (MB) | ready in (s) | times the first |\n| --- | --- | --- | --- |")
    for name, each in times.items():
        seconds = statistics.median(each)
        ratio = seconds / statistics.median(times[BARE])
        print(f"| {name} | {sizes[name] / 1e6:.1f} | {seconds:.1f} | {ratio:.2f} |")
