// The heat over a picture, and the map of examples with its pointer and keys.

const FOR = [255, 150, 0], AGAINST = [0, 105, 255] // over a grey picture, in either theme
const HELD_OUT = 1, MISTAKE = 2 // an example's flags
const MAP_MARGIN = 14, REACH = 24 // CSS pixels

// A pixel to a cell; the browser smooths it as it scales it up.
function paintHeat(canvas, {size: [height, width], cells}) {
  Object.assign(canvas, {width, height})
  const image = new ImageData(width, height)
  new Int8Array(bytesOf(cells).buffer).forEach((value, at) => {
    image.data.set([...(value > 0 ? FOR : AGAINST), 1.7 * Math.abs(value)], 4 * at)
  })
  contextOf(canvas).putImageData(image, 0, 0)
}

// Each example is five numbers: x and y as shares, its shade, its shape and its flags.
function examplesOn(canvas) {
  const values = new Uint16Array(bytesOf(canvas.given.paint.points).buffer)
  return Array.from({length: values.length / 5}, (_, number) => {
    const [x, y, shade, shape, flags] = values.subarray(5 * number, 5 * number + 5)
    return {number, at: placeOn(canvas, [x / 65535, y / 65535]), shade, shape, flags}
  })
}

const placeOn = ({clientWidth, clientHeight}, [x, y]) =>
  [MAP_MARGIN + x * (clientWidth - 2 * MAP_MARGIN), MAP_MARGIN + y * (clientHeight - 2 * MAP_MARGIN)]

function paintExamples(canvas, {present, pointed}) {
  const [context] = sharpContext(canvas), examples = examplesOn(canvas)
  const isDense = examples.length > 400, radius = isDense ? 2.4 : 4.2
  const stroke = (path, strokeStyle, lineWidth) => Object.assign(context, {strokeStyle, lineWidth}).stroke(path)
  const outlined = (path, width) => [stroke(path, theme.sunken, width + 2.5), stroke(path, theme.ink, width)]
  const mark = (shape, at, size) => {
    const path = new Path2D()
    addMark(path, shape, ...at, size)
    return path
  }
  for (const {at, shade, shape, flags} of examples) {
    const path = mark(shape, at, radius), colour = `rgb(${theme.shades[shade].join()})`
    if (flags & HELD_OUT) stroke(path, theme.ink, isDense ? 1.3 : 2.4)
    else if (shade % LEVELS < LEVELS - 1) stroke(path, theme.edge, 1.2) // a pale amount
    Object.assign(context, {fillStyle: colour, globalAlpha: flags & HELD_OUT ? 1 : isDense ? 0.55 : 0.8}).fill(path)
    context.globalAlpha = 1
  }
  for (const {at: [x, y]} of examples.filter(({flags}) => flags & MISTAKE)) {
    const arms = [[1, 1], [1, -1], [-1, 1], [-1, -1]].map(([across, down]) =>
      `M${x + across * 0.8 * radius} ${y + down * 0.8 * radius}l${3.5 * across} ${3.5 * down}`)
    outlined(new Path2D(arms.join("")), 1.8)
  }
  if (examples[pointed]) outlined(mark(0, examples[pointed].at, radius + 5), 1.5)
  if (present) {
    const [x, y] = placeOn(canvas, present), path = mark(0, [x, y], 9)
    path.addPath(new Path2D(`M${x - 13} ${y}h4M${x + 9} ${y}h4M${x} ${y - 13}v4M${x} ${y + 9}v4`))
    stroke(path, theme.sunken, 8)
    stroke(path, theme.ink, 2.5)
  }
}

// Sends the number of the example that is pointed at, and whether it was also chosen.
function listenForPointing(canvas, send) {
  const least = (cost) => examplesOn(canvas).map((each) => [cost(each), each.number])
    .filter(([value]) => value < Infinity).sort((a, b) => a[0] - b[0])[0]?.[1]
  const nearest = ([x, y], reach) => least(({at}) => {
    const distance = Math.hypot(at[0] - x, at[1] - y)
    return distance <= reach ? distance : Infinity
  })
  const point = (number, isChosen = false) => {
    if (number === undefined || (number === canvas.pointed && !isChosen)) return
    canvas.pointed = number
    send(number, isChosen)
  }
  const under = (event) => nearest([event.offsetX, event.offsetY], REACH)
  canvas.addEventListener("pointermove", (event) => point(under(event)))
  canvas.addEventListener("click", (event) => point(under(event), true))
  for (const name of ["pointerleave", "blur"]) canvas.addEventListener(name, () => point(null))
  canvas.addEventListener("keydown", (event) => {
    const examples = examplesOn(canvas), move = ARROWS[event.key], turn = {PageDown: 1, PageUp: -1}[event.key]
    const isChoice = event.key === "Enter" || event.key === " "
    if (!(move || turn || isChoice)) return
    event.preventDefault()
    const from = examples[canvas.pointed]?.at ?? placeOn(canvas, canvas.given.paint.present)
    if (isChoice) return point(canvas.pointed ?? undefined, true)
    if (turn) return point(((canvas.pointed ?? (turn > 0 ? -1 : 0)) + turn + examples.length) % examples.length)
    point(least(({at}) => {
      const [x, y] = [at[0] - from[0], at[1] - from[1]], ahead = x * move[0] + y * move[1]
      return ahead > 0 ? ahead + 2 * Math.abs(x * move[1] - y * move[0]) : Infinity
    }))
  })
}
