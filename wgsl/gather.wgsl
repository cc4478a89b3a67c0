// out = x[index], for the indices in this dispatch's part of x.
{% include "prelude.wgsl" %}
@compute @workgroup_size({{ threads }})
fn main(thread: Thread, @builtin(local_invocation_index) local: u32) {
  let item = workgroup_of(thread) * {{ threads }}u + local;
  if (item >= p.count) { return; }
  let at = locate(item);
  let place = u32(load_index(at.index) - load_first_place(at.first_place));
  if (place < p.place_count) {
    store_out(at.out, load_x(along_place(at, place).x));
  }
}
