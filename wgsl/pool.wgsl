// The largest or the mean of each window. Of equal values the first wins, and of NaNs the last.
{% include "prelude.wgsl" %}
{% import "fused.wgsl" as fused with context %}
{% import "pool_macros.wgsl" as pool with context %}
{% set is_wide = operands.x.is_wide %}
{{ fused.fixed_operands() }}
{{ fused.body("epilogue", epilogue, is_wide, takes="f32") }}
{{ pool.functions() }}
{% if is_max %}
struct Pooled { value: {{ pool.type }}, tap: {{ pool.number }} }

fn joined(best: Pooled, x: {{ pool.type }}, tap: u32) -> Pooled {
  {% if is_wide %}
  let is_larger = vec4(beats(x.x, best.value.x), beats(x.y, best.value.y), beats(x.z, best.value.z), beats(x.w, best.value.w));
  {% else %}
  let is_larger = beats(x, best.value);
  {% endif %}
  let wins = is_larger | (best.tap < {{ pool.number }}());
  return Pooled(select(best.value, x, wins), select(best.tap, {{ pool.number }}(i32(tap)), wins));
}

fn beats(x: f32, best: f32) -> bool { return is_nan(x) | (!is_nan(best) & (x > best)); }
{% else %}
struct Pooled { value: {{ pool.type }} }

fn joined(sum: Pooled, x: {{ pool.type }}, tap: u32) -> Pooled { return Pooled(sum.value + x); }
{% endif %}

{# A position before the start wraps round, past the end. #}
{% macro visit(line, place, tap, may_be_outside) %}
  {% if may_be_outside %}
  if ({{ line }} < p.term0_size && {{ place }} < p.term1_size) { pooled = joined(pooled, {{ pool.load("x", line, place) }}, {{ tap }}); }
  {% else %}
  pooled = joined(pooled, {{ pool.load("x", line, place) }}, {{ tap }});
  {% endif %}
{% endmacro %}
@compute @workgroup_size({{ threads }})
fn main(thread: Thread, @builtin(local_invocation_index) local: u32) {
  let item = item_of(workgroup_of(thread) * {{ threads }}u + local);
  if (item.plane >= p.count) { return; }
  let at = locate(item.plane);
  var pooled = Pooled({{ "%s(-infinity()), %s(-1)" % (pool.type, pool.number) if is_max else "" }});
{% if is_adaptive %}
  let lines = bin(item.line, p.lines, p.term0_size);
  let places = bin(item.place, p.places, p.term1_size);
  for (var line = lines.first; line < lines.end; line++) {
    for (var place = places.first; place < places.end; place++) {
    {{ visit("line", "place", "line * p.term1_size + place", false) }}
    }
  }
{% else %}
  {% for side in pool.sides %}
  let first_{{ side }} = item.{{ side }} * {{ pool.window(side, "stride") }} - {{ pool.window(side, "before") }};
  {% endfor %}
  {% if windows %}
    {% set down, across = windows %}
    {% for i in range(down.size) %}
      {% for j in range(across.size) %}
{{ visit("(first_line + %du)" % (i * down.dilation), "(first_place + %du)" % (j * across.dilation), "%du" % (i * across.size + j), down.after or across.after) -}}
      {% endfor %}
    {% endfor %}
  {% else %}
  for (var i = 0u; i < p.line_window_size; i++) {
    let line = first_line + i * p.line_window_dilation;
    for (var j = 0u; j < p.place_window_size; j++) {
      let place = first_place + j * p.place_window_dilation;
    {{ visit("line", "place", "i * p.place_window_size + j", true) }}
    }
  }
  {% endif %}
{% endif %}

  load_fixed();
  let own = along_place(along_line(at, item.line), item.place);
{% if "chosen" in operands %}
  store_chosen(own.chosen, max(pooled.tap, {{ pool.number }}()));
{% endif %}
{% if is_max %}
  epilogue(own, pooled.value);
{% else %}
  epilogue(own, pooled.value / {{ pool.divisor("item.line", "item.place", ("p.lines", "p.places"), ("p.term0_size", "p.term1_size")) }});
{% endif %}
}
