// Pooling's gradient: each place of the image sums its share of `x`, the gradient of the windows that hold it.
{% include "prelude.wgsl" %}
{% import "fused.wgsl" as fused with context %}
{% import "pool_macros.wgsl" as pool with context %}
{{ fused.fixed_operands() }}
{{ fused.body("epilogue", epilogue, operands.x.is_wide, takes="f32") }}
{{ pool.functions() }}
{% for side in pool.sides if not by_window %}
// The windows that reach over a position.
fn windows_over_{{ side }}(position: u32) -> Range {
  {% if is_adaptive %}
  return bin(position, p.{{ side }}_count, {{ pool.length(side) }});
  {% else %}
  let stride = {{ pool.window(side, "stride") }};
  let padded = position + {{ pool.window(side, "before") }};
  let reach = ({{ pool.window(side, "size") }} - 1u) * {{ pool.window(side, "dilation") }} + 1u;
  return Range(quotient(max(padded + stride, reach) - reach, stride), min(quotient(padded, stride) + 1u, {{ pool.length(side) }}));
  {% endif %}
}

  {% if not is_adaptive %}
// Which tap of window `i` lies there. Between the taps of a dilated window it is a number that no winner has.
fn tap_at_{{ side }}(position: u32, i: u32) -> u32 {
  let distance = position + {{ pool.window(side, "before") }} - i * {{ pool.window(side, "stride") }};
    {% if windows and windows[loop.index0].dilation == 1 %}
  return distance;
    {% else %}
  let tap = quotient(distance, {{ pool.window(side, "dilation") }});
  return select({{ pool.window("line", "size") }} * {{ pool.window("place", "size") }}, tap, tap * {{ pool.window(side, "dilation") }} == distance);
    {% endif %}
}

  {% endif %}
{% endfor %}
{% macro load(i, j) %}
  {% if is_max %}
      let g = {{ pool.load("x", i, j) }};
      let winner = {{ pool.load("winner", i, j) }};
  {% else %}
      let g = {{ pool.load("x", i, j) }} / {{ pool.divisor(i, j, ("p.term0_size", "p.term1_size"), ("p.line_count", "p.place_count")) }};
  {% endif %}
{% endmacro %}
{% macro share(tap) %}{{ "select(%s(), g, winner == %s(i32(%s)))" % (pool.type, pool.number, tap) if is_max else "g" }}{% endmacro %}
@compute @workgroup_size({{ threads }})
fn main(thread: Thread, @builtin(local_invocation_index) local: u32) {
  let item = item_of(workgroup_of(thread) * {{ threads }}u + local);
  if (item.plane >= p.count) { return; }
  let at = locate(item.plane);
  load_fixed();
{% if by_window %}
  {% set down, across = windows[0].size, windows[1].size %}
  // The windows tile the plane, so a thread loads one and writes all its places. Those past the last get zeros.
  let is_pooled = item.line < p.term0_size && item.place < p.term1_size;
  let i = min(item.line, p.term0_size - 1u);
  let j = min(item.place, p.term1_size - 1u);
{{ load("i", "j") }}
  // A loop, so that the epilogue is compiled once.
  var tap = 0u;
  loop {
    let down = (tap * {{ 255 // across + 1 }}u) >> 8u;
    let line = item.line * {{ down }}u + down;
    let place = (item.place - down) * {{ across }}u + tap;
    if (line < p.line_count && place < p.place_count) {
      epilogue(along_place(along_line(at, line), place), select({{ pool.type }}(), {{ share("tap") }}, is_pooled));
    }
    continuing {
      tap++;
      break if tap == {{ down * across }}u;
    }
  }
{% else %}
  let lines = windows_over_line(item.line);
  let places = windows_over_place(item.place);
  var sum = {{ pool.type }}();
  for (var i = lines.first; i < lines.end; i++) {
    for (var j = places.first; j < places.end; j++) {
{{ load("i", "j") }}
  {% if is_adaptive %}
      sum += {{ share("item.line * p.place_count + item.place") }};
  {% else %}
      sum += {{ share("tap_at_line(item.line, i) * %s + tap_at_place(item.place, j)" % pool.window("place", "size")) }};
  {% endif %}
    }
  }
  epilogue(along_place(along_line(at, item.line), item.place), sum);
{% endif %}
}
