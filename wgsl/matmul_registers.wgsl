// Matmul for software adapters, where loads are dear and barriers dearer: each thread sums a large tile alone.
{% include "matmul.wgsl" %}
{% set rows, columns = tile %}
{% import "matmul_macros.wgsl" as sums with context %}

{% macro skips(name, runs) %}
  {% for k in range(1 if runs == "along" else depth) %}
    let {{ name }}_skip{{ k }} = along_term(At(), turn * {{ depth }}u + {{ k }}u).{{ name }};
  {% endfor %}
{% endmacro %}

{% macro loads(name, runs, i) %}
  {% for k in range(1 if runs == "along" else depth) if runs != "across" or i % 4 == 0 %}
    let {{ name }}{{ i }}_{{ k }} = load_{{ name }}({{ name }}_start{{ i }} + {{ name }}_skip{{ k }});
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
  let turns = p.term_count / {{ depth }}u;
  for (var turn = 0u; turn < turns; turn++) {
{{ skips("a", a_runs) }}{{ skips("b", b_runs) }}
{% for j in range(columns) %}{{ loads("b", b_runs, j) }}{% endfor %}
{% for j in range(0, columns, 4) %}
  {% for k in range(depth) %}
    let right{{ j }}_{{ k }} = {{ sums.right(j, k) }};
  {% endfor %}
{% endfor %}
{# A row is loaded just before its use. With fewer values alive, this both compiles and runs faster. #}
{% for i in range(rows) %}
{{ loads("a", a_runs, i) -}}
  {% for j in range(0, columns, 4) %}
{{ sums.add_products(a_runs, i, j) }}
  {% endfor %}
{% endfor %}
  }

{{ sums.finish() }}
}
