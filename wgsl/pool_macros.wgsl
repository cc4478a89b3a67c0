{# What pooling and its gradient share. A side is "line" or "place". Small `windows` are built into the text. #}
{% set type = "vec4<f32>" if operands.x.is_wide else "f32" %}
{% set number = "vec4<i32>" if operands.x.is_wide else "i32" %}
{% set sides = ("line", "place") %}

{% macro window(side, name) %}{{ "%du" % windows[sides.index(side)][name] if windows else "p.%s_window_%s" % (side, name) }}{% endmacro %}

{# The length of a side in the plane that is read, and an operand's stride along it. #}
{% macro length(side) %}p.term{{ sides.index(side) }}_size{% endmacro %}
{% macro stride(name, side) %}{{ "0u" if operands[name].kind == "number" else "p.%s_term%d" % (name, sides.index(side)) }}{% endmacro %}
{% macro load(name, line, place) %}load_{{ name }}(at.{{ name }} + {{ line }} * {{ stride(name, "line") }} + {{ place }} * {{ stride(name, "place") }}){% endmacro %}

{% macro functions() %}
struct Item { plane: u32, line: u32, place: u32 }

// Neighbouring threads take the channels that lie side by side in memory, and then neighbouring places.
fn item_of(index: u32) -> Item {
  let by_place = quotient(index, p.side_by_side);
  let by_line = quotient(by_place, p.places);
  let by_plane = quotient(by_line, p.lines);
  return Item((by_plane - by_place) * p.side_by_side + index, by_line - by_plane * p.lines, by_place - by_line * p.places);
}

struct Range { first: u32, end: u32 }

// Bin `i` of `count`, which share out `size` places.
fn bin(i: u32, count: u32, size: u32) -> Range {
  return Range(quotient(i * size, count), quotient((i + 1u) * size + count - 1u, count));
}

  {% for side in sides if not is_max %}
// How many taps of window `i` count toward its mean. What ceil_mode adds to the padding never does.
fn counted_{{ side }}s(i: u32, count: u32, size: u32) -> u32 {
    {% if is_adaptive %}
  let taps = bin(i, count, size);
  return taps.end - taps.first;
    {% else %}
  let start = i * {{ window(side, "stride") }};
  let before = {{ window(side, "before") }};
  return min(start + {{ window(side, "size") }}, size + {{ "2u * " if counts_padding else "" }}before) - {{ "start" if counts_padding else "max(start, before)" }};
    {% endif %}
}

  {% endfor %}
{% endmacro %}

{# Of one window, given the sizes of the pooled plane and of the image. #}
{% macro divisor(line, place, pooled, image) -%}
  {{ "p.divisor" if has_divisor else "f32(i32(counted_lines(%s, %s, %s) * counted_places(%s, %s, %s)))" % (line, pooled[0], image[0], place, pooled[1], image[1]) }}
{%- endmacro %}
