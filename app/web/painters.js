// Draws on canvases, from what ui/pictures.py packs, in the colours of the theme.

const LEVELS = 32
const theme = {} // the palette's variables, and a table from each shade to its colour

function readTheme(element) {
  const style = getComputedStyle(element), read = (name) => style.getPropertyValue(`--${name}`).trim()
  for (const name of ["card", "sunken", "line", "edge", "ink", "muted"]) theme[name] = read(name)
  theme.font = style.fontFamily
  theme.classes = Array.from({length: 8}, (_, number) => read(`c${number}`))
  const channels = (hex) => [1, 3, 5].map((at) => parseInt(hex.slice(at, at + 2), 16))
  const ground = channels(theme.sunken)
  theme.shades = Array.from({length: 256}, (_, shade) => {
    const share = (shade % LEVELS) / (LEVELS - 1)
    return channels(theme.classes[shade >> 5]).map((value, at) => ground[at] + share * (value - ground[at]))
  })
}

function bytesOf(text) {
  const binary = atob(text), bytes = new Uint8Array(binary.length)
  for (let at = 0; at < bytes.length; at++) bytes[at] = binary.charCodeAt(at)
  return bytes
}

// Drawn by the CPU, so that pictures and training do not queue for the same GPU.
const contextOf = (canvas) => canvas.getContext("2d", {willReadFrequently: true})

function putPixels(canvas, [height, width], colourAt) {
  if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, {width, height})
  const image = new ImageData(width, height)
  for (let at = 0; at < width * height; at++) {
    image.data.set(colourAt(at), 4 * at)
    image.data[4 * at + 3] = 255
  }
  contextOf(canvas).putImageData(image, 0, 0)
  return canvas
}

const scratch = document.createElement("canvas")
const shaded = (cells, size, canvas = scratch) => putPixels(canvas, size, (at) => theme.shades[cells[at]])

// A cleared context whose units are CSS pixels, at the screen's full resolution.
function sharpContext(canvas) {
  const width = canvas.clientWidth, height = canvas.clientHeight, ratio = window.devicePixelRatio
  const across = Math.round(width * ratio), down = Math.round(height * ratio)
  if (canvas.width !== across || canvas.height !== down) Object.assign(canvas, {width: across, height: down})
  const context = contextOf(canvas)
  context.setTransform(ratio, 0, 0, ratio, 0, 0)
  context.clearRect(0, 0, width, height)
  return [context, width, height]
}

// Classes differ in shape as well as in colour.
function addMark(path, kind, x, y, radius) {
  const corners = [0, 4, 3, 4][kind % 4], turn = [0, 0, -Math.PI / 2, Math.PI / 4][kind % 4]
  if (!corners) {
    path.moveTo(x + radius, y)
    return path.arc(x, y, radius, 0, 2 * Math.PI)
  }
  for (let corner = 0; corner <= corners; corner++) {
    const angle = turn + (2 * Math.PI * corner) / corners
    path[corner ? "lineTo" : "moveTo"](x + 1.3 * radius * Math.cos(angle), y + 1.3 * radius * Math.sin(angle))
  }
}

function drawPoints(context, side, points, radius, outline) {
  const values = new Uint16Array(bytesOf(points).buffer), paths = new Map()
  for (let at = 0; at < values.length; at += 3) {
    const shade = values[at + 2]
    if (!paths.has(shade)) paths.set(shade, new Path2D())
    addMark(paths.get(shade), shade >> 5, (values[at] / 65535) * side, (values[at + 1] / 65535) * side, radius)
  }
  for (const [shade, path] of paths) {
    Object.assign(context, {fillStyle: `rgb(${theme.shades[shade].join()})`, strokeStyle: outline, lineWidth: 1.6})
    if (outline) context.stroke(path)
    context.fill(path)
  }
}

const PAINTERS = {
  shades: (canvas, {size, cells}) => shaded(bytesOf(cells), size, canvas),

  pixels(canvas, {size, cells}) {
    const bytes = bytesOf(cells), isGrey = bytes.length === size[0] * size[1]
    putPixels(canvas, size, (at) => (isGrey ? [bytes[at], bytes[at], bytes[at]] : bytes.subarray(3 * at, 3 * at + 3)))
  },

  plane(canvas, {size, cells, train, held, small}) {
    const [context, side] = sharpContext(canvas)
    if (cells) {
      context.globalAlpha = 0.42
      context.drawImage(shaded(bytesOf(cells), size), 0, 0, side, side)
      context.globalAlpha = 1
    }
    const radius = small ? 1.3 : Math.max(2, side / 125) * (train.length > 16000 ? 0.6 : 1)
    drawPoints(context, side, train, radius, small ? null : theme.card)
    if (held) drawPoints(context, side, held, radius, theme.ink)
    drawPen(canvas, context, side)
  },

  heat: (canvas, picture) => paintHeat(canvas, picture),
  examples: (canvas, picture) => paintExamples(canvas, picture),
  network: (canvas, picture) => paintNetwork(canvas, picture),
  pad: (canvas, picture) => paintPad(canvas, picture),
}

const unpainted = new Set()
const resizes = new ResizeObserver((entries) => {
  for (const {target} of entries) target.isConnected ? paint(target) : resizes.unobserve(target)
})

function paint(canvas) {
  if (!canvas.isWatched) resizes.observe(canvas)
  canvas.isWatched = true
  if (!unpainted.size) requestAnimationFrame(paintAll)
  unpainted.add(canvas)
}

function paintAll() {
  const canvases = [...unpainted].filter((canvas) => canvas.isConnected)
  unpainted.clear()
  for (const canvas of canvases) PAINTERS[canvas.given.paint.painter](canvas, canvas.given.paint)
}
