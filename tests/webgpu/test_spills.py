"""What the drivers of five real GPUs make of our shaders."""

import pytest

from .drivers import BENCHMARKS

pytestmark = pytest.mark.long


@pytest.mark.parametrize("gpu", ["rtx3060", "apple", "irisxe", "navi21", "adreno740"])
def test_no_shader_spills_and_attention_leaves_room_for_more_warps(drivers, gpu):
    shaders = drivers.survey(gpu, BENCHMARKS / "spills.py")
    assert len(shaders) > 80
    assert [(each.workload, each.name, each.spills) for each in shaders if each.spills] == []
    if gpu == "rtx3060":
        at_64 = [x for x in shaders if "head 64" in x.workload and x.name.startswith("attention")]
        assert len(at_64) >= 2 and max(each.registers for each in at_64) <= 128


WASTEFUL = """
import pytensor_wgpu as pw

SOURCE = '''fn element(index: u32) -> f32 {
  var kept: array<f32, 1024>;
  for (var n = 0u; n < 1024u; n++) { kept[n] = x(index + n); }
  return kept[u32(x(index)) % 1024u];
}'''
wasteful = pw.custom_op("wasteful", SOURCE, lambda x: x.shape)
WORKLOADS = {"wasteful": lambda: wasteful(pw.zeros(4096))}
"""


@pytest.mark.parametrize("gpu", ["rtx3060", "apple", "irisxe", "navi21", "adreno740"])
def test_a_shader_that_outgrows_the_registers_is_noticed(drivers, gpu, tmp_path):
    (tmp_path / "wasteful.py").write_text(WASTEFUL)
    assert any(each.spills for each in drivers.survey(gpu, tmp_path / "wasteful.py"))
