// Drawing with a pointer or the keyboard: points on the plane, and a sketch for a model of images.
// Places are shares of the canvas's side.

const ARROWS = {ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1]}
const SKETCH = 128 // pixels a side, as sent

// Arrows move a cursor, and Enter or Space puts the pen down there; with Shift, they draw as they move.
function listenForStrokes(canvas, isOn, add, finish) {
  const within = (share) => Math.min(1, Math.max(0, share))
  const draw = (place, isFirst) => {
    add(place, isFirst)
    paint(canvas)
  }
  const placeOf = (event) => [event.offsetX, event.offsetY].map((each) => within(each / canvas.clientWidth))
  canvas.addEventListener("pointerdown", (event) => {
    if (!isOn() || event.button) return
    canvas.setPointerCapture(event.pointerId)
    canvas.cursor = null
    draw(placeOf(event), true)
  })
  canvas.addEventListener("pointermove", (event) => canvas.hasPointerCapture(event.pointerId) && draw(placeOf(event)))
  canvas.addEventListener("lostpointercapture", finish)
  canvas.addEventListener("keydown", (event) => {
    const move = ARROWS[event.key]
    if (!isOn() || !(move || event.key === "Enter" || event.key === " ")) return
    event.preventDefault()
    canvas.cursor = (canvas.cursor ?? [0.5, 0.5]).map((share, axis) => within(share + (move?.[axis] ?? 0) / 25))
    if (move && !event.shiftKey) return paint(canvas)
    draw(canvas.cursor, !move)
    finish()
  })
  canvas.addEventListener("blur", () => {
    canvas.cursor = null
    paint(canvas)
  })
}

function listenForPoints(canvas, send) {
  const add = ([x, y], isFirst) => {
    const last = (canvas.stroke ??= []).at(-1)
    if (isFirst || !last || Math.hypot(x - last[0], y - last[1]) > 0.03) canvas.stroke.push([x, y])
  }
  listenForStrokes(canvas, () => canvas.given.on?.points, add, () => {
    if (canvas.stroke?.length) send(canvas.stroke)
    canvas.stroke = null
  })
}

function drawPen(canvas, context, side) {
  const pen = canvas.given.paint.pen ?? 0, marks = new Path2D()
  for (const [x, y] of canvas.stroke ?? []) addMark(marks, pen, x * side, y * side, 3)
  context.fillStyle = theme.classes[pen]
  context.fill(marks)
  if (!canvas.cursor) return
  Object.assign(context, {strokeStyle: theme.muted, lineWidth: 2})
  context.strokeRect(canvas.cursor[0] * side - 6, canvas.cursor[1] * side - 6, 12, 12)
}

// White on black: the drawing that Python gave, and the lines drawn here since.
function drawSketch(context, side, {kept, lines}) {
  context.fillStyle = "black"
  context.fillRect(0, 0, side, side)
  if (kept) context.drawImage(kept, 0, 0, side, side)
  Object.assign(context, {strokeStyle: "white", lineWidth: side / 11, lineCap: "round", lineJoin: "round"})
  context.beginPath()
  for (const line of lines) {
    context.moveTo(line[0][0] * side, line[0][1] * side)
    for (const [x, y] of line) context.lineTo(x * side + 0.01, y * side)
  }
  context.stroke()
}

function listenForSketch(canvas, send) {
  const add = (place, isFirst) => {
    takeInk(canvas, canvas.given.paint) // it may not have been painted yet
    if (isFirst || !canvas.lines.length) canvas.lines.push([])
    canvas.lines.at(-1).push(place)
  }
  listenForStrokes(canvas, () => true, add, () => {
    const context = new OffscreenCanvas(SKETCH, SKETCH).getContext("2d")
    drawSketch(context, SKETCH, canvas)
    const ink = context.getImageData(0, 0, SKETCH, SKETCH).data.filter((_, at) => at % 4 === 0)
    canvas.sent.push(btoa(String.fromCharCode(...ink)))
    send(canvas.sent.at(-1))
  })
}

// Ink that is the echo of a stroke changes nothing, since further strokes may have followed it.
function takeInk(canvas, {ink, sheet}) {
  if (canvas.sheet === sheet && canvas.ink === ink) return
  const echoed = canvas.sheet === sheet ? canvas.sent.indexOf(ink) : -1
  Object.assign(canvas, {sheet, ink})
  if (echoed >= 0) return void canvas.sent.splice(0, echoed + 1)
  const greys = bytesOf(ink), side = Math.sqrt(greys.length)
  const kept = side && putPixels(document.createElement("canvas"), [side, side], (at) => Array(3).fill(greys[at]))
  Object.assign(canvas, {kept, lines: [], sent: []})
}

function paintPad(canvas, picture) {
  takeInk(canvas, picture)
  const [context, side] = sharpContext(canvas)
  drawSketch(context, side, canvas)
  if (picture.light) {
    Object.assign(context, {globalCompositeOperation: "difference", fillStyle: "white"})
    context.fillRect(0, 0, side, side)
    context.globalCompositeOperation = "source-over"
  }
  drawPen(canvas, context, side)
}
