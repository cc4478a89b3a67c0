// A depthwise filter's gradient. A row group sums one part of the batch's runs, for some taps in one line.
{% include "prelude.wgsl" %}
{% import "fused.wgsl" as fused with context %}
{% import "row_groups.wgsl" as group with context %}
{% import "depthwise_macros.wgsl" as run with context %}
{% set type = fused.typed("f32", operands.x.is_wide) %}
{{ run.functions(type) }}
{{ group.members() }}
{{ group.all_reduce("over_group", type, "add_f32") }}
const LENGTH = {{ length }}u;

@compute @workgroup_size({{ groups.threads }})
fn main(thread: Thread, @builtin(local_invocation_index) local: u32) {
  let me = member_of(thread, local);
  let across = u32(load_across_index(me.at.across_index));
  let along = u32(load_along_index(me.at.along_index));
  let begin = u32(load_part_index(me.at.part_index)) * p.turns;
  let lines = p.term1_size;
  let places = p.term2_size;
  let x_places = p.term4_size;
  let g_step = {{ run.stride_of("g", 2) }};
  let x_step = {{ run.stride_of("x", 4) }};
  let runs = (places + LENGTH - 1u) / LENGTH;
  let end = select(min(begin + p.turns, p.term0_size * runs * lines), 0u, me.is_spare);
{% for k in range(taps) %}
  var sum{{ k }} = {{ type }}();
{% endfor %}
  for (var turn = begin + me.lane; turn < end; turn += LANES) {
    let by_run = quotient(turn, lines);
    let image = quotient(by_run, runs);
    let line = turn - by_run * lines;
    let first = (by_run - image * runs) * LENGTH;
    let source = line * p.line_stride + across * p.line_dilation - p.line_before;
    if (source < p.term3_size) {
        let g_line = me.at.g + image * {{ run.stride_of("g", 0) }} + line * {{ run.stride_of("g", 1) }};
        let x_line = me.at.x + image * {{ run.stride_of("x", 0) }} + source * {{ run.stride_of("x", 3) }};
        let start = first * p.run_stride + along * p.run_dilation - p.run_before;
{{ run.load_windows("x_line", "x_step", "x_places") -}}
{% for i in range(length) %}
        if (first + {{ i }}u < places) {
          let g = load_g(g_line + (first + {{ i }}u) * g_step);
  {% for k in range(taps) %}
          sum{{ k }} = fma({{ run.window(i, k) }}, g, sum{{ k }});
  {% endfor %}
        }
{% endfor %}
    }
  }
{% for k in range(taps) %}
  let total{{ k }} = over_group(local, sum{{ k }});
{% endfor %}
  if (me.lane == 0u && !me.is_spare) {
{% for k in range(taps) %}
    store_out(along_tap(me.at, {{ k }}u).out, total{{ k }});
{% endfor %}
  }
}
