// jax-js under Node.js, with workloads.py's command line: --seconds S WORKLOAD...

import { parseArgs } from "node:util";
import { create, globals } from "webgpu";

const { values, positionals } = parseArgs({
  options: { seconds: { type: "string", default: "2" } },
  allowPositionals: true,
});
Object.assign(globalThis, globals, { self: globalThis });
Object.defineProperty(globalThis, "navigator", { value: { gpu: create([]), userAgent: "node" } });
console.log = console.error; // standard output is for the JSON lines

const { timed } = await import("./run_jaxjs.js");
for (const workload of positionals) {
  process.stdout.write(`${JSON.stringify(await timed(workload, Number(values.seconds)))}\n`);
}
process.exit(0); // Dawn would keep the event loop alive
