{# The generated part of a kernel: elementwise ops that were fused before or after its own work. #}

{# Operands that are one number for the whole dispatch are loaded once, by `load_fixed`. #}
{% macro fixed_operands() %}
  {% set fixed = accesses | selectattr("is_fixed") | selectattr("kind", "eq", "buffer") | list %}
  {% for x in fixed %}
var<private> fixed_{{ x.name }}: {{ "vec4<%s>" % x.type if x.is_wide else x.type }};
  {% endfor %}

fn load_fixed() {
  {% for x in fixed %}
  fixed_{{ x.name }} = load_{{ x.name }}(p.{{ x.name }}_offset);
  {% endfor %}
}
{% endmacro %}

{# `name`_one works on single elements; `name` loads, calls it for each lane, and stores or returns. #}
{% macro body(name, steps, is_wide, takes=none, returns=none) %}
  {% set lanes = ["[0]", "[1]", "[2]", "[3]"] if is_wide else [""] %}
  {% set arguments = (["result"] if takes else []) + steps.loads | list %}
  {% set outputs = [("term", steps.lines[-1][0])] if returns else steps.stores %}
struct {{ name | capitalize }} {
  {% for output, _ in outputs %}
  {{ output }}: {{ returns or operands[output].type }},
  {% endfor %}
}

fn {{ name }}_one({% for x in arguments %}{{ x }}: {{ takes if x == "result" else operands[x].type }}{{ "" if loop.last else ", " }}{% endfor %}) -> {{ name | capitalize }} {
  {% for register, function, inputs in steps.lines %}
  let {{ register }} = {{ function }}({{ inputs | join(", ") }});
  {% endfor %}
  return {{ name | capitalize }}({{ outputs | map("last") | join(", ") }});
}

fn {{ name }}(at: At{{ ", result: " ~ typed(takes, is_wide) if takes else "" }}){{ " -> " ~ typed(returns, is_wide) if returns else "" }} {
  {% for x in steps.loads %}
  let {{ x }} = {{ "load_%s(at.%s)" % (x, x) if operands[x] in located else "fixed_" ~ x if operands[x].kind == "buffer" else "load_%s(0u)" % x }};
  {% endfor %}
  {% for lane in lanes %}
  let lane{{ loop.index0 }} = {{ name }}_one({{ arguments | join(lane ~ ", ") }}{{ lane }});
  {% endfor %}
  {% for output, _ in outputs %}
    {% set value = "vec4(lane0.{0}, lane1.{0}, lane2.{0}, lane3.{0})".format(output) if is_wide else "lane0." ~ output %}
  {{ "return " ~ value if returns else "store_%s(at.%s, %s)" % (output, output, value) }};
  {% endfor %}
}
{% endmacro %}

{% macro typed(type, is_wide) %}{{ "vec4<%s>" % type if is_wide else type }}{% endmacro %}
