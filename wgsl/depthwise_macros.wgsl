{# What the depthwise kernels share. A run of `length` places meets `taps` neighbouring taps at a time. #}

{# An operand's stride along one of the terms' dimensions. A plain number has none. #}
{% macro stride_of(name, part) %}{{ "0u" if operands[name].kind == "number" else "p.%s_term%d" % (name, part) }}{% endmacro %}

{% macro functions(type) %}
// Where a position lies in an image that is spread out by zeros. One before the start wraps round, past `size`.
fn unspread(position: u32, spread: u32, size: u32) -> u32 {
  return select(size, position / spread, position % spread == 0u);
}

fn pixel(line: u32, step: u32, place: u32, size: u32) -> {{ type }} {
  return select({{ type }}(), load_x(line + min(place, size - 1u) * step), place < size);
}
{% endmacro %}

{% macro source(position, spread, size) %}{{ position if spread == 1 else "unspread(%s, %du, %s)" % (position, spread, size) }}{% endmacro %}

{# Loads all that the run's windows cover in one line, from the position `start`. #}
{% macro load_windows(line, step, size) %}
  {% for n in range((length - 1) * (stride or 1) + taps) %}
        let x{{ n }} = pixel({{ line }}, {{ step }}, {{ source("start + %du%s" % (n, "" if stride else " * p.run_stride"), run_spread, size) }}, {{ size }});
  {% endfor %}
{% endmacro %}

{% macro window(place, tap) %}x{{ place * (stride or 1) + tap }}{% endmacro %}
