// A demo page: Python in an editor, a Run button, and what it prints.

import { LossChart } from "./chart.js";
import { enhanceEditor } from "./editor.js";
import { keepEdits } from "./edits.js";
import { finishLoading, progress } from "./loading.js";
import { keepForOffline, lookForNewBuild } from "./offline.js";
import { Python } from "./python.js";

const MAX_OUTPUT_LENGTH = 200_000; // characters
const PATIENCE_MS = 2000; // for a script to notice that it was stopped
const REPORT_HEADING = "### pytensor-wgpu benchmark"; // as in bench/summary.py

const [editor, runButton, stopButton, resetButton, copyButton, output, status, notice] = [
  "source", "run", "stop", "reset", "copy", "output", "status", "notice",
].map((id) => document.getElementById(id));
const chart = new LossChart(document.getElementById("chart"));

let python, device, text, drawing;

function print(more) {
  const unfinished = text.slice(text.lastIndexOf("\n") + 1) + more;
  unfinished.split("\n").slice(0, -1).forEach((line) => chart.read(line));
  const lines = unfinished.split("\n").map((line) => line.slice(line.lastIndexOf("\r", line.length - 2) + 1));
  text = (text.slice(0, text.lastIndexOf("\n") + 1) + lines.join("\n")).slice(-MAX_OUTPUT_LENGTH);
  drawing ??= requestAnimationFrame(draw);
}

function draw() {
  const atTheEnd = output.scrollTop + output.clientHeight >= output.scrollHeight - 24;
  copyButton.hidden = !text.includes(REPORT_HEADING);
  if (copyButton.hidden) output.textContent = text;
  else drawReport();
  chart.draw();
  if (atTheEnd) output.scrollTop = output.scrollHeight;
  drawing = null;
}

// Its table scrolls sideways, since wrapped rows cannot be read.
function drawReport() {
  const parts = text.split(/((?:^\|.*\n)+)/m);
  const table = (rows) => Object.assign(document.createElement("span"), { className: "table", textContent: rows, tabIndex: 0 });
  output.replaceChildren(...parts.map((part, n) => (n % 2 ? table(part) : part)));
  copyButton.textContent = "Copy report";
}

async function copyReport() {
  try {
    await navigator.clipboard.writeText(text.slice(text.lastIndexOf(REPORT_HEADING)));
    copyButton.textContent = "Copied";
  } catch {
    getSelection().selectAllChildren(output); // the clipboard needs HTTPS, and the user's consent
    copyButton.textContent = "Selected: now copy it";
  }
}

function show(state, { canRun = false, canStop = false } = {}) {
  status.textContent = `${state} · ${device}`;
  [runButton.disabled, stopButton.disabled] = [!canRun, !canStop];
}

function compiling(count) {
  if (!stopButton.disabled) show(count || "Running", { canStop: true });
}

async function start(state) {
  python = new Python("site_demo", { ...progress, output: print, compiling });
  const found = JSON.parse(await python.call("start"));
  device = found.device;
  Object.assign(notice, { textContent: found.notice, hidden: !found.notice });
  show(state, { canRun: true });
}

async function run() {
  if (runButton.disabled) return;
  text = "";
  chart.clear();
  draw();
  show("Running", { canStop: true });
  const began = performance.now();
  try {
    const outcome = await python.call("run", editor.value, editor.dataset.name);
    const seconds = ((performance.now() - began) / 1000).toFixed(1);
    draw();
    show({ finished: `Finished in ${seconds} s`, stopped: "Stopped", failed: "Failed" }[outcome], { canRun: true });
  } catch {
    show("Restarting Python");
    await start("Stopped").catch((error) => progress.failure(error.message));
  }
}

function stop() {
  show("Stopping");
  const stuck = python;
  stuck.call("stop").catch(() => {});
  setTimeout(() => status.textContent.startsWith("Stopping") && stuck.end(), PATIENCE_MS);
}

lookForNewBuild();
const refresh = enhanceEditor(editor, document.getElementById("highlighted"));
runButton.onclick = run;
stopButton.onclick = stop;
copyButton.onclick = copyReport;
const [chooser, problem] = ["versions", "unkept"].map((id) => document.getElementById(id));
keepEdits({ editor, chooser, resetButton, problem, refresh });
addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) event.preventDefault(), run();
});
try {
  await start("Ready");
  finishLoading();
  keepForOffline();
} catch (error) {
  status.textContent = "Could not start";
  progress.failure(error.message);
}
