"""browser.js by itself, in a Chromium that is made to behave as Firefox does, and as macOS 26 does."""

from pathlib import Path

import pytest

from pytensor_wgpu.backends.webgpu import device

pytestmark = pytest.mark.long

CONNECT, TIMERS = (
    Path(device.__file__).with_name(name).read_text("utf-8").rstrip().removesuffix(";")
    for name in ("browser.js", "browser_timing.js")
)
# Finished work is noticed at a submit, or by a timer of 100 ms, which the test can stop.
FIREFOX = """
const { mapAsync } = GPUBuffer.prototype, { submit } = GPUQueue.prototype;
const finished = [], notice = () => self.isBusy || finished.splice(0).forEach((done) => done());
self.timer = setInterval(notice, 100);
GPUBuffer.prototype.mapAsync = async function (...values) {
    await mapAsync.apply(this, values);
    await new Promise((done) => finished.push(done));
};
GPUQueue.prototype.submit = function (work) { notice(); submit.call(this, work); };
"""
# Timestamps are resolved only if a read has ended since they were written.
MACOS = """
const { beginComputePass, resolveQuerySet } = GPUCommandEncoder.prototype, { mapAsync } = GPUBuffer.prototype;
let isRunning = false;
GPUCommandEncoder.prototype.beginComputePass = function (x) {
    isRunning = true;
    return beginComputePass.call(this, x);
};
GPUBuffer.prototype.mapAsync = async function (...x) { await mapAsync.apply(this, x); isRunning = false; };
GPUCommandEncoder.prototype.resolveQuerySet = function (...x) {
    if (!isRunning) resolveQuerySet.apply(this, x);
};
"""
SETUP = f"""
const sleep = (ms) => new Promise((done) => setTimeout(done, ms));
let polls = 0;
const counted = GPUQueue.prototype.submit;
GPUQueue.prototype.submit = function (work) {{ polls += !work.length; counted.call(this, work); }};
const gpu = await ({CONNECT})("max-buffer-size", "timestamp-query", {TIMERS});
const buffer = gpu.createBuffer(4);
const read = () => Promise.race([gpu.submitAndRead("[]", `[[${{buffer}},0,4]]`), sleep(20000)]);
"""


def run(page, mock, body):
    page.route("**/*", lambda route: route.fulfill(body="", content_type="text/html"))
    page.goto("http://127.0.0.1/")  # WebGPU needs a secure origin
    return page.evaluate(f"async () => {{ {{ {mock} }} {SETUP} {body} }}")


def test_a_read_does_not_wait_for_firefoxs_timer_and_polling_is_sparse(page):
    body = """
        clearInterval(timer);
        const lengths = [(await read())?.length, (await read())?.length];
        polls = 0;
        await sleep(100);
        const whileIdle = polls;
        self.isBusy = true;
        const slow = read();
        await sleep(1000);
        self.isBusy = false;
        return [lengths, whileIdle, polls, (await slow)?.length];
    """
    lengths, while_idle, in_a_second, last = run(page, FIREFOX, body)
    assert (lengths, while_idle, last) == ([4, 4], 0, 4)
    assert 0 < in_a_second < 100


def test_a_browser_with_quick_reads_is_not_polled(page):
    quick = """
        const { mapAsync } = GPUBuffer.prototype;
        GPUBuffer.prototype.mapAsync = async function (...values) {
            if (this.size === 4) return;
            await Promise.all([mapAsync.apply(this, values), new Promise((done) => setTimeout(done, 50))]);
        };
    """  # a read of nothing ends at once, however busy this machine is
    assert run(page, quick, "return [(await read()).length, polls];") == [4, 0]


def test_timestamps_are_resolved_after_their_work_has_ended(page):
    body = """
        const code = "@group(0) @binding(0) var<storage, read_write> x: u32;"
            + "@compute @workgroup_size(1) fn main() { x += 1u; }";
        const pipeline = gpu.createPipeline(code, "storage");
        const group = gpu.createBindGroup(pipeline, `[[${buffer},0,4]]`);
        const times = await gpu.submitAndTime(`[[0,${pipeline},${group},1,1]]`);
        return [...new BigInt64Array(times.buffer)].map((each) => each > 0);
    """
    assert run(page, MACOS, body) == [True, True]
