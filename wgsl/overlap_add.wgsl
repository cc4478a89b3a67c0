// Sums the window elements (short, long) for which short * p.short_step + long * p.long_step lands here.
{% include "prelude.wgsl" %}
@compute @workgroup_size({{ threads }})
fn main(thread: Thread, @builtin(local_invocation_index) local: u32) {
  let item = workgroup_of(thread) * {{ threads }}u + local;
  if (item >= p.count) { return; }
  let at = locate(item);
  let landing = u32(load_landing(at.landing));
  var sum = {{ operands.out.type }}(0);
  for (var i = 0u; i < p.short_count && i * p.short_step <= landing; i++) {
    let rest = landing - i * p.short_step;
    let j = rest{{ "" if unit_step else " / p.long_step" }};
    if (j * p.long_step == rest && j < p.long_count) {
      sum += load_windows(along_long(along_short(at, i), j).windows);
    }
  }
  store_out(at.out, sum);
}
