// A filter's gradient for software adapters. A thread takes all the taps in one line of the filter, and each
// turn takes a run of neighbouring places, whose windows share most of their loads.
{% include "prelude.wgsl" %}
{% import "fused.wgsl" as fused with context %}
{% set fours = channels // 4 %}
{% set tap, channel = "column%d" % (axes.count("column") - 2), "column%d" % (axes.count("column") - 1) %}
{% set side = "term%d" % (axes.count("term") - 1) %}
{{ fused.fixed_operands() }}
{{ fused.body("epilogue", epilogue, true, takes="f32") }}
@compute @workgroup_size({{ threads }})
fn main(thread: Thread, @builtin(local_invocation_index) local: u32) {
  let index = workgroup_of(thread) * {{ threads }}u + local;
  let channel_tiles = p.{{ channel }}_size / {{ channels }}u;
  let column_tiles = p.column_count / {{ taps * channels }}u;
  let by_row = quotient(index, column_tiles);
  let matrix = quotient(by_row, p.row_count / {{ rows }}u);
  if (matrix >= p.count) { return; }
  let tile = index - by_row * column_tiles;
  let first_column = (tile + quotient(tile, channel_tiles) * channel_tiles * {{ taps - 1 }}u) * {{ channels }}u;
  let own = along_column(along_row(locate(matrix), by_row * {{ rows }}u - matrix * p.row_count), first_column);
{% for i in range(rows) %}
 {% for n in range(taps * fours) %} var sum{{ i }}_{{ n }} = vec4(0.0);{% endfor +%}
{% endfor %}

  // The loop tests at its end, or lavapipe would run it once more.
  let g_step = p.a_{{ side }};
  let x_step = p.b_{{ side }};
  var term = 0u;
  loop {
    let run = along_term(own, term);
{% for n in range(length + taps - 1) %}
  {% for c in range(fours) %}
    let x{{ n }}_{{ c }} = load_b(run.b + {{ n }}u * x_step + {{ 4 * c }}u);
  {% endfor %}
{% endfor %}
{% for i in range(rows) %}
  {% for j in range(length) if i % 4 == 0 %}
    let g{{ i // 4 }}_{{ j }} = load_a(run.a + {{ j }}u * g_step + {{ i }}u);
  {% endfor %}
  {% for n in range(taps * fours) %}
    sum{{ i }}_{{ n }} = {% for j in range(length) | reverse %}fma(vec4(g{{ i // 4 }}_{{ j }}[{{ i % 4 }}]), x{{ j + n // fours }}_{{ n % fours }}, {% endfor %}sum{{ i }}_{{ n }}{{ ")" * length }};
  {% endfor %}
{% endfor %}
    continuing {
      term += {{ length }}u;
      break if term == p.term_count;
    }
  }

  // Loops, so that the epilogue is compiled once. They pick one row, then four of its sums.
  load_fixed();
  for (var i = 0u; i < {{ rows }}u; i++) {
{% for n in range(taps * fours) %}
    var four{{ n }} = sum0_{{ n }};
  {% for i in range(1, rows) %}
    four{{ n }} = select(four{{ n }}, sum{{ i }}_{{ n }}, i == {{ i }}u);
  {% endfor %}
{% endfor %}
    let row = along_row(own, i);
    for (var n = 0u; n < {{ taps * fours }}u; n++) {
      var picked = four0;
{% for n in range(1, taps * fours) %}
      picked = select(picked, four{{ n }}, n == {{ n }}u);
{% endfor %}
      var place = row;
{% for x in located if x.kind != "number" and x.name in epilogue_operands %}
      place.{{ x.name }} += n / {{ fours }}u * p.{{ x.name }}_{{ tap }} + n % {{ fours }}u * 4u * p.{{ x.name }}_{{ channel }};
{% endfor %}
      epilogue(place, picked);
    }
  }
}
