// Shows the Panel app that runs in the worker, and keeps the two Bokeh documents in step.

import { finishLoading, progress } from "./loading.js";
import { keepForOffline, lookForNewBuild } from "./offline.js";
import { Python } from "./python.js";

let shown = null; // the page's Bokeh document
const early = [];
// The app is empty until Python has answered its greeting, so the frame stays until then.
const { promise: firstDrawing, resolve: hasDrawn } = Promise.withResolvers();

function apply(patch) {
  if (!shown) return early.push(patch);
  shown.apply_json_patch(JSON.parse(patch.json), patch.buffers);
  hasDrawn();
}

// While Python is busy, changes wait here in order, and only the last value of each property is kept.
let waiting = [];
let sending = false;
async function send(event) {
  if (event.sync === false) return; // it came from Python
  if (event.attr) waiting = waiting.filter((old) => old.model !== event.model || old.attr !== event.attr);
  waiting.push(event);
  if (sending) return;
  sending = true;
  while (waiting.length) {
    await python.call("receive", shown.create_json_patch(waiting.splice(0))).catch(console.error);
  }
  sending = false;
}

const loaded = (element) =>
  new Promise((resolve, reject) => {
    element.onload = resolve;
    element.onerror = () => reject(new Error(`Could not download ${element.src}.`));
  });

// Adds the tags that Panel asks for, one script after another, as a parser would.
async function addResources(html) {
  const have = new Set([...document.scripts].map((script) => script.src));
  for (const element of document.createRange().createContextualFragment(html).querySelectorAll("*")) {
    if (element.src && have.has(element.src.split("?")[0])) continue;
    document.head.append(element);
    if (element.src) await loaded(element);
  }
}

async function show({ title, resources, documents, item }) {
  if (document.readyState !== "complete") await new Promise((resolve) => addEventListener("load", resolve));
  await addResources(resources);
  const app = document.getElementById("app");
  for (const id of Object.values(item.roots)) app.append(Object.assign(document.createElement("div"), { id }));
  const embedding = Bokeh.embed.embed_items(documents, [item]);
  // Components speak as soon as they are drawn, which is before the last of them is.
  while (!Bokeh.documents.length) await Promise.race([embedding, new Promise((resolve) => setTimeout(resolve))]);
  [shown] = Bokeh.documents;
  shown.on_change(send, false);
  early.splice(0).forEach(apply);
  await embedding;
  document.title = title;
}

// Panel only logs what a callback raises. Before the first drawing, that would leave the visitor waiting.
const traceback = [];
function stderr(line) {
  const isLoading = () => document.documentElement.dataset.state === "loading";
  if (!isLoading() || !(traceback.length || line.startsWith("Traceback"))) return;
  if (traceback.push(line) === 1) setTimeout(() => isLoading() && progress.failure(traceback.join("\n")), 1000);
}

lookForNewBuild();
const python = new Python("site_playground", { ...progress, patch: apply, stderr });
try {
  await show(JSON.parse(await python.call("start", JSON.stringify(location))));
  await python.call("shown");
  await firstDrawing;
  finishLoading();
  keepForOffline();
} catch (error) {
  progress.failure(error.message);
}
