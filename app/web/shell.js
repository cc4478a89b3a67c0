// The component's entry: messages to and from page.py, the theme, the line of help, and shortcuts.

const THEME_KEY = "pytensor-wgpu theme"
// Bokeh puts a tooltip in the body, beyond the page's own styles.
const TOOLTIP_STYLE = ".bk-Tooltip {--tooltip-color: var(--card); --tooltip-text: var(--ink); --tooltip-border: var(--edge)}"
const LOGO = `<svg xmlns="${SVG}" viewBox="0 0 16 16"><path d="M4 4l8 4-8 4" fill="none" stroke="#8892a0"/>
<g fill="#0072b2"><circle cx="4" cy="4" r="3"/><circle cx="4" cy="12" r="3"/></g><circle cx="12" cy="8" r="3" fill="#e69f00"/></svg>`

function attempt(action) {
  try {
    return action()
  } catch {
    return null // storage is blocked, which the page says once it has something to keep
  }
}

function prepareDocument() {
  const add = (tag, attributes) => document.head.append(Object.assign(document.createElement(tag), attributes))
  for (const old of document.querySelectorAll("link[rel*=icon], meta[name=viewport]")) old.remove()
  add("meta", {name: "viewport", content: "width=device-width, initial-scale=1"})
  add("link", {rel: "icon", href: `data:image/svg+xml,${encodeURIComponent(LOGO)}`})
  add("style", {textContent: TOOLTIP_STYLE})
  document.documentElement.lang = "en"
}

function takeLink() {
  const link = location.hash.slice(1)
  if (link) history.replaceState(null, "", location.pathname + location.search) // so that a reload keeps later work
  return link
}

function explainControls(root) {
  let control = null
  const explain = () => {
    const help = (control?.isConnected && control.getAttribute("aria-description")) || ""
    for (const line of root.querySelectorAll(".help-line")) if (line.dataset.text !== help) line.dataset.text = help
  }
  for (const event of ["pointerover", "focusin"]) {
    root.addEventListener(event, ({target}) => {
      control = target.closest("[aria-description]") ?? root.querySelector(":focus-visible")
      explain()
    })
  }
  return explain
}

// Text that is cut short with an ellipsis shows in full under the pointer.
function revealCutText(root) {
  root.addEventListener("pointerover", ({target}) => {
    for (const each of [target, target.parentElement]) {
      if (!each?.given || "title" in each.given || each.matches("input, select, textarea, .help-line")) continue
      const isCut = each.scrollWidth > each.clientWidth && getComputedStyle(each).textOverflow === "ellipsis"
      if (isCut) each.title = each.textContent
      else each.removeAttribute("title")
    }
  })
}

async function copy(text, button) {
  if (navigator.clipboard) await navigator.clipboard.writeText(text)
  else {
    const box = Object.assign(document.createElement("textarea"), {value: text}) // no clipboard without HTTPS
    button.after(box)
    box.select()
    document.execCommand("copy")
    box.remove()
    button.focus()
  }
  button.dataset.copied = ""
  setTimeout(() => delete button.dataset.copied, 1500)
}

const nameOf = (control) => `${control.localName} ${control.ariaLabel?.split(": ")[0] ?? control.textContent}`

// A control, and what is around it, for finding the place again once it has gone.
function placeOf(control) {
  const around = []
  for (let outer = control.parentElement; outer; outer = outer.parentElement) around.push(outer)
  return {control, name: nameOf(control), around}
}

// The control itself; or one of its name that was drawn in its place; or else what held it, from where Tab goes on.
function focusAt({control, name, around}) {
  const takes = (element) => {
    element.focus({preventScroll: true})
    return element.getRootNode().activeElement === element
  }
  if (takes(control)) return
  const holder = around.find((outer) => outer.isConnected && outer.offsetHeight)
  if (!holder || [...holder.querySelectorAll(control.localName)].some((each) => nameOf(each) === name && takes(each))) return
  if (takes(holder)) return
  holder.tabIndex = -1
  holder.addEventListener("blur", () => holder.removeAttribute("tabindex"), {once: true})
  takes(holder)
}

// Gives a function that makes a change to the page, and puts the focus back if the change took it away.
function keepFocus(root) {
  let opener = null // the last place outside dialogs and notices
  root.addEventListener("focusin", ({target}) => target.closest("dialog, .notices") || (opener = placeOf(target)))
  return (change) => {
    const active = () => root.getRootNode().activeElement
    const place = active() && root.contains(active()) && placeOf(active()), dialog = root.querySelector("dialog")
    const wasInNotice = place && place.control.closest(".notices")
    change()
    const now = root.querySelector("dialog")
    if (now && now !== dialog) return // a new dialog takes the focus itself
    if (dialog && !now) return opener && focusAt(opener)
    if (!place || (active() === place.control && !place.control.matches(":disabled"))) return
    focusAt(wasInNotice && !now && opener ? opener : place)
  }
}

function actLocally(root) {
  root.addEventListener("click", (event) => {
    if (!event.target.closest("button")?.given?.disabled) return
    event.preventDefault()
    event.stopPropagation()
  }, {capture: true})
  root.addEventListener("click", (event) => {
    const button = event.target.closest("button")
    if (button?.given?.chooses) button.nextSibling.click()
    if (button?.given?.copies) copy(button.given.copies, button)
  })
  document.addEventListener("keydown", (event) => {
    const target = event.composedPath()[0]
    if (target.matches("input[type=text], input[type=search], textarea")) return
    const front = root.querySelector("dialog") ?? root
    const keys = [(event.ctrlKey || event.metaKey) && "Control", event.shiftKey && "Shift", event.key.toUpperCase()]
    const button = front.querySelector(`[aria-keyshortcuts="${CSS.escape(keys.filter(Boolean).join("+"))}"]`)
    if (!button) return
    event.preventDefault()
    button.click()
  })
}

export function render({model, view: component}) {
  const root = Object.assign(document.createElement("div"), {className: "root"})
  const send = (type, others) => model.send_msg(JSON.stringify({type, ...others}))
  let events = 0, isGreeted = false
  // Figures that show no chart wait here, since Panel draws and lays out only the children that are in the document.
  const holders = model.get_child("holders"), parking = Object.assign(document.createElement("div"), {className: "parking"})
  parking.append(...holders)
  const trees = new Trees(root, holders, (view, handler, values) => {
    send("event", {number: ++events, view, handler, values})
    return events
  }, () => component.invalidate_layout())
  const services = {
    ...FILE_SERVICES,
    ...STORAGE_SERVICES,
    ...CAMERA_SERVICES,
    keepTheme: (dark) => void attempt(() => localStorage.setItem(THEME_KEY, dark ? "dark" : "light")),
  }

  async function serve([number, name, values]) {
    const answer = {number, result: null, problem: null}
    try {
      answer.result = (await services[name](...values)) ?? null
    } catch (error) {
      answer.problem = error?.name === "QuotaExceededError" ? "it is full" : error?.message || String(error)
    }
    send("answer", answer)
  }

  actLocally(root)
  revealCutText(root)
  const keepingFocus = keepFocus(root), explain = explainControls(root)
  model.on("msg:custom", (text) => {
    const {views, handled, calls} = JSON.parse(text), app = () => root.querySelector(".app")
    const wasDark = app()?.matches(".dark")
    isGreeted = true
    try {
      keepingFocus(() => trees.update(views, handled))
      parking.append(...holders.filter((holder) => !holder.isConnected))
      explain()
      updateCamera()
      if (app() && app().matches(".dark") !== wasDark) {
        readTheme(app())
        for (const name of ["card", "ink", "edge"]) document.body.style.setProperty(`--${name}`, theme[name])
        root.querySelectorAll("canvas").forEach(paint)
      }
    } finally {
      calls.forEach(serve)
      send("shown")
    }
  })

  prepareDocument()
  const preferred = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light"
  const hello = {
    dark: (attempt(() => localStorage.getItem(THEME_KEY)) ?? preferred) === "dark",
    link: takeLink(),
    address: location.origin + location.pathname,
    query: location.search,
  }
  const greet = () => {
    if (isGreeted) return
    send("hello", hello)
    setTimeout(greet, 250) // in a static site, Python may not be listening yet
  }
  setTimeout(greet)
  window.addEventListener("hashchange", () => send("link", {link: takeLink()}))
  window.addEventListener("pagehide", () => noteStep(root))
  window.addEventListener("pagehide", () => send("leave"))
  window.addEventListener("pageshow", (event) => event.persisted && location.reload())
  model.document?.on_event("connection_lost", () => root.classList.add("offline"))
  model.document?.on_event("client_reconnected", () => location.reload()) // messages may have been lost
  const whole = document.createElement("div")
  whole.append(root, parking)
  return whole
}
