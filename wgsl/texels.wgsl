// Copies rows into a texture, a texel for each thread. Past the end of a row, its last element repeats.
{% include "prelude.wgsl" %}
@compute @workgroup_size({{ threads }})
fn main(thread: Thread, @builtin(local_invocation_index) local: u32) {
  let across = (p.column_count + 3u) / 4u;
  let item = workgroup_of(thread) * {{ threads }}u + local;
  if (item / across >= p.count) { return; }
  let row = locate(item / across);
  let column = item % across * 4u;
  store_out(along_column(row, column).out, vec4(
{% for n in range(1 if operands.x.is_wide else 4) %}
    load_x(along_column(row, min(column + {{ n }}u, p.column_count - 1u)).x),
{% endfor %}
  ));
}
