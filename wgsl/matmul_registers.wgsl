// Matmul for software adapters, where loads are dear and barriers dearer: each thread sums a large tile alone.
{% include "matmul.wgsl" %}
{% set rows, columns = own %}
{% set depth = 4 if "along" in (a_runs, b_runs) else 1 %}

{# Past the edge, a thread reads the last row or column again, and drops those sums. #}
{% macro starts(name, runs, axis, count) %}
  {% set width = 4 if runs == "across" else 1 %}
  {% for i in range(0, count, width) %}
  let {{ name }}_start{{ i }} = along_{{ axis }}(at, min(tile.{{ axis }} + {{ i }}u, p.{{ axis }}_count - {{ width }}u)).{{ name }};
  {% endfor %}
{% endmacro %}

{% macro loads(name, runs, count) %}
  {% for k in range(1 if runs == "along" else depth) %}
    let {{ name }}_skip{{ k }} = along_term(At(), term + {{ k }}u).{{ name }};
    {% for i in range(0, count, 4 if runs == "across" else 1) %}
    let {{ name }}{{ i }}_{{ k }} = load_{{ name }}({{ name }}_start{{ i }} + {{ name }}_skip{{ k }});
    {% endfor %}
  {% endfor %}
{% endmacro %}

{% macro element(name, runs, i, k) -%}
  {{ "%s%d_0[%d]" % (name, i, k) if runs == "along"
     else "%s%d_%d[%d]" % (name, i // 4 * 4, k, i % 4) if runs == "across"
     else "%s%d_%d" % (name, i, k) }}
{%- endmacro %}

@compute @workgroup_size({{ threads }})
fn main(thread: Thread, @builtin(local_invocation_index) local: u32) {
{% if shares_rows %}
  // The whole workgroup loads a from one address, which costs a fraction of a load from several.
  let whole = tile_at(workgroup_of(thread));
  let tile = Tile(whole.matrix, whole.row, whole.column + local * {{ columns }}u);
{% else %}
  let tile = tile_at(workgroup_of(thread) * {{ threads }}u + local);
{% endif %}
  if (tile.matrix >= p.count) { return; }
  let at = locate(tile.matrix);
{{ starts("a", a_runs, "row", rows) }}
{{ starts("b", b_runs, "column", columns) }}
{% for i in range(rows) %}
 {% for j in range(0, columns, 4) %} var sum{{ i }}_{{ j }} = vec4(0.0);{% endfor +%}
{% endfor %}

  for (var term = 0u; term < p.term_count; term += {{ depth }}u) {
{{ loads("a", a_runs, rows) }}
{{ loads("b", b_runs, columns) }}
{% for j in range(0, columns, 4) %}
  {% for k in range(depth) %}
    let right{{ j }}_{{ k }} = vec4({% for n in range(4) %}{{ element("b", b_runs, j + n, k) }}{{ "" if loop.last else ", " }}{% endfor %});
  {% endfor %}
  {% for i in range(rows) %}
    sum{{ i }}_{{ j }} = {% for k in range(depth) | reverse %}fma(vec4({{ element("a", a_runs, i, k) }}), right{{ j }}_{{ k }}, {% endfor %}sum{{ i }}_{{ j }}{{ ")" * depth }};
  {% endfor %}
{% endfor %}
  }

  // The rows move up one by one, so that the epilogue is compiled for one row and not for all.
  load_fixed();
  for (var row = tile.row; row < min(tile.row + {{ rows }}u, p.row_count); row++) {
{% for j in range(0, columns, 4) %}
    finish(along_row(at, row), tile.column + {{ j }}u, sum0_{{ j }});
{% endfor %}
{% for i in range(1, rows) %}
   {% for j in range(0, columns, 4) %} sum{{ i - 1 }}_{{ j }} = sum{{ i }}_{{ j }};{% endfor +%}
{% endfor %}
  }
}
