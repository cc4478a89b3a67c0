// Progress by stage, in the frame that templates/frame.html draws.

const stages = [...document.querySelectorAll("[data-stage]")];
const megabytes = (bytes) => (bytes / 1e6).toFixed(1);

function stage(name) {
  const position = stages.findIndex((each) => each.dataset.stage === name);
  if (position < stages.findIndex((each) => each.ariaCurrent)) return; // downloads and start-up overlap
  stages.forEach((each, n) => {
    each.classList.toggle("done", n < position);
    each.ariaCurrent = n === position ? "step" : null;
  });
}

function bytes({ done, total }) {
  Object.assign(document.getElementById("download-bar"), { max: total, value: done });
  document.getElementById("download-count").textContent = `${megabytes(done)} of ${megabytes(total)} MB`;
  if (done === total) stage("python");
}

export const progress = { stage, bytes, failure: window.showFailure };

export function finishLoading() {
  document.getElementById("loading").hidden = true;
  document.documentElement.dataset.state = "ready";
  performance.mark("ready");
}
