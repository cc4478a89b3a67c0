// Matmul for software adapters, where loads are dear and barriers dearer: each thread sums a large tile alone.
{% include "matmul.wgsl" %}
{% set rows, columns = tile %}
{% import "matmul_macros.wgsl" as sums with context %}

{% macro loads(name, runs, count) %}
  {% for k in range(1 if runs == "along" else depth) %}
    let {{ name }}_skip{{ k }} = along_term(At(), term + {{ k }}u).{{ name }};
    {% for i in range(0, count, 4 if runs == "across" else 1) %}
    let {{ name }}{{ i }}_{{ k }} = load_{{ name }}({{ name }}_start{{ i }} + {{ name }}_skip{{ k }});
    {% endfor %}
  {% endfor %}
{% endmacro %}

@compute @workgroup_size({{ threads }})
fn main(thread: Thread, @builtin(local_invocation_index) local: u32) {
  let tile = tile_at(workgroup_of(thread) * {{ threads }}u + local);
  if (tile.matrix >= p.count) { return; }
  let at = locate(tile.matrix);
{{ sums.starts("a", a_runs, "row", rows) }}
{{ sums.starts("b", b_runs, "column", columns) }}
{{ sums.zeros() }}
  for (var term = 0u; term < p.term_count; term += {{ depth }}u) {
{{ loads("a", a_runs, rows) }}
{{ loads("b", b_runs, columns) }}
{% for j in range(0, columns, 4) %}
  {% for k in range(depth) %}
    let right{{ j }}_{{ k }} = {{ sums.right(j, k) }};
  {% endfor %}
  {% for i in range(rows) %}
{{ sums.add_products(a_runs, i, j) }}
  {% endfor %}
{% endfor %}
  }

{{ sums.finish() }}
}
