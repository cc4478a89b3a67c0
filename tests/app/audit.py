"""What is wrong with a page as it shows: axe-core's findings, and faults of layout. It needs no pytest."""

import tarfile
from functools import cache

from pytensor_wgpu.site import downloads

AXE_VERSION = "4.14.1"
AXE_SHA512 = "FHfa+lmNjQZfJz1q8wKqIDwC6DExcHt/pkjNQb09a3NPjCKg2rhu5qb2S4r76ASyFNNtuFooJpZe37OgudVGtQ=="

# axe checks the size of targets only if it is asked to, as it is here at a phone's width.
_RUN_AXE = """async () => {
  const rules = {"target-size": {enabled: innerWidth < 640}}
  const {violations} = await axe.run(document, {resultTypes: ["violations"], preload: false, rules})
  return violations.flatMap(({id, nodes}) => nodes.map(({impact, html, failureSummary}) =>
    [impact, `${id}: ${html.slice(0, 160)} ${failureSummary.replace(/\\s+/g, " ").slice(0, 260)}`]))
}"""

_LAYOUT = """(top) => {
  const faults = []
  const all = (selector) => [...top.querySelectorAll(selector)].filter((each) => each.checkVisibility())
  const name = (each) => `${each.localName}.${each.className} "${each.textContent.slice(0, 40)}"`
  const meet = (a, b) => ({
    left: Math.max(a.left, b.left), right: Math.min(a.right, b.right),
    top: Math.max(a.top, b.top), bottom: Math.min(a.bottom, b.bottom),
  })
  const hasArea = (box) => box.right - box.left > 1 && box.bottom - box.top > 1
  const screen = {left: 0, top: 0, right: innerWidth, bottom: innerHeight}
  const shownPart = (each) => {
    let box = meet(screen, each.getBoundingClientRect())
    for (let outer = each; outer !== top && !outer.matches("dialog"); ) {
      outer = outer.parentElement
      if (getComputedStyle(outer).overflow !== "visible") box = meet(box, outer.getBoundingClientRect())
    }
    return box
  }

  // Tables and code may scroll sideways within their own box. The page and its parts may not.
  const parts = "main, section, header, .page, .sheet, .sheet-body, .card-body, .layers, .stage, .inside-body"
  for (const each of [document.documentElement, top, ...all(parts)]) {
    if (each.scrollWidth > each.clientWidth + 1) faults.push(`sideways overflow: ${name(each)}`)
  }
  for (const each of all(".sheet, .notices")) {
    const {left, top, right, bottom} = each.getBoundingClientRect()
    const fits = left >= 0 && top >= 0 && right <= innerWidth + 1 && bottom <= innerHeight + 1
    if (!fits) faults.push(`off screen: ${name(each)}`)
  }
  const front = top.querySelector("dialog") ?? top
  const controls = all("button, a, input, select, textarea, [tabindex]")
    .filter((each) => front.contains(each) && !each.closest(".notices"))
  for (const notice of all(".notice")) {
    const isCovered = (each) => !each.contains(notice) && hasArea(meet(shownPart(each), shownPart(notice)))
    faults.push(...controls.filter(isCovered).map((each) => `a notice covers: ${name(each)}`))
  }
  return faults
}"""


@cache
def _axe():
    by_hand = f"put axe-core-{AXE_VERSION}.tgz into {downloads.site_cache()}"
    with tarfile.open(downloads.npm_package("axe-core", AXE_VERSION, AXE_SHA512, print, by_hand)) as archive:
        return archive.extractfile("package/axe.min.js").read().decode()


def violations(page, impacts=("serious", "critical")):
    # From the top, or axe would count what has scrolled under the bar with Train as too small to touch.
    page.locator(".page").evaluate_all("pages => pages.forEach((each) => each.scrollTo(0, 0))")
    if not page.evaluate("'axe' in window"):
        page.evaluate(f"() => {{ {_axe()} }}")
    return [text for impact, text in page.evaluate(_RUN_AXE) if impact in impacts]


def layout_faults(page, top=".app"):
    return page.locator(top).evaluate(_LAYOUT)
