// Depthwise convolution, or its input's gradient. A thread sums a run of neighbouring places in one line.
{% include "prelude.wgsl" %}
{% import "fused.wgsl" as fused with context %}
{% import "depthwise_macros.wgsl" as run with context %}
{% set type = fused.typed("f32", operands.x.is_wide) %}
{{ fused.fixed_operands() }}
{{ fused.body("epilogue", epilogue, operands.x.is_wide, takes="f32") }}
{{ run.functions(type) }}
const LENGTH = {{ length }}u;

@compute @workgroup_size({{ threads }})
fn main(thread: Thread, @builtin(local_invocation_index) local: u32) {
  // Neighbouring threads take the channels that lie side by side in memory, and then neighbouring lines.
  let item = workgroup_of(thread) * {{ threads }}u + local;
  let runs = (p.run_count + LENGTH - 1u) / LENGTH;
  let by_line = quotient(item, p.side_by_side);
  let by_run = quotient(by_line, p.line_count);
  let by_plane = quotient(by_run, runs);
  let plane = (by_plane - by_line) * p.side_by_side + item;
  if (plane >= p.count) { return; }
  let line = by_line - by_run * p.line_count;
  let first = (by_run - by_plane * runs) * LENGTH;
  let at = locate(plane);

  let lines = p.term1_size;
  let places = p.term2_size;
  let x_step = {{ run.stride_of("x", 2) }};
  let w_step = {{ run.stride_of("w", 4) }};
{% for i in range(length) %}
  var sum{{ i }} = {{ type }}();
{% endfor %}
  for (var member = 0u; member < p.term0_size; member++) {
    for (var across = 0u; across < p.term3_size; across++) {
      let source = {{ run.source("line * p.line_stride + across * p.line_dilation - p.line_before", line_spread, "lines") }};
      if (source >= lines) { continue; }
      let x_line = at.x + member * {{ run.stride_of("x", 0) }} + source * {{ run.stride_of("x", 1) }};
      let w_line = at.w + member * {{ run.stride_of("w", 0) }} + across * {{ run.stride_of("w", 3) }};
      {{ "for (var along = 0u; along < p.term4_size; along++) {" if taps == 1 else "{ let along = 0u;" }}
        let start = first * p.run_stride + along * p.run_dilation - p.run_before;
{{ run.load_windows("x_line", "x_step", "places") -}}
{% for k in range(taps) %}
        let w{{ k }} = load_w(w_line + (along + {{ k }}u) * w_step);
  {% for i in range(length) %}
        sum{{ i }} = fma({{ run.window(i, k) }}, w{{ k }}, sum{{ i }});
  {% endfor %}
{% endfor %}
      }
    }
  }

  // A loop, so that the epilogue is compiled once.
  load_fixed();
  let own = along_line(at, line);
  let end = min(first + LENGTH, p.run_count);
  for (var place = first; place < end; place++) {
    epilogue(along_run(own, place), sum0);
{% for i in range(1, length) %}
    sum{{ i - 1 }} = sum{{ i }};
{% endfor %}
  }
}
