// Matmul for GPUs. A workgroup stages a slab of each operand in its memory, and each thread sums a block of
// the tile from there, in registers. With `prefetch`, it loads the next slab meanwhile, into more registers.
{% include "matmul.wgsl" %}
{% set rows, columns, own_rows, own_columns = tile %}
{% set down, across = rows // own_rows, columns // own_columns %}
{% set threads = down * across %}
{% set sides = [("a", a_runs, a_order, "row", rows), ("b", b_runs, b_order, "column", columns)] %}
const DEPTH = 16u;

// A slab holds, term by term, vec4s of four rows or columns. Its terms lie in the order 0, 4, 8, 12, 1, 5 …
// with a gap after each, so that the threads that load one row write to different banks.
{% for name, _, _, _, count in sides %}
var<workgroup> {{ name }}_slab: array<array<vec4<f32>, {{ count // 4 + 2 }}>, DEPTH>;
{% endfor %}

{# Neighbouring threads load neighbouring memory. Where that runs along the terms, a thread takes four terms of
   four lines and transposes them, since threads must not share a vec4. Otherwise it takes one term of several
   lines. A line is a row of a, or a column of b. Either way its lines stay the same from slab to slab. #}
{% macro starts(name, runs, order, axis, count) %}
  {% set sharing = 4 if order == "along" else threads // 16 %}
  let {{ name }}_term = {{ "local % 4u * 4u" if order == "along" else "local / %du" % sharing }};
  let {{ name }}_group = local {{ "/" if order == "along" else "%" }} {{ sharing }}u;
  {% for n in range(loads(order, count) | int) %}
    {% for m in range(4 if order == "across" and not runs else 1) %}
      {% set line = n if order == "along" else 4 * n * sharing + m %}
  let {{ name }}_start{{ n }}_{{ m }} = along_{{ axis }}(at, min(tile.{{ axis }} + 4u * {{ name }}_group + {{ line }}u, p.{{ axis }}_count - {{ 4 if runs == "across" else 1 }}u)).{{ name }};
    {% endfor %}
  var {{ name }}_next{{ n }} = vec4(0.0);
  {% endfor %}
{% endmacro %}

{% macro loads(order, count) %}{{ 4 if order == "along" else 4 * count // threads }}{% endmacro %}
{% macro guard(order, count) %}{{ "if (local < %du) " % count if order == "along" and count < threads else "" }}{% endmacro %}

{% macro fetch(name, runs, order, count, term) %}
    {{ guard(order, count) }}{
  {% for m in range(4 if order == "along" and not runs else 1) %}
      let step{{ m }} = along_term(At(), min({{ term }} + {{ name }}_term + {{ m }}u, p.term_count - {{ 4 if runs == "along" else 1 }}u)).{{ name }};
  {% endfor %}
  {% for n in range(loads(order, count) | int) %}
      {{ name }}_next{{ n }} = vec4({% for m in range(1 if runs else 4) %}load_{{ name }}({{ name }}_start{{ n }}_{{ m if order == "across" else 0 }} + step{{ m if order == "along" else 0 }}), {% endfor %});
  {% endfor %}
    }
{% endmacro %}

{# Past the last term there are zeros. Past the last line it repeats, and those sums are dropped. #}
{% macro stage(name, order, count) %}
    {{ guard(order, count) }}{
      let own = term + {{ name }}_term;
  {% for n in range(loads(order, count) | int) %}
    {% if order == "along" %}
      {{ name }}_slab[{{ 4 * n }}u + local % 4u][{{ name }}_group] = select(vec4(0.0), vec4({% for m in range(4) %}{{ name }}_next{{ m }}[{{ n }}], {% endfor %}), own + {{ n }}u < p.term_count);
    {% else %}
      {{ name }}_slab[{{ name }}_term % 4u * 4u + {{ name }}_term / 4u][{{ name }}_group + {{ n * threads // 16 }}u] = select(vec4(0.0), {{ name }}_next{{ n }}, own < p.term_count);
    {% endif %}
  {% endfor %}
    }
{% endmacro %}
@compute @workgroup_size({{ threads }})
fn main(thread: Thread, @builtin(local_invocation_index) local: u32) {
  let tile = tile_at(workgroup_of(thread));
  if (tile.matrix >= p.count) { return; }
  let at = locate(tile.matrix);
  // A thread's groups of four are spread over the tile, so that neighbours read neighbouring banks.
  let y = local / {{ across }}u;
  let x = local % {{ across }}u;
{% for i in range(own_rows) %}
 {% for j in range(own_columns // 4) %} var sum{{ i }}_{{ j }} = vec4(0.0);{% endfor +%}
{% endfor %}
{% for name, runs, order, axis, count in sides %}
{{ starts(name, runs, order, axis, count) }}{{ fetch(name, runs, order, count, "0u") if prefetch else "" }}
{% endfor %}

  for (var term = 0u; term < p.term_count; term += DEPTH) {
{% for name, runs, order, axis, count in sides %}
{{ "" if prefetch else fetch(name, runs, order, count, "term") }}{{ stage(name, order, count) }}
{% endfor %}
    workgroupBarrier();
{% for name, runs, order, axis, count in sides if prefetch %}
{{ fetch(name, runs, order, count, "term + DEPTH") }}
{% endfor %}
    for (var k = 0u; k < DEPTH; k += {{ 4 if unroll else 1 }}u) {
{% for k in range(4 if unroll else 1) %}
    {
{% for i in range(own_rows // 4) %}
      let a{{ i }} = a_slab[k + {{ k }}u][y + {{ i * down }}u];
{% endfor %}
{% for j in range(own_columns // 4) %}
      let b{{ j }} = b_slab[k + {{ k }}u][x + {{ j * across }}u];
  {% for i in range(own_rows) %}
      sum{{ i }}_{{ j }} = fma(vec4(a{{ i // 4 }}[{{ i % 4 }}]), b{{ j }}, sum{{ i }}_{{ j }});
  {% endfor %}
{% endfor %}
    }
{% endfor %}
    }
    workgroupBarrier();
  }

  load_fixed();
{% for i in range(own_rows) %}
  let row{{ i }} = tile.row + (y + {{ i // 4 * down }}u) * 4u + {{ i % 4 }}u;
  if (row{{ i }} < p.row_count) {
  {% for j in range(own_columns // 4) %}
    finish(along_row(at, row{{ i }}), tile.column + (x + {{ j * across }}u) * 4u, sum{{ i }}_{{ j }});
  {% endfor %}
  }
{% endfor %}
}
