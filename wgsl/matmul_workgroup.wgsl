// Matmul for GPUs. A workgroup stages a slab of each operand in its memory, and each thread sums a block of
// the tile from there, in registers. With `prefetch`, it loads the next slab meanwhile, into more registers.
// Products and sums are f32, whatever a slab holds.
{% include "matmul.wgsl" %}
{% set rows, columns, own_rows, own_columns = tile %}
{% set down, across = a.span, b.span %}
{% set threads = down * across %}
{% set term_dims = axes.count("term") %}
{% set turn = 2 if unroll else 1 %}
{% import "matmul_slabs.wgsl" as slabs with context %}
const DEPTH = 16u;

// A slab holds fours of rows or columns. Its indices are which of a thread's fours, the term, and the thread.
// Terms lie in the order 0, 4, 8, 12, 1, 5 … with 32 spare bytes after each, so that the threads that load one
// row write to different banks. Where rows start, and the tile, wait here too: Intel has no registers for them.
{{ slabs.declare(a) }}{{ slabs.declare(b) -}}
var<workgroup> own_tile: Tile;
{% if term_dims > 1 %}

{% include "matmul_windows.wgsl" %}
{% endif %}

{% macro multiply() %}
    for (var k = 0u; k < DEPTH; k += {{ turn }}u) {
{% for i in range(own_rows // 4) %}
  {% for n in range(turn) %}
{{ slabs.read(a, "a%d_%d" % (i, n), i, "k + %du" % n, "y") }}
  {% endfor %}
{% endfor %}
{% for j in range(own_columns // 4) %}
  {% for n in range(turn) %}
{{ slabs.read(b, "b%d_%d" % (j, n), j, "k + %du" % n, "x") }}
  {% endfor %}
  {# A sum takes its terms one after the other. Term by term, Intel's driver would keep two copies of each. #}
  {% for i in range(own_rows) %}
    {% for n in range(turn) %}
      sum{{ i }}_{{ j }} = fma(vec4(a{{ i // 4 }}_{{ n }}[{{ i % 4 }}]), b{{ j }}_{{ n }}, sum{{ i }}_{{ j }});
    {% endfor %}
  {% endfor %}
{% endfor %}
    }
{%- endmacro %}

@compute @workgroup_size({{ threads }})
fn main(thread: Thread, @builtin(local_invocation_index) local: u32) {
  let tile = tile_at(workgroup_of(thread));
  if (tile.matrix >= p.count) { return; }
  let at = locate(tile.matrix);
  if (local == 0u) { own_tile = tile; }
  // A thread's fours are spread over the tile, so that neighbours read neighbouring banks.
  let y = local / {{ across }}u;
  let x = local % {{ across }}u;
{% for i in range(own_rows) %}
 {% for j in range(own_columns // 4) %} var sum{{ i }}_{{ j }} = vec4(0.0);{% endfor +%}
{% endfor %}
{{ slabs.start(a) }}{{ slabs.start(b) }}
{% if term_dims > 1 %}
  find_first_terms(local);
{% endif %}

{% if prefetch %}
  // The first turn only loads. A copy of the loads before the loop would keep their addresses in registers.
  for (var term = 0u; term < p.term_count + DEPTH; term += DEPTH) {
{{ slabs.stage(a, "term - DEPTH") }}{{ slabs.stage(b, "term - DEPTH") }}
    workgroupBarrier();
    if (term < p.term_count) {  // this branch also keeps drivers from moving the loads down to their use
{{ slabs.fetch(a) }}{{ slabs.fetch(b) }}
    }
    if (term > 0u) {
{{ multiply() }}
    }
    workgroupBarrier();
  {% if term_dims > 1 %}
    find_next_terms(local);
  {% endif %}
  }
{% else %}
  workgroupBarrier();
  for (var term = 0u; term < p.term_count; term += DEPTH) {
{{ slabs.fetch(a) }}{{ slabs.fetch(b) }}
{{ slabs.stage(a, "term") }}{{ slabs.stage(b, "term") }}
    workgroupBarrier();
  {% if term_dims > 1 %}
    find_next_terms(local);
  {% endif %}
{{ multiply() }}
    workgroupBarrier();
  }
{% endif %}

  load_fixed();
{% set fours = own_columns // 4 %}
{% if epilogue.lines | length > 2 or not wide_result or axes | length > 2 + term_dims %}
  // Loops, so that a long epilogue is compiled once. Each turn moves the next sums up. It also reads the tile
  // again, or drivers would keep every operand's address in a register beside the sums.
  for (var i = 0u; i < {{ own_rows }}u; i++) {
    for (var j = 0u; j < {{ fours }}u; j++) {
      let done = own_tile;
      let row = done.row + (i / 4u * {{ down }}u + y) * 4u + i % 4u;
      if (row < p.row_count) { finish(along_row(locate(done.matrix), row), done.column + (j * {{ across }}u + x) * 4u, sum0_0); }
  {% for j in range(1, fours) %}
      sum0_{{ j - 1 }} = sum0_{{ j }};
  {% endfor %}
    }
  {% for i in range(1, own_rows) %}
   {% for j in range(fours) %} sum{{ i - 1 }}_{{ j }} = sum{{ i }}_{{ j }};{% endfor +%}
  {% endfor %}
  }
{% else %}
  let done = own_tile;
  let results = locate(done.matrix);
  {% for i in range(own_rows) %}
  let row{{ i }} = done.row + (y + {{ i // 4 * down }}u) * 4u + {{ i % 4 }}u;
  if (row{{ i }} < p.row_count) {
    {% for j in range(fours) %}
    finish(along_row(results, row{{ i }}), done.column + (x + {{ j * across }}u) * 4u, sum{{ i }}_{{ j }});
    {% endfor %}
  }
  {% endfor %}
{% endif %}
}
