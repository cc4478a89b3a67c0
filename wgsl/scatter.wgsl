// out[index] += source, or =. The entries are sorted by index, and the first of each index does the work of
// all, in their original order: there are no atomics, and the result never depends on the order of threads.
{% include "prelude.wgsl" %}
@compute @workgroup_size({{ threads }})
fn main(thread: Thread, @builtin(local_invocation_index) local: u32) {
  let item = workgroup_of(thread) * {{ threads }}u + local;
  let first = item / p.count;
  if (first >= p.entry_count) { return; }
  let at = locate(item - first * p.count);
  let index = load_index(along_entry(at, first).index);
  if (first > 0u && load_index(along_entry(at, first - 1u).index) == index) { return; }
  let place = u32(index - load_first_place(at.first_place));
  if (place >= p.place_count) { return; }

  let out = along_place(at, place).out;
  var value = load_out(out);
  for (var entry = first; entry < p.entry_count; entry++) {
    let here = along_entry(at, entry);
    if (load_index(here.index) != index) { break; }
    let origin = u32(load_origin(here.origin) - load_first_origin(at.first_origin));
    if (origin < p.origin_count) {
      value {{ combine or "" }}= load_source(along_origin(at, origin).source);
    }
  }
  store_out(out, value);
}
