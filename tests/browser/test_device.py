"""The browser device, driven from a demo page's editor."""

import textwrap

import pytest

from .driving import VARIANTS, open_page, run_python, watched_page

pytestmark = pytest.mark.long

# The least that a browser offers (no JSPI, slow reads), with a tally of the calls that the tests ask about.
SPY = """
self.calls = {};
for (const [owner, name] of [[GPU, "requestAdapter"], [GPUQueue, "submit"], [GPUDevice, "createBuffer"],
                             [GPUDevice, "createBindGroup"], [GPUBuffer, "destroy"]]) {
    const original = owner.prototype[name];
    calls[name] = 0;
    owner.prototype[name] = function (...values) {
        calls[name]++;
        if (owner === GPU) self.adapterOptions = values[0];
        return original.apply(this, values);
    };
}
"""
PRELUDE = """
import asyncio, gc, js, numpy as np, pytensor_wgpu as pw
from contextlib import contextmanager
from pytensor_wgpu.backends.select import default_backend
from pytensor_wgpu.backends.webgpu.device import Copy, Dispatch, Span
device = default_backend().device

@contextmanager
def raises(words, kind=pw.Error):
    try:
        yield
    except kind as error:
        assert isinstance(error, pw.Error) and words in str(error), error
    else:
        raise AssertionError(f"nothing raised {words!r}")

def submit():
    pw.stats()  # flushes the pending graph
    default_backend().flush()

async def works():
    assert (await (pw.arange(3.0) + 1).numpy_async()).tolist() == [1, 2, 3]
"""


@pytest.fixture(scope="module")
def python(site, chromium):
    site.variants["spied"] = VARIANTS["no-jspi"] + VARIANTS["slow-reads"] + SPY
    with watched_page(chromium) as page:
        open_page(page, site.url_for("spied", "demos/spiral.html"))
        yield lambda source: run_python(page, PRELUDE + textwrap.dedent(source))


def test_it_asks_for_the_fast_adapter_and_its_real_limits(python):
    python("""
        assert js.adapterOptions.powerPreference == "high-performance"
        offered = (await js.navigator.gpu.requestAdapter()).limits.maxStorageBufferBindingSize
        assert device.limits["max-storage-buffer-binding-size"] == offered > 2**27
        pw.set_device("webgpu", limits="spec")
        assert default_backend().device.limits["max-storage-buffer-binding-size"] == 2**27
        await works()
    """)


def test_without_jspi_a_blocking_read_says_what_to_call(python):
    python("""
        for read in (pw.ones(1).item, pw.ones(2).numpy, pw.ones(2).tolist):
            with raises("await tensor.numpy_async()"):
                read()
        assert "numpy_async" in repr(pw.ones(2))
        await works()
    """)


def test_a_recorded_step_crosses_over_in_one_call(python):
    python("""
        model = pw.nn.Linear(2, 1)
        optimizer = pw.optim.SGD(model.parameters(), lr=0.1)

        @pw.compile
        def step(x):
            optimizer.zero_grad()
            loss = model(x).square().mean()
            loss.backward()
            optimizer.step()
            return loss

        x = pw.ones(4, 2)
        first = await step(x).numpy_async()
        step(x)
        assert step.explain().replays == 1, step.explain()
        connection, crossings = device._connection, []
        gpu, before = connection.gpu, js.calls.to_py()

        class Counting:
            def __getattr__(self, name):
                crossings.append(name)
                return getattr(gpu, name)

        connection.gpu = Counting()
        for _ in range(20):
            step(x)
        connection.gpu = gpu
        assert crossings == ["submit"] * 20, crossings
        assert js.calls.to_py() == before | {"submit": before["submit"] + 20}, (before, js.calls.to_py())
        assert await step(x).numpy_async() < first / 100
    """)


def test_reads_share_round_trips(python):
    python("""
        tensors = [pw.full((n + 1,), n) for n in range(40)]
        await works()
        before = js.maps
        arrays = await asyncio.gather(*(each.numpy_async() for each in tensors))
        assert [each.tolist() for each in arrays] == [[n] * (n + 1) for n in range(40)]
        assert js.maps - before < 10, js.maps - before

        large = np.arange(100_000, dtype=np.float32)  # more than a batch holds
        arrays = await asyncio.gather(*(pw.tensor(large[n:]).numpy_async() for n in (0, 90_000, 90_001, 1)))
        assert all(np.array_equal(each, large[-len(each) :]) for each in arrays)
    """)


def test_work_goes_on_while_a_read_is_on_its_way(python):
    python("""
        x = pw.tensor([0.0])
        x += 1
        submit()
        await works()
        read = asyncio.ensure_future(x.numpy_async())
        await asyncio.sleep(0)
        before = js.calls.submit
        for _ in range(200):
            x += 1
            submit()
        assert js.calls.submit >= before + 200 and not read.done()
        assert (await read, await x.numpy_async()) == (1, 201)
    """)


def test_objects_are_released_with_their_last_reference(python):
    python("""
        await works()
        gc.disable()
        count, destroyed = device._connection.gpu.objectCount, js.calls.destroy
        before = count()
        for _ in range(50):
            buffer = device.create_buffer(1024)
            device.write(buffer, np.zeros(256, np.uint32))
            recording = device.record([Copy(Span(buffer, 0, 4), Span(device.create_buffer(4), 0, 4))])
            del buffer
            device.submit([recording])
            device.create_texture(4, 4)
        del recording
        gc.enable()
        assert (count(), js.calls.destroy) == (before, destroyed + 100)
        await works()  # so nothing was destroyed too early
    """)


def test_a_loop_that_never_yields_keeps_its_order_while_kernels_compile(python):
    python("""
        total = pw.zeros(7, 3, dtype=pw.int32)
        for n in range(1500):
            total = pw.bitwise_xor(total * 3, pw.tensor(np.full((7, 3), n, np.int32))) % 1000
        expected = 0
        for n in range(1500):
            expected = (expected * 3 ^ n) % 1000
        assert (await total.numpy_async() == expected).all()
    """)


def test_compiles_reach_the_browser_before_python_yields(python):
    python("""
        await works()
        before = js.calls.submit
        y = pw.tensor([1.0, 2.0]).atan2(pw.tensor([2.0, 1.0])).expm1()
        submit()
        assert js.calls.submit == before + 1  # an empty one; the work itself waits for its shader
        assert np.allclose(await y.numpy_async(), np.expm1(np.arctan2([1, 2], [2, 1])))
    """)


def test_errors_come_with_the_next_read_and_the_device_goes_on(python):
    python("""
        small = device.create_buffer(4)
        device.submit([Copy(Span(small, 0, 64), Span(device.create_buffer(64), 0, 64))])
        with raises("refused some work"):
            await works()
        await works()

        source = "@group(0) @binding(0) var<storage, read_write> x: f32;\\n"
        source += "@compute @workgroup_size(1) fn main() { x = nonsense; }"
        pipeline = device.create_pipeline(source, ["storage"])
        device.submit([Dispatch(pipeline, device.create_bind_group(pipeline, [Span(small, 0, 4)]), 1, 1)])
        with raises("line 2: unresolved value 'nonsense'\\n\\n   1 @group(0)"):
            await works()
        await works()

        with raises("out of range", IndexError):
            await pw.ones(3)[pw.tensor([3])].numpy_async()
        with raises("memory", MemoryError):
            pw.zeros(2**20, 2**20)
        await works()
    """)


def test_a_profile_has_the_kernels_times(python):
    python("""
        x = pw.randn(64, 64)
        with pw.profile() as profile:
            y = (x @ x).tanh()
        kernels = await profile.kernels_async()
        assert any("matmul" in each.name and 0 < each.ms < 60_000 for each in kernels), kernels
        assert not any(each.is_host_timed for each in kernels)
    """)


def test_without_timestamps_the_host_times_and_later_work_keeps_its_place(python):
    python("""
        from pytensor_wgpu.backends.webgpu import browser_host
        resolve = js.GPUCommandEncoder.prototype.resolveQuerySet
        js.eval("GPUCommandEncoder.prototype.resolveQuerySet = () => {}")
        device.has_timestamps = await browser_host._has_timestamps(device._connection)
        js.GPUCommandEncoder.prototype.resolveQuerySet = resolve
        x = pw.tensor(np.ones((64, 64), np.float32))
        for _ in range(2):  # the second time, nothing waits for a compiler
            with pw.profile() as profile:
                y = x @ x
            x.copy_(pw.tensor(np.full((64, 64), 2, np.float32)))
            submit()
            kernels = await profile.kernels_async()
        device.has_timestamps = True
        assert (await y.numpy_async() == 256).all()
        assert all(each.is_host_timed and 0 < each.ms < 60_000 for each in kernels), kernels
    """)


def test_a_full_check_is_remembered_and_an_error_goes_to_its_own_check(python):
    python("""
        from pytensor_wgpu.backends.checks import CHECKS, Check
        from pytensor_wgpu.backends.webgpu import browser, self_check
        from pytensor_wgpu.core.dispatch import readable
        other = await browser.connect()
        other.gpu.destroy()
        assert other.checked == self_check.kernels_version()

        create = device.create_pipeline
        device.create_pipeline = lambda code, *rest: create(code.replace("fn erf_f32", "!"), *rest)
        broken = Check("broken", lambda: [readable(pw.tensor([1.0]).erf())], 1e-3, False, False)
        outcomes = await self_check.run_checks(default_backend(), [CHECKS[1], broken])
        del device.create_pipeline
        assert [each.fault[:8] for each in outcomes] == ["", "an error"], outcomes
    """)


def test_tuned_kernels_outlast_the_connection(python):
    python("""
        from pytensor_wgpu.backends.webgpu import browser, opening
        usual = default_backend()
        for kernels in ("software/registers", usual.kernels):
            opening.remember_kernels(opening.with_kernels(usual, kernels))
            pw.set_device("webgpu")
            assert default_backend().kernels == kernels
            for attempt in range(100):  # it is stored in the background
                other = await browser.connect()
                other.gpu.destroy()
                if other.tuned == kernels:
                    break
            assert other.tuned == kernels
    """)


def test_the_tuner_works_without_blocking_and_shares_no_errors(python):
    python("""
        from pytensor_wgpu.backends import compile_progress
        from pytensor_wgpu.backends.webgpu import browser, opening
        from pytensor_wgpu.backends.webgpu.kernels import matmul
        from pytensor_wgpu.backends.webgpu.shaders import Shader
        from pytensor_wgpu.backends.webgpu.tuning import products, trials
        from unittest.mock import patch
        workers, word = default_backend()._cache.workers, Span(device.create_buffer(4), 0, 4)

        def read(work):
            return workers.start_reading(device.submit_and_read(work, [word]) for _ in range(1))[0]

        with raises("could not compile"):
            await workers.start_compiling(Shader("bad", "nonsense", ("storage",), False, False))
        with raises("refused"):
            await read([Copy(word, word)])
        await works()
        device.submit([Copy(word, word)])
        assert await read([]) == bytes(4)
        with raises("refused"):
            await works()

        def fixed_round(*arguments, real=trials.Trial._round):
            return {number: 1 / (1 + number) for number in (yield from real(*arguments))}

        texts, all_tilings = [], matmul.tilings
        compile_progress.compile_progress.set(compile_progress.CompileProgress(texts.append))
        pw.set_device(pw.device(opening._backend(device, "gpu", ())))
        with (
            patch.object(matmul, "tilings", lambda *sizes: all_tilings(*sizes)[:2]),
            patch.object(products, "MIN_WORK", 1),
            patch.object(compile_progress, "DELAY", 0),
            patch.multiple(trials, HEATS=1, FINALS=2, MAX_REPEATS=2),
            patch.object(trials.Trial, "_round", fixed_round),
        ):
            a = pw.randn(40, 40)
            before = await (a @ a).numpy_async()
            assert texts[0].startswith("Compiling shaders 1 of") and texts[-1] == "", texts
            (found,) = await pw.tune_async()
            assert found.tiling != "default", found
            assert (await (a @ a).numpy_async() == before).all()
        for attempt in range(100):  # it is stored in the background
            other = await browser.connect()
            other.gpu.destroy()
            if other.tilings:
                break
        assert other.tilings == device._connection.tilings != ""
    """)


def test_a_lost_device_is_an_error_and_a_new_one_can_be_had(python):
    python("""
        x = pw.ones(3)
        device._connection.gpu.destroy()  # behind Python's back
        with raises("was lost"):
            await (x + 1).numpy_async()
        with raises("was lost"):
            x + 1
        await pw.set_device_async("webgpu")
        await works()
    """)


def test_an_adapter_that_computes_wrongly_is_not_used(site, page):
    site.variants["miscompiling"] = """
        const { createShaderModule } = GPUDevice.prototype;
        GPUDevice.prototype.createShaderModule = function ({ code }) {
            return createShaderModule.call(this, { code: code.replaceAll(" exp(", " exp2(") });
        };
    """
    open_page(page, site.url_for("miscompiling", "demos/spiral.html"))
    assert page.inner_text("#status") == "Ready · CPU"
    assert "gave a wrong result for softmax" in page.inner_text("#notice")


def test_an_ipad_gets_a_small_budget_which_the_address_can_raise(site, page):
    site.variants["ipad"] = """
        delete WorkerNavigator.prototype.deviceMemory;
        Object.defineProperty(navigator, "userAgent", { value: "Mozilla/5.0 (Macintosh) Safari/605.1.15" });
    """ + VARIANTS["no-webgpu"]
    page.add_init_script("Object.defineProperty(navigator, 'maxTouchPoints', { value: 5 })")
    open_page(page, site.url_for("ipad", "demos/spiral.html?memory=3"))
    source = """
        from pytensor_wgpu.backends import budget, scope
        print(budget.default_budget() / 2**30, scope.current_scope().memory_budget() / 2**30)
    """
    assert run_python(page, textwrap.dedent(source)).split() == ["1.0", "3.0"]
    with pytest.raises(AssertionError, match="memory= must be a positive number"):
        open_page(page, site.url_for("ipad", "demos/spiral.html?memory=lots"))
    page.problems.clear()


def test_a_gpu_that_comes_back_late_is_found_again(python):
    python("""
        from pyodide.code import run_js
        from pytensor_wgpu.training import recovery
        lost = pw.get_default_device()
        run_js("navigator.gpu.requestAdapter = async () => null")  # as while the driver resets
        try:
            device._connection.gpu.destroy()
            await device._connection.loss
            with raises("has not come back"):
                await recovery.reopened(lost, waits=[0])
        finally:
            run_js("delete navigator.gpu.requestAdapter")
        pw.set_device(await recovery.reopened(lost, waits=[]))
        await works()
    """)
