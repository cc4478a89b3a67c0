// Runs Python off the page's thread: starts Pyodide, unpacks the packages, and answers calls from python.js.

const ROOT = new URL("../", import.meta.url).href;
const plainFetch = self.fetch.bind(self);

const post = (kind, value) => self.postMessage({ kind, value });
const fail = (error) => post("failure", error?.message ?? String(error));
const damaged = (path) =>
  new Error(`${path} is damaged. Reload the page; if that does not help, upload the site again.`);

async function download(path, onBytes) {
  const complain = (cause) => {
    throw new Error(`Could not download ${path}: ${cause}.`);
  };
  const cutOff = (error) => complain(`${error.message}. Check your connection`);
  const response = await plainFetch(ROOT + path).catch(cutOff);
  if (!response.ok) complain(`the server answered ${response.status}`);
  const counter = new TransformStream({ transform: (chunk, next) => (onBytes(chunk.length), next.enqueue(chunk)) });
  const blob = await new Response(response.body.pipeThrough(counter)).blob().catch(cutOff);
  return path.endsWith("gz") ? inflated(blob, path) : blob.arrayBuffer();
}

// The large files are compressed already, so that the download is small on hosts that compress nothing.
async function inflated(blob, path) {
  const head = await blob.slice(0, 262).text();
  const isInflated = head.startsWith("\0asm") || head.endsWith("ustar"); // sent with a Content-Encoding
  const stream = isInflated ? blob.stream() : blob.stream().pipeThrough(new DecompressionStream("gzip"));
  try {
    return new Uint8Array(await new Response(stream).arrayBuffer());
  } catch {
    throw damaged(path);
  }
}

// Browsers cannot read xz, but Python can.
function inflatedByPython(pyodide, buffer, path) {
  const [decompress, packed] = [pyodide.pyimport("lzma.decompress"), pyodide.toPy(new Uint8Array(buffer))];
  let tar;
  try {
    tar = decompress(packed);
    return tar.toJs();
  } catch {
    throw damaged(path);
  } finally {
    for (const proxy of [decompress, packed, tar]) proxy?.destroy();
  }
}

// Pyodide only logs a failed download or compile, and then waits for ever. So it is handed files that have
// arrived already, and its compile is watched.
async function startPyodide(files, memory) {
  const [{ loadPyodide }, { default: createPyodideModule }] = await Promise.all([
    import("../pyodide/pyodide.js"),
    import("../pyodide/pyodide.asm.js"),
  ]);
  const [wasm, library, lock] = await Promise.all(
    ["pyodide.asm.wasm.gz", "python_stdlib.zip.gz", "pyodide-lock.json"].map((name) => files[`pyodide/${name}`]),
  );
  const { instantiateStreaming } = WebAssembly;
  self.fetch = async (url) => new Response(String(url).endsWith(".zip") ? library : null);
  WebAssembly.instantiateStreaming = (_, imports) =>
    WebAssembly.instantiate(wasm, imports).catch((error) => {
      fail(`This browser could not start Python (${error.message}). Use a current Chrome, Safari or Firefox.`);
      return new Promise(() => {});
    });
  try {
    return await loadPyodide({
      createPyodideModule,
      indexURL: `${ROOT}pyodide/`,
      lockFileContents: new TextDecoder().decode(lock),
      env: { PYTENSOR_WGPU_SITE: ROOT, PYTENSOR_WGPU_MEMORY_GIB: memory ? String(Number(memory)) : "" },
      stderr(line) {
        (line.startsWith("Traceback") ? console.error : console.warn)(line);
        post("stderr", line);
      },
    });
  } finally {
    self.fetch = plainFetch;
    WebAssembly.instantiateStreaming = instantiateStreaming;
  }
}

function untar(FS, tar, folder) {
  const [BLOCK, LONG_NAME] = [512, "L"];
  const decoder = new TextDecoder();
  const text = (start, length) => decoder.decode(tar.subarray(start, start + length)).split("\0")[0];
  const folders = new Set();
  let longName = null;
  for (let at = 0; tar[at]; ) {
    const size = parseInt(text(at + 124, 12), 8);
    if (text(at + 156, 1) === LONG_NAME) {
      longName = text(at + BLOCK, size);
    } else {
      const path = `${folder}/${longName ?? text(at, 100)}`;
      const parent = path.slice(0, path.lastIndexOf("/"));
      if (!folders.has(parent)) FS.mkdirTree(parent), folders.add(parent);
      FS.writeFile(path, tar.subarray(at + BLOCK, at + BLOCK + size), { canOwn: true });
      longName = null;
    }
    at += BLOCK + Math.ceil(size / BLOCK) * BLOCK;
  }
}

async function start({ downloads, entry, memory, touchPoints }) {
  if (memory && !(memory > 0 && Number.isFinite(Number(memory)))) {
    throw new Error("In this page's address, memory= must be a positive number of GiB, as in ?memory=4.");
  }
  self.pageTouchPoints = touchPoints; // the default memory budget depends on them
  const total = Object.values(downloads).reduce((sum, size) => sum + size);
  let done = 0;
  const onBytes = (count) => post("bytes", { done: Math.min((done += count), total), total });
  const paths = Object.keys(downloads);
  const files = Object.fromEntries(paths.map((path) => [path, download(path, onBytes)]));
  const archives = paths.filter((path) => /\.t[gx]z$/.test(path));
  const [pyodide, ...contents] = await Promise.all([startPyodide(files, memory), ...archives.map((path) => files[path])]);
  post("stage", "library");
  const sitePackages = pyodide.runPython("import site; site.getsitepackages()[0]");
  const unpack = (path, content) => {
    untar(pyodide.FS, path.endsWith("xz") ? inflatedByPython(pyodide, content, path) : content, sitePackages);
    pyodide.runPython("import importlib; importlib.invalidate_caches()");
  };
  archives.forEach((path, place) => unpack(path, contents[place]));
  const install = async (path) => unpack(path, await download(path, () => {}));
  pyodide.registerJsModule("page", { post, install });
  return pyodide.pyimport(entry);
}

let started;
self.onmessage = async ({ data }) => {
  if (data.entry) {
    started = start(data);
    started.then(() => post("started"), fail);
    return;
  }
  const module = await started.catch(() => new Promise(() => {}));
  const callee = module[data.name];
  try {
    const pending = callee(...data.values);
    const result = await pending;
    pending?.destroy?.();
    post("return", { id: data.id, result });
  } catch (error) {
    if (error.pyodide_fatal_error || error.type === undefined) fail(`Python stopped: ${error.message}`);
    else post("return", { id: data.id, error: error.message });
  } finally {
    callee.destroy();
  }
};
