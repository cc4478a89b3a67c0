"""The default memory budget."""

from types import SimpleNamespace

import pytest

import pytensor_wgpu as pw
from pytensor_wgpu.backends import budget
from pytensor_wgpu.backends.budget import GIB
from pytensor_wgpu.core.devices import new_scope

ANDROID = "Mozilla/5.0 (Linux; Android 10; K) Chrome/141.0.0.0 Mobile Safari/537.36", "Linux armv81"
ANDROID_TABLET = "Mozilla/5.0 (X11; Linux x86_64) Chrome/141.0.0.0 Safari/537.36", "Linux armv81"
IPHONE = "Mozilla/5.0 (iPhone; CPU iPhone OS 18_6 like Mac OS X) Version/26.0 Mobile/15E148", "iPhone"
MAC = "Mozilla/5.0 (Macintosh; Intel Mac OS X 10_15_7) Version/26.0 Safari/605.1.15", "MacIntel"
WINDOWS = "Mozilla/5.0 (Windows NT 10.0; Win64; x64) Chrome/141.0.0.0 Safari/537.36", "Win32"


@pytest.mark.parametrize(
    ("browser", "memory", "touch_points", "max_buffer", "expected"),
    [
        (ANDROID, 2, 5, 1, 0.5),
        (ANDROID, 16, 5, 2, 2),
        (ANDROID_TABLET, 4, 5, 2, 1),
        (IPHONE, None, 5, 1, 1),
        (IPHONE, None, 5, 0.25, 0.5),
        (MAC, None, 5, 1, 1),  # an iPad
        (MAC, None, 0, 2, 8),
        (WINDOWS, 8, 10, 2, 8),  # with a touch screen
        (WINDOWS, 4, 0, 2, 2),
        (WINDOWS, None, 0, 0.25, 2),
    ],
)
def test_in_a_browser(browser, memory, touch_points, max_buffer, expected):
    told = {"deviceMemory": memory} if memory else {}
    navigator = SimpleNamespace(userAgent=browser[0], platform=browser[1], **told)
    assert budget.browser_budget(navigator, touch_points, int(max_buffer * GIB)) == expected * GIB


@pytest.fixture
def small_machine(monkeypatch):
    monkeypatch.delenv("PYTENSOR_WGPU_MEMORY_GIB", raising=False)
    monkeypatch.setattr(budget, "machine_memory", lambda: 4 * GIB)
    monkeypatch.setattr(budget, "_OPENED", budget._Opened())
    budget.default_budget.cache_clear()
    yield
    budget.default_budget.cache_clear()


def test_only_a_gpu_with_its_own_memory_gets_more_than_the_machine_has(small_machine):
    budget.note_adapter(is_discrete=False, max_buffer=2 * GIB)
    with pytest.raises(MemoryError, match=r"budget is 3 GiB.*raise the budget with PYTENSOR_WGPU_MEMORY_GIB"):
        pw.empty(GIB)
    budget.note_adapter(is_discrete=True, max_buffer=2 * GIB)
    assert new_scope().memory_budget() == 8 * GIB


def test_the_users_budget_holds_on_a_small_machine(small_machine, monkeypatch):
    monkeypatch.setenv("PYTENSOR_WGPU_MEMORY_GIB", "20")
    assert new_scope().memory_budget() == 20 * GIB
