// A few vectors times a weight whose rows run along the terms. A group of threads sums a few columns, and each
// turn takes 16 bytes of the weight for each. On a GPU, neighbouring threads take neighbouring turns.
// Otherwise a thread takes a `span` of turns with one load of their scales.
{% include "matmul.wgsl" %}
{% import "fused.wgsl" as fused with context %}
{% import "row_groups.wgsl" as group with context %}
{% set rows, width = tile[0], tile[1] * groups.lanes // groups.threads %}
{% set columns = width * (2 if is_paired else 1) %}
{% set fours = depth // 4 %}
{% set is_quantized = form in ("int8", "int4") %}
{{ fused.body("prologue", prologue, wide_terms, returns="f32") }}
{{ group.members() }}
{{ group.all_reduce("over_group", "vec4<f32>", "add_four") }}
const DEPTH = {{ depth }}u;  // terms in a turn

fn add_four(a: vec4<f32>, b: vec4<f32>) -> vec4<f32> { return a + b; }

fn from_bfloats(words: vec2<u32>) -> vec4<f32> {
  return bitcast<vec4<f32>>(vec4(words.x << 16u, words.x & 0xffff0000u, words.y << 16u, words.y & 0xffff0000u));
}

fn pick(four: vec4<u32>, n: u32) -> u32 {
  let pair = select(four.xy, four.zw, (n & 2u) != 0u);
  return select(pair.x, pair.y, (n & 1u) != 0u);
}

{% if is_paired %}
var<private> paired_sums: vec4<u32>; // of the columns that are paired with the four in the epilogue

fn paired_sum_i32(column: i32) -> f32 { return bitcast<f32>(pick(paired_sums, u32(column))); }

{% endif %}
{% if norm %}
var<private> mean: f32;
var<private> rstd: f32;

fn normed_f32(x: f32) -> f32 { return (x - mean) * rstd; }

// Of the vector's deviations from `mean`, or of their squares.
fn average(at: At, local: u32, squares: bool) -> f32 {
  var own = vec4(0.0);
  for (var term = lane_of(local) * 4u; term < p.term_count; term += LANES * 4u) {
    let deviation = load_x(along_term(at, term).x) - mean;
    own += select(deviation, deviation * deviation, squares);
  }
  return dot(over_group(local, own), vec4(1.0)) / f32(p.term_count);
}

{% endif %}
{# Four terms of an operand. Past the last term there are zeros. #}
{% macro four_terms(name, load, is_wide) %}
fn {{ name }}(at: At, term: u32) -> vec4<f32> {
  {% if is_wide and not is_ragged %}
  return {{ load % "term" }};
  {% else %}
  let terms = term + vec4(0u, 1u, 2u, 3u);
    {% if is_wide %}
  let values = {{ load % "min(term, p.term_count - 4u)" }};
    {% else %}
  let inside = min(terms, vec4(p.term_count - 1u));
  let values = vec4({% for lane in "xyzw" %}{{ load % ("inside." ~ lane) }}, {% endfor %});
    {% endif %}
  return select(vec4(0.0), values, terms < vec4(p.term_count));
  {% endif %}
}
{% endmacro %}
{{ four_terms("vector_at", "prologue(along_term(at, %s))", wide_terms) }}
{{ four_terms("weight_at", "load_b(along_term(at, %s).b)", operands.b.is_wide) }}
{# A GPU's registers cannot hold a whole turn of several vectors, so this takes four terms at a time. #}
{% macro quantized_turn_in_steps() %}
  {% for j in range(columns) %}
      var words{{ j }} = raw_words(column{{ j }}.words + turn * 4u);
      let own_factors{{ j }} = pick(factors{{ j }}, turn * DEPTH / {{ packing.group }}u);
  {% endfor %}
      for (var term = turn * DEPTH; term < min((turn + 1u) * DEPTH, p.term_count); term += 4u) {
  {% for i in range(rows) %}
        let x{{ i }} = vector_at(along_row(at, {{ i }}u), term);
  {% endfor %}
  {% for j in range(columns) %}
    {% if form == "int4" %}
        let w{{ j }} = (codes_of(words{{ j }}.x) - 8.0) * scale_of(own_factors{{ j }}) + centre_of(own_factors{{ j }});
    {% else %}
        let w{{ j }} = codes_of(words{{ j }}.x) * scale_of(own_factors{{ j }});
    {% endif %}
        words{{ j }} = vec4(words{{ j }}.yzw, words{{ j }}.x >> 4u);
    {% for i in range(rows) %}
        sum{{ i }}_{{ j }} += dot(w{{ j }}, x{{ i }});
    {% endfor %}
  {% endfor %}
      }
{%- endmacro %}
@compute @workgroup_size({{ groups.threads }})
fn main(thread: Thread, @builtin(local_invocation_index) local: u32) {
  let tile = tile_at(workgroup_of(thread));
  if (tile.matrix >= p.count) { return; }
  // These are the same for all threads, so a software adapter can load each term of a vector once for all.
  let at = locate(tile.matrix);
  let turns = (p.term_count + DEPTH - 1u) / DEPTH;
  // Spare columns repeat the last, so that every thread reaches every barrier.
  let column = tile.column + local / LANES * {{ width }}u;
  load_fixed();
{% if norm == "layer" %}
  mean = average(at, local, false);
{% endif %}
{% if norm %}
  rstd = rsqrt_f32(average(at, local, true) + p.eps);
{% endif %}
{% for j in range(columns) %}
  let column{{ j }} = along_column(at, min(column + {{ j % width }}u, p.column_count - 1u){{ " + p.pairing" if j >= width else "" }});
 {% for i in range(rows) %} var sum{{ i }}_{{ j }} = 0.0;{% endfor +%}
{% endfor %}

  // Every thread has a turn. The loops test at their ends, or lavapipe would run each body once more.
  var turn = {{ "lane_of(local)" if groups.lanes > 1 else "0u" }};
  loop {
{% for j in range(columns) if is_quantized %}
    let factors{{ j }} = raw_words(column{{ j }}.words + CODE_WORDS + turn * DEPTH / {{ packing.group }}u);
{% endfor %}
    {{ "loop {" if span > 1 else "{" }}
{% if in_steps %}
{{ quantized_turn_in_steps() }}
{% else %}
{% for i in range(rows) %}
  {% for k in range(fours) %}
      let x{{ i }}_{{ k }} = vector_at(along_row(at, {{ i }}u), turn * DEPTH + {{ 4 * k }}u);
  {% endfor %}
  {% if form == "int4" %}
      let total{{ i }} = dot({% for k in range(fours) %}{{ " + " if k else "" }}x{{ i }}_{{ k }}{% endfor %}, vec4(1.0));
  {% endif %}
{% endfor %}
{% for j in range(columns) %}
      {
  {% if is_quantized %}
        let words = raw_words(column{{ j }}.words + turn * 4u);
        let factors = pick(factors{{ j }}, turn * DEPTH / {{ packing.group }}u);
    {% for k in range(fours) %}
        let w{{ k }} = codes_of(words[{{ k % 4 }}]{{ " >> 4u" if k > 3 else "" }});
    {% endfor %}
  {% elif form == "bfloat16" %}
        let words = raw_b(column{{ j }}.b + turn * DEPTH);
        let w0 = from_bfloats(words.xy);
        let w1 = from_bfloats(words.zw);
  {% else %}
        let w0 = weight_at(column{{ j }}, turn * DEPTH);
  {% endif %}
  {% for i in range(rows) %}
        let dot{{ i }} = {% for k in range(fours) %}{{ " + " if k else "" }}dot(w{{ k }}, x{{ i }}_{{ k }}){% endfor %};
    {% if form == "int4" %}
        sum{{ i }}_{{ j }} += (dot{{ i }} - 8.0 * total{{ i }}) * scale_of(factors) + total{{ i }} * centre_of(factors);
    {% else %}
        sum{{ i }}_{{ j }} += dot{{ i }}{{ " * scale_of(factors)" if is_quantized else "" }};
    {% endif %}
  {% endfor %}
      }
{% endfor %}
{% endif %}
      turn += LANES;
{% if span > 1 %}
      if (turn % {{ span }}u == 0u || turn >= turns) { break; }
{% endif %}
    }
    if (turn >= turns) { break; }
  }

{% for i in range(rows) %}
  {% for j in range(0, columns, 4) %}
  let sums{{ i }}_{{ j }} = over_group(local, vec4({% for n in range(4) %}sum{{ i }}_{{ j + n }}, {% endfor %}));
  {% endfor %}
{% endfor %}
  if (lane_of(local) != 0u) { return; }
  // A loop, so that the epilogue is compiled once.
  for (var n = 0u; n < {{ rows * width // 4 }}u; n++) {
    var sums = sums0_0;
{% for i in range(rows) %}
  {% for j in range(0, width, 4) %}
    sums = select(sums, sums{{ i }}_{{ j }}, n == {{ (i * width + j) // 4 }}u);
    {% if is_paired %}
    paired_sums = select(paired_sums, bitcast<vec4<u32>>(sums{{ i }}_{{ width + j }}), n == {{ (i * width + j) // 4 }}u);
    {% endif %}
  {% endfor %}
{% endfor %}
    finish(along_row(at, n / {{ width // 4 }}u), column + n % {{ width // 4 }}u * 4u, sums);
  }
}
