// Drawing with a pointer or the keyboard: points on the plane, and a sketch for a model of images.
// Places are shares of the canvas's side.

const ARROWS = {ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1]}
const SKETCH = 96 // pixels a side, as sent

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

function drawLines(context, side, lines, ink, paper) {
  context.fillStyle = paper
  context.fillRect(0, 0, side, side)
  Object.assign(context, {strokeStyle: ink, lineWidth: side / 11, lineCap: "round", lineJoin: "round"})
  context.beginPath()
  for (const line of lines) {
    context.moveTo(line[0][0] * side, line[0][1] * side)
    for (const [x, y] of line) context.lineTo(x * side + 0.01, y * side)
  }
  context.stroke()
}

function listenForSketch(canvas, send) {
  const add = (place, isFirst) => {
    if (isFirst || !canvas.lines.length) canvas.lines.push([])
    canvas.lines.at(-1).push(place)
  }
  listenForStrokes(canvas, () => true, add, () => {
    const context = new OffscreenCanvas(SKETCH, SKETCH).getContext("2d")
    drawLines(context, SKETCH, canvas.lines, "white", "black")
    const ink = context.getImageData(0, 0, SKETCH, SKETCH).data.filter((_, at) => at % 4 === 0)
    send(btoa(String.fromCharCode(...ink)))
  })
}

function paintPad(canvas, {sheet, light}) {
  if (canvas.sheet !== sheet) Object.assign(canvas, {sheet, lines: []})
  const [context, side] = sharpContext(canvas)
  drawLines(context, side, canvas.lines, ...(light ? ["black", "white"] : ["white", "black"]))
  drawPen(canvas, context, side)
}
