// The page's end of worker.js.

import { keepFile } from "./offline.js";

export class Python {
  #worker = new Worker(new URL("worker.js", import.meta.url), { type: "module" });
  #calls = new Map();
  #lastCall = 0;
  #failure = null;

  // `entry` is a module in static/python. What it posts goes to the listener of that name.
  constructor(entry, listeners = {}) {
    const downloads = JSON.parse(document.getElementById("downloads").textContent);
    const memory = new URLSearchParams(location.search).get("memory");
    this.#worker.postMessage({ entry, downloads, memory, touchPoints: navigator.maxTouchPoints });
    this.#worker.onerror = ({ message }) => this.#fail(message || "Could not load assets/worker.js.", listeners);
    this.#worker.onmessage = ({ data: { kind, value } }) => {
      if (kind === "failure") this.#fail(value, listeners);
      else if (kind === "return") this.#settle(value);
      else if (kind === "fetched") keepFile(value);
      else listeners[kind]?.(value);
    };
  }

  call(name, ...values) {
    if (this.#failure) return Promise.reject(this.#failure);
    return new Promise((resolve, reject) => {
      this.#calls.set(++this.#lastCall, { resolve, reject });
      this.#worker.postMessage({ id: this.#lastCall, name, values });
    });
  }

  end(message = "Python was stopped.") {
    this.#worker.terminate();
    this.#failure = new Error(message);
    for (const id of this.#calls.keys()) this.#settle({ id, error: message });
  }

  #settle({ id, result, error }) {
    const { resolve, reject } = this.#calls.get(id);
    this.#calls.delete(id);
    if (error === undefined) resolve(result);
    else reject(new Error(error));
  }

  #fail(message, listeners) {
    if (this.#failure) return;
    this.end(message);
    listeners.failure?.(message);
  }
}
