// A copy from, or to, a view whose offset is a number given at run time.
{% include "prelude.wgsl" %}
@compute @workgroup_size({{ threads }})
fn main(thread: Thread, @builtin(local_invocation_index) local: u32) {
  let item = workgroup_of(thread) * {{ threads }}u + local;
  if (item >= p.count) { return; }
  let at = locate(item);
  store_out(at.out + u32(load_out_shift(0u)), load_x(at.x + u32(load_x_shift(0u))));
}
