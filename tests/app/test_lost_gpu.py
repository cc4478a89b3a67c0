"""What visitors see when the server's GPU is lost."""

import pytest

import pytensor_wgpu as pw
from pytensor_wgpu.backends.scope import PROCESS_SCOPE
from pytensor_wgpu.errors import DeviceError
from pytensor_wgpu.training import recovery, session

pytestmark = pytest.mark.long


@pytest.fixture
def tab(webgpu, open_tab, monkeypatch):
    """It has trained 5 steps on the server's default device."""
    pw.set_device("webgpu", limits={"max-texture-dimension-2d": 2040})  # a device that no other test uses
    monkeypatch.setattr(PROCESS_SCOPE, "backend", pw.get_default_device()._backend)
    monkeypatch.setattr(recovery, "WAITS", (0,))
    opened = open_tab()
    for _ in range(2):
        opened.click("Remove a hidden layer")
    opened.train(5)
    return opened


def test_without_the_gpu_old_and_new_visitors_get_the_cpu_until_it_is_back(tab, open_tab, monkeypatch):
    def refuse(backend):
        raise DeviceError("it is gone")

    losses = tab.work.trainer.losses.tolist()
    tab.work.device._backend.device.destroy()
    with monkeypatch.context() as patch:
        patch.setattr(recovery, "reopen_backend", refuse)
        tab.train(9)
        newcomer = open_tab()
    assert tab.step == 9 and tab.work.trainer.losses.tolist()[:5] == losses
    for each in (tab, newcomer):
        assert each.text("status-line").endswith("CPU") and "has not come back" in each.notices[0]
    tab.run(tab.work.change_device("webgpu", {"max-texture-dimension-2d": 2040}))
    assert "WebGPU" in tab.text("status-line") and tab.step == 9 and not tab.notices
    later = open_tab()
    assert later.work.device._backend.device is tab.work.device._backend.device and not later.notices


def test_a_step_that_always_loses_the_gpu_moves_to_the_cpu(tab, monkeypatch):
    train = session.Session.train

    def until_lost(self, turns):
        if self.scope.backend.name == "webgpu" and self.submitted > 5:  # some steps work each time
            self.scope.backend.device.destroy()
        return train(self, turns)

    monkeypatch.setattr(session.Session, "train", until_lost)
    for name in ("MAX_BURST_STEPS", "SLOWED_BURST"):
        monkeypatch.setattr(f"app.state.training.{name}", 1)
    tab.train(9)
    assert tab.step == 9 and tab.text("status-line").endswith("CPU")
    assert any("again and again" in each for each in tab.notices)
