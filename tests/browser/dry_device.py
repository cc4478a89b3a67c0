"""A device for tests that only plan."""

import re

from pytensor_wgpu.backends.webgpu.device import LIMIT_NAMES, Adapter, chosen_limits


class DryDevice:
    """Runs nothing, and notes the shaders' lines. Numbers in them are ignored."""

    limits = chosen_limits("spec", dict.fromkeys(LIMIT_NAMES, 2**40))
    adapter = Adapter("dry", "GPU", "browser", limits)
    lost = None

    def __init__(self, features):
        self.features = frozenset(features)
        self.lines = set()

    def create_pipeline(self, source, bindings):
        self.lines.update(re.sub(r"\b(\d+|([a-z])\d+)", r"\2", source).splitlines())

    def __getattr__(self, name):
        return lambda *arguments: object()
