// Matmul for GPUs. A workgroup stages a slab of each operand in its memory, and each thread sums a block of
// the tile from there, in registers.
{% include "matmul.wgsl" %}
{% set rows, columns, own_rows, own_columns = tile %}
{% set down, across = rows // own_rows, columns // own_columns %}
const THREADS = {{ down * across }}u;
const DEPTH = 16u;

{# A slab holds, term by term, vec4s of four rows or columns. One thread moves each 4 × 4 block, since threads
   must not share a vec4, and neighbouring threads read neighbouring memory. #}
{% macro slab(name, runs, count) %}
var<workgroup> {{ name }}_slab: array<array<vec4<f32>, {{ count // 4 }}>, DEPTH>;

fn stage_{{ name }}(at: At, first: u32, first_term: u32, local: u32) {
  for (var block = local; block < {{ count // 4 }}u * (DEPTH / 4u); block += THREADS) {
  {% if runs == "along" %}
    let i = block / (DEPTH / 4u);
    let k = block % (DEPTH / 4u) * 4u;
    let values = transpose(mat4x4(
    {% for n in range(4) %}
      {{ name }}_at(at, first + i * 4u + {{ n }}u, first_term + k),
    {% endfor %}
    ));
  {% else %}
    let i = block % {{ count // 4 }}u;
    let k = block / {{ count // 4 }}u * 4u;
    let values = mat4x4(
    {% for n in range(4) %}
      {% for m in range(1 if runs else 4) %}
      {{ name }}_at(at, first + i * 4u + {{ m }}u, first_term + k + {{ n }}u),
      {% endfor %}
    {% endfor %}
    );
  {% endif %}
  {% for n in range(4) %}
    {{ name }}_slab[k + {{ n }}u][i] = values[{{ n }}];
  {% endfor %}
  }
}
{% endmacro %}
{{ slab("a", a_runs, rows) }}
{{ slab("b", b_runs, columns) }}
@compute @workgroup_size(THREADS)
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

  for (var term = 0u; term < p.term_count; term += DEPTH) {
    stage_a(at, tile.row, term, local);
    stage_b(at, tile.column, term, (local + THREADS / 2u) % THREADS);
    workgroupBarrier();
    for (var k = 0u; k < DEPTH; k++) {
{% for i in range(own_rows // 4) %}
      let a{{ i }} = a_slab[k][y + {{ i * down }}u];
{% endfor %}
{% for j in range(own_columns // 4) %}
      let b{{ j }} = b_slab[k][x + {{ j * across }}u];
  {% for i in range(own_rows) %}
      sum{{ i }}_{{ j }} = fma(vec4(a{{ i // 4 }}[{{ i % 4 }}]), b{{ j }}, sum{{ i }}_{{ j }});
  {% endfor %}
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
