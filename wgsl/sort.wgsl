// Merges every `p.ways` sorted runs of length `p.run`. An element's new place is the number of elements that
// belong before it, which a binary search counts in each other run.
{% include "prelude.wgsl" %}
@compute @workgroup_size({{ threads }})
fn main(thread: Thread, @builtin(local_invocation_index) local: u32) {
  let index = workgroup_of(thread) * {{ threads }}u + local;
  let row = index / p.column_count;
  if (row >= p.count) { return; }
  let column = index - row * p.column_count;
  let start = locate(row);
  let own = along_column(start, column);
  let key = load_key(own.key);

  let own_run = column / p.run * p.run;
  let first = column / (p.run * p.ways) * (p.run * p.ways);
  let end = min(first + p.run * p.ways, p.column_count);
  var place = first + column - own_run;
  for (var run = first; run < end; run += p.run) {
    var low = run;
    var high = select(min(run + p.run, end), run, run == own_run);
    while (low < high) {
      let middle = (low + high) / 2u;
      let other = load_key(along_column(start, middle).key);
      // Of equal keys the earlier goes first, which makes the sort stable.
      if (other < key || (other == key && run < own_run)) { low = middle + 1u; } else { high = middle; }
    }
    place += low - run;
  }
  let moved = along_column(start, place);
  store_new_key(moved.new_key, key);
  store_new_origin(moved.new_origin, load_origin(own.origin));
}
