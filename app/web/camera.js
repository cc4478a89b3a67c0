// The camera, and thumbnails of the photos that this browser holds. The camera runs only while a preview shows.

const FRAME_SIDE = 256, FRAME_QUALITY = 0.92, THUMBNAIL_SIDE = 128
const TAP = 350, BURST_PERIOD = 160, LIVE_PERIOD = 80 // ms
const WARM_UP = 0.3 // seconds in which a camera's frames may be black
const CAMERA_PROBLEMS = {NotAllowedError: "refused", SecurityError: "refused", NotFoundError: "missing", OverconstrainedError: "missing"}

const previews = new Set()
const previewWatcher = new IntersectionObserver((entries) => {
  for (const {target, isIntersecting} of entries) target.isInView = isIntersecting
  updateCamera()
})
let camera = null // {chosen, stream}; the stream comes later

const shownPreview = () => !document.hidden && [...previews].find((video) => video.isInView)
const playingPreview = () => [...previews].find((video) => video.srcObject?.active && video.readyState >= 2 && video.currentTime > WARM_UP)
const stopStream = (stream) => stream?.getTracks().forEach((track) => track.stop())

function listenForCamera(video, send) {
  Object.assign(video, {report: send, muted: true})
  video.addEventListener("timeupdate", updateCamera)
  previews.add(video)
  previewWatcher.observe(video)
}

async function reportCamera(problem = "") {
  const devices = (await navigator.mediaDevices?.enumerateDevices()) ?? []
  const cameras = devices.filter(({kind}) => kind === "videoinput").map(({deviceId, label}) => [deviceId, label])
  const running = camera?.stream?.getVideoTracks()[0].getSettings().deviceId ?? ""
  for (const video of previews) video.report(problem, running, cameras)
}

async function startCamera(started) {
  if (!navigator.mediaDevices) return reportCamera("insecure")
  const which = started.chosen ? {deviceId: {exact: started.chosen}} : {facingMode: "user"}
  try {
    started.stream = await navigator.mediaDevices.getUserMedia({video: {width: 640, height: 480, ...which}})
  } catch (error) {
    return camera === started && reportCamera(CAMERA_PROBLEMS[error.name] ?? "busy")
  }
  if (camera !== started) return stopStream(started.stream) // it was no longer needed when the answer came
  started.stream.getVideoTracks()[0].addEventListener("ended", () => camera === started && reportCamera("unplugged"))
  updateCamera()
  reportCamera()
}

// Runs after every change to the page.
function updateCamera() {
  for (const video of previews) {
    if (video.isConnected) continue
    previews.delete(video)
    previewWatcher.unobserve(video)
  }
  const shown = shownPreview(), chosen = shown && shown.dataset.camera
  if (camera && camera.chosen !== chosen) {
    stopStream(camera.stream)
    camera = null
  }
  if (shown && !camera) startCamera((camera = {chosen}))
  const stream = camera?.stream ?? null
  for (const video of previews) {
    if (video.srcObject !== stream) video.srcObject = stream
    video.toggleAttribute("data-mirrored", stream?.getVideoTracks()[0].getSettings().facingMode !== "environment")
    sendWantedFrame(video)
  }
}

document.addEventListener("visibilitychange", updateCamera)
navigator.mediaDevices?.addEventListener("devicechange", () => previews.size && reportCamera())

function drawMiddle(canvas, side, source, width, height) {
  Object.assign(canvas, {width: side, height: side})
  const context = contextOf(canvas), part = Math.min(width, height)
  context.imageSmoothingQuality = "high"
  context.drawImage(source, (width - part) / 2, (height - part) / 2, part, part, 0, 0, side, side)
  return canvas
}

// What the preview shows, but never mirrored: a JPEG file in Base64, or null if it has no frame yet.
const frameCanvas = document.createElement("canvas")
function frameOf(video) {
  drawMiddle(frameCanvas, FRAME_SIDE, video, video.videoWidth, video.videoHeight)
  const isDrawn = contextOf(frameCanvas).getImageData(0, 0, 1, 1).data[3]
  return isDrawn ? frameCanvas.toDataURL("image/jpeg", FRAME_QUALITY).split(",")[1] : null
}

// Python asks for a frame with a new number, once it has done with the last.
function sendWantedFrame(video) {
  const {wanted} = video.dataset
  if (!wanted || wanted === video.answered || video.timer || video !== playingPreview()) return
  const frame = frameOf(video)
  if (!frame) return
  video.answered = wanted
  video.timer = setTimeout(() => {
    video.timer = null
    sendWantedFrame(video)
  }, LIVE_PERIOD)
  video.sendFrame(frame)
}

// A press takes a picture at once, and more for as long as it lasts.
function listenForHold(button, send) {
  let timer = null, count = 0, pressed = -Infinity
  const take = () => {
    const video = playingPreview(), frame = video && frameOf(video)
    if (frame) send(!count++, numbered(new Blob([bytesOf(frame)])), frame)
  }
  const release = () => {
    if (timer !== null) pressed = performance.now()
    clearTimeout(timer)
    timer = null
    delete button.dataset.recording
  }
  const repeat = (wait) => {
    if (!button.isConnected || !button.given.on?.hold || document.hidden) return release()
    take()
    button.dataset.recording = ""
    timer = setTimeout(repeat, wait, BURST_PERIOD)
  }
  const press = () => {
    if (timer !== null) return
    count = 0
    repeat(TAP)
  }
  const isPressKey = ({key}) => (key === " " || key === "Enter") && button.given.on?.hold
  button.addEventListener("pointerdown", (event) => {
    if (event.button) return
    button.setPointerCapture(event.pointerId)
    press()
  })
  button.addEventListener("keydown", (event) => {
    if (!isPressKey(event)) return
    event.preventDefault()
    if (!event.repeat) press()
  })
  button.addEventListener("keyup", (event) => isPressKey(event) && release())
  for (const name of ["pointerup", "lostpointercapture", "blur"]) button.addEventListener(name, release)
  button.addEventListener("contextmenu", (event) => timer !== null && event.preventDefault()) // a long touch
  button.addEventListener("click", (event) => { // by a screen reader or by voice, which press no key
    if (event.detail || timer !== null || performance.now() - pressed < TAP) return
    press()
    release()
  })
}

const thumbnails = new Map() // by the number of a blob: a promise of a canvas, or of null
let decoding = Promise.resolve() // one at a time, since a phone's photo takes 50 MB

async function thumbnailOf(number) {
  const image = await createImageBitmap(blobs.get(number)).catch(() => null)
  const canvas = image && drawMiddle(document.createElement("canvas"), THUMBNAIL_SIDE, image, image.width, image.height)
  image?.close()
  return canvas
}

PAINTERS.snapshot = async (canvas, {blob}) => {
  if (canvas.blob === blob || !blobs.has(blob)) return
  canvas.blob = blob
  if (!thumbnails.has(blob)) thumbnails.set(blob, (decoding = decoding.then(() => thumbnailOf(blob))))
  const small = await thumbnails.get(blob)
  if (canvas.blob !== blob) return
  Object.assign(canvas, {width: THUMBNAIL_SIDE, height: THUMBNAIL_SIDE})
  canvas.toggleAttribute("data-unread", !small)
  if (small) contextOf(canvas).drawImage(small, 0, 0)
}

const CAMERA_SERVICES = {
  // Of the files at those places. Copies outlive the files on the disk, and the stored work that they came from.
  async copyPhotos(files, places) {
    let start = 0
    const whole = blobOf(files), each = files.files.map(([, size]) => whole.slice(start, (start += size))), numbers = []
    for (const place of places) numbers.push(numbered(new Blob([await each[place].arrayBuffer()])))
    return numbers
  },
}
