{# The frame around a user's `element` function, which is put in front of this, so that its lines keep their
   numbers. For a tensor x it declares x(index) and x_shape, and for a number its name. #}
{% include "prelude.wgsl" %}
{% set ranks = dict(ranks) %}
{% for name in names %}
  {% set x = operands["in%d" % loop.index0] %}
  {% if x.name in ranks %}
var<private> {{ name }}_shape: array<u32, {{ ranks[x.name] or 1 }}>;

fn {{ name }}(index: u32) -> {{ x.type }} {
  return load_{{ x.name }}(min(index, 1u{% for dim in range(ranks[x.name]) %} * p.{{ x.name }}_side{{ dim }}{% endfor %} - 1u));
}
  {% else %}
var<private> {{ name }}: {{ x.type }};
  {% endif %}
{% endfor %}
var<private> out_shape: array<u32, {{ ranks.out or 1 }}>;

@compute @workgroup_size({{ threads }})
fn main(thread: Thread, @builtin(local_invocation_index) local_index: u32) {
  let item_index = workgroup_of(thread) * {{ threads }}u + local_index;
  if (item_index >= p.count) { return; }
{% for name in names + ("out",) %}
  {% set operand = "out" if loop.last else "in%d" % loop.index0 %}
  {% if operand not in ranks %}
  {{ name }} = load_{{ operand }}(0u);
  {% endif %}
  {% for dim in range(ranks.get(operand, 0)) %}
  {{ name }}_shape[{{ dim }}] = p.{{ operand }}_side{{ dim }};
  {% endfor %}
{% endfor %}
  store_out(locate(item_index).out, element(u32(load_index(locate(item_index).index))));
}
