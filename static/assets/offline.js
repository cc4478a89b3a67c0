// Registers the service worker, and moves to a new build without ever reloading under a visitor's work.

const workers = navigator.serviceWorker; // there is none over plain HTTP
const script = new URL("../service-worker.js", import.meta.url);

function moveTo(worker) {
  if (worker.state === "activated") return location.reload(); // another tab has moved already
  workers.addEventListener("controllerchange", () => location.reload());
  worker.postMessage("take over");
}

function offer(worker) {
  if (document.documentElement.dataset.state !== "ready") return moveTo(worker);
  const notice = document.getElementById("update");
  notice.hidden = false;
  document.getElementById("update-now").onclick = () => moveTo(worker);
  document.getElementById("update-later").onclick = () => (notice.hidden = true);
}

export async function lookForNewBuild() {
  const registration = await workers?.ready; // on a first visit, only once the site has been stored
  if (registration?.active.scriptURL !== script.href) return;
  const follow = (worker) =>
    worker?.addEventListener("statechange", () => worker.state === "installed" && offer(worker));
  if (registration.waiting) offer(registration.waiting);
  follow(registration.installing);
  registration.addEventListener("updatefound", () => follow(registration.installing));
  await registration.update().catch(() => {}); // offline
}

// For after loading, so that the two do not compete. A browser may refuse, and the page works all the same.
export const keepForOffline = () => workers?.register(script, { updateViaCache: "none" }).catch(() => {});

// For a file that is stored only on demand. On a first visit, it may have come before the service worker.
export const keepFile = (path) => workers?.ready.then(({ active }) => active.postMessage({ keep: path }));
