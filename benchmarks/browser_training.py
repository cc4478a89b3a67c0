"""How a long run of training behaves in Chromium.

memory       the worker's memory over 10,000 steps of W4 (process sizes need Linux)
slow-reads   the trainer's speed when every read-back takes 100 ms, as in Firefox
page         the longest that the playground's page goes without drawing a frame while it trains
"""

from pathlib import Path
from typing import Any

from in_chromium import driving, parser, python_in, site_and_pages

STEPS = """
import gc, pyodide_js, workloads, pytensor_wgpu as pw
from pytensor_wgpu.backends.select import default_backend
from pytensor_wgpu.backends.scope import active_scope
from pytensor_wgpu.bench.workloads import build
if not hasattr(workloads, "kept"):  # each Run has a new scope, which would record the step again
    workloads.kept = active_scope.get(), build("W4", pw)
scope, step = workloads.kept
active_scope.set(scope)
for number in range({}):
    loss = step()
    if number % 20 == 19:
        await workloads.read(loss)
gc.collect()
objects = default_backend().device._connection.gpu.objectCount()
print(pyodide_js._module.HEAPU8.length >> 20, len(gc.get_objects()), objects, pw.stats().live_bytes)
"""
TRAINER = """
import pytensor_wgpu as pw, time
trainer = pw.Trainer(None, pw.data.load("spiral"), steps=2100)
await trainer.fit_async(100, progress=False)
began = time.perf_counter()
await trainer.fit_async(2100, progress=False)
print(2000 / (time.perf_counter() - began))
"""
FRAMES = """async (seconds) => {
  const gaps = [];
  for (let last = performance.now(), end = last + 1000 * seconds; last < end; last += gaps.at(-1)) {
    await new Promise(requestAnimationFrame);
    gaps.push(performance.now() - last);
  }
  return [gaps.length / seconds, Math.max(...gaps)];
}"""


def mebibytes(browser: Any, kind: str) -> int:
    processes = browser.new_browser_cdp_session().send("SystemInfo.getProcessInfo")["processInfo"]
    pages = [
        Path(f"/proc/{each['id']}/statm").read_text().split()[1] for each in processes if each["type"] == kind
    ]
    return max(map(int, pages)) * 4096 >> 20


def memory(site: Any, new_page: Any) -> None:
    print("| steps | Python's heap (MiB) | Python objects | GPU objects | tensor bytes |", end=" ")
    print("renderer (MiB) | GPU process (MiB) |")
    print("| --- " * 7 + "|")
    with new_page() as page:
        python = python_in(page, site)
        for done in range(2000, 10_001, 2000):
            counts = python(STEPS.format(2000)).split()
            sizes = [mebibytes(page.context.browser, kind) for kind in ("renderer", "GPU")]
            print(f"| {' | '.join(map(str, [done, *counts, *sizes]))} |", flush=True)


def slow_reads(site: Any, new_page: Any) -> None:
    for variant in ("plain", "slow-reads") * 2:
        with new_page() as page:
            print(
                f"{variant}: {float(python_in(page, site, variant)(TRAINER)):.0f} steps a second", flush=True
            )


def frames(site: Any, new_page: Any) -> None:
    with new_page() as page:
        driving.open_page(page, site.url)
        page.get_by_role("button", name="Train", exact=True).click()
        for when in ("the first 10 s, which include compiling", "the next 10 s"):
            rate, longest = page.evaluate(FRAMES, 10)
            print(f"{when}: {rate:.0f} frames a second, at most {longest:.0f} ms apart")
        print(page.inner_text(".status-line"))


if __name__ == "__main__":
    measures = {"memory": memory, "slow-reads": slow_reads, "page": frames}
    arguments = parser(__doc__)
    arguments.add_argument("measures", nargs="+", choices=measures)
    options = arguments.parse_args()
    with site_and_pages(options.hardware) as both:
        for name in options.measures:
            measures[name](*both)
