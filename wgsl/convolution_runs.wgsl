// Convolution for software adapters, where loads are dear. A thread sums a run of neighbouring places, whose
// windows share most of their loads. A workgroup's threads take the same filters, from a slab in its memory.
{% include "prelude.wgsl" %}
{% import "fused.wgsl" as fused with context %}
{% import "memory.wgsl" as memory with context %}
{% set depth = 4 if operands.b.is_wide else 1 %}
{% set fours = rows // 4 %}
{% set side, tap = "column%d" % (axes.count("column") - 1), "term%d" % (axes.count("term") - 2) %}
{% set channel = "term%d" % (axes.count("term") - 1) %}
{{ fused.fixed_operands() }}
{{ fused.body("epilogue", epilogue, true, takes="f32") }}
// A turn takes {{ depth }} of the channels, at all {{ taps }} taps in one line of the window.
const PER_TURN = {{ taps * depth * fours }}u;
const TURNS = {{ 1024 // (taps * depth * fours) }}u;
var<workgroup> slab: array<{{ memory.four("f32") }}, TURNS * PER_TURN>;

// Four filters at a time. Past the last it repeats, and those sums are dropped.
fn stage(start: u32, first_row: u32, first_turn: u32, turns: u32, local: u32) {
  let per_line = p.{{ channel }}_size / {{ depth }}u;
  let steps = vec4(p.a_term0, p.a_{{ tap }}, p.a_{{ channel }}, p.row_count - 4u);
  var item = local;
  loop {
    let turn = first_turn + item / PER_TURN;
    let line = quotient(turn, per_line);
    let own = item % PER_TURN / {{ fours }}u;
    let term = line * steps.x + own / {{ depth }}u * steps.y + ((turn - line * per_line) * {{ depth }}u + own % {{ depth }}u) * steps.z;
    if (item < turns * PER_TURN) {
      slab[item] = {{ memory.to_four("load_a(start + term + min(first_row + item %% %du * 4u, steps.w))" % fours) }};
    }
    continuing {
      item += {{ threads }}u;
      break if item >= turns * PER_TURN;
    }
  }
}

fn staged(item: u32) -> vec4<f32> { return {{ memory.from_four("f32", "slab[item]") }}; }

@compute @workgroup_size({{ threads }})
fn main(thread: Thread, @builtin(local_invocation_index) local: u32) {
  let by_runs = workgroup_of(thread) / p.row_tiles;
  let matrix = by_runs / p.run_groups;
  if (matrix >= p.count) { return; }
  let first_row = workgroup_of(thread) % p.row_tiles * {{ rows }}u;
  let at = locate(matrix);

  let places = p.{{ side }}_size;
  let runs = (places + {{ length - 1 }}u) / {{ length }}u;
  let run = by_runs % p.run_groups * {{ threads }}u + local;
  let line = quotient(run, runs);
  let first = (run - line * runs) * {{ length }}u;
  let is_spare = line * places >= p.column_count;
  let own = along_column(at, select(line * places + first, 0u, is_spare));
  // Past the end of the line, a thread reads its last element again.
  let last = (places - 1u - first) * {{ stride }}u + {{ taps - 1 }}u;
{% for n in range((length - 1) * stride + taps) %}
  let start{{ n }} = own.b + min({{ n }}u, last) * p.b_{{ tap }};
{% endfor %}
{% for j in range(length) %}
 {% for i in range(fours) %} var sum{{ j }}_{{ i }} = vec4(0.0);{% endfor +%}
{% endfor %}

  // Loops test at their ends, or lavapipe would run each once more, and uniforms are loaded outside them.
  let all_turns = p.term_count / {{ taps * depth }}u;
  let channels = p.{{ channel }}_size;
  let channel_step = p.b_{{ channel }};
  let line_step = p.b_term0;
  var line_skip = 0u;
  var channel = 0u;
  var first_turn = 0u;
  loop {
    let turns = min(all_turns - first_turn, TURNS);
    stage(at.a, first_row, first_turn, turns, local);
    workgroupBarrier();
    var turn = 0u;
    loop {
      let skip = line_skip + channel * channel_step;
{% for n in range((length - 1) * stride + taps) %}
      let x{{ n }} = load_b(start{{ n }} + skip);
{% endfor %}
{% for i in range(fours) %}
  {% for k in range(taps * depth) %}
      let w{{ i }}_{{ k }} = staged(turn * PER_TURN + {{ k * fours + i }}u);
  {% endfor %}
  {% for j in range(length) %}
      sum{{ j }}_{{ i }} = {% for k in range(taps * depth) | reverse %}fma(vec4(x{{ j * stride + k // depth }}{{ "[%d]" % (k % 4) if depth == 4 else "" }}), w{{ i }}_{{ k }}, {% endfor %}sum{{ j }}_{{ i }}{{ ")" * (taps * depth) }};
  {% endfor %}
{% endfor %}
      continuing {
        channel = select(channel + {{ depth }}u, 0u, channel + {{ depth }}u == channels);
        line_skip += select(0u, line_step, channel == 0u);
        turn++;
        break if turn == turns;
      }
    }
    workgroupBarrier();
    continuing {
      first_turn += TURNS;
      break if first_turn >= all_turns;
    }
  }

  // Loops, so that the epilogue is compiled once. They pick four filters, then one place of the run.
  load_fixed();
  let count = select(min({{ length }}u, places - first), 0u, is_spare);
  let rows = min({{ rows }}u, p.row_count - first_row);
  let step = along_column(At(), 1u);
  var i = 0u;
  loop {
{% for j in range(length) %}
    var four{{ j }} = sum{{ j }}_0;
  {% for i in range(1, fours) %}
    four{{ j }} = select(four{{ j }}, sum{{ j }}_{{ i }}, i == {{ 4 * i }}u);
  {% endfor %}
{% endfor %}
    let row = along_row(own, first_row + i);
    var j = 0u;
    loop {
      var picked = four0;
{% for j in range(1, length) %}
      picked = select(picked, four{{ j }}, j == {{ j }}u);
{% endfor %}
      var place = row;
{% for x in located if x.kind != "number" and x.name in epilogue_operands %}
      place.{{ x.name }} = {{ "along_row(at, first_row + i)." ~ x.name if x.name in per_row else "row.%s + j * step.%s" % (x.name, x.name) }};
{% endfor %}
      if (j < count) { epilogue(place, picked); }
      continuing {
        j++;
        break if j == {{ length }}u;
      }
    }
    continuing {
      i += 4u;
      break if i >= rows;
    }
  }
}
