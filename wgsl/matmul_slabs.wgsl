{# How an operand of `matmul_workgroup.wgsl` gets from memory into its slab. A line is a row of a, or a column
   of b. In a `side`, `span` threads share its `lines`, and each thread loads `loads` vec4s for a slab.

   A thread loads a few terms of a few lines, and neighbouring threads load neighbouring memory. Where that runs
   along the terms, it takes four terms and transposes them. Threads must not share a vector, so where there are
   threads to spare, each takes two lines and the slab holds pairs of vec2s. #}

{% macro declare(side) %}
  {% set four = ("array<vec2<%s>, 2>" if side.in_pairs else "vec4<%s>") % side.type %}
var<workgroup> {{ side.name }}_slab: array<array<array<{{ four }}, {{ side.span + (4 if side.type == "f16" else 2) }}>, DEPTH>, {{ side.lines // side.span // 4 }}>;
var<workgroup> {{ side.name }}_starts: array<{{ "u32" if side.runs == "across" else "vec2<u32>" if side.in_pairs else "vec4<u32>" }}, {{ items(side) }}>;
{% endmacro %}

{% macro items(side) %}{{ side.lines // (2 if side.in_pairs else 4) }}{% endmacro %}
{% macro guard(side) %}{{ "if (local < %du) " % (2 * side.lines) if side.in_pairs and 2 * side.lines < threads else "" }}{% endmacro %}

{# Past the last line it repeats, and those sums are dropped. #}
{% macro start(side) %}
  {% set name, span, axis, width = side.name, side.span, side.axis, 2 if side.in_pairs else 4 %}
  {% if side.order == "along" %}
  let {{ name }}_term = local % 4u * 4u;
  let {{ name }}_lines = local / 4u;
  {% else %}
  let {{ name }}_term = local / {{ span }}u % 2u * 8u + local / {{ side.lines // 2 }}u * {{ side.loads }}u;
  let {{ name }}_lines = local % {{ side.lines // 2 }}u / {{ 2 * span }}u * {{ span }}u + local % {{ span }}u;
  {% endif %}
  if (local < {{ items(side) }}u) {
    let first = tile.{{ axis }} + {{ width }}u * local;
  {% if side.runs == "across" %}
    {{ name }}_starts[local] = along_{{ axis }}(at, min(first, p.{{ axis }}_count - 4u)).{{ name }};
  {% else %}
    {{ name }}_starts[local] = vec{{ width }}({% for n in range(width) %}along_{{ axis }}(at, min(first + {{ n }}u, p.{{ axis }}_count - 1u)).{{ name }}, {% endfor %});
  {% endif %}
  }
  {% for n in range(side.loads) %}
  var {{ name }}_next{{ n }} = vec4<{{ side.type }}>();
  {% endfor %}
{% endmacro %}

{% macro fetch(side) %}
  {% set name, is_along = side.name, side.order == "along" %}
    {{ guard(side) }}{
      let starts = {{ name }}_starts[{{ name }}_lines];
  {% for n in range(1 if side.runs == "along" else 4 if is_along else side.loads) %}
    {% if term_dims > 1 %}
      let step{{ n }} = {{ name }}_steps[{{ name }}_term + {{ n }}u];
    {% else %}
      let step{{ n }} = along_term(At(), min(term + {{ name }}_term + {{ n }}u, p.term_count - {{ 4 if side.runs == "along" else 1 }}u)).{{ name }};
    {% endif %}
  {% endfor %}
  {% for n in range(side.loads) %}
      {{ name }}_next{{ n }} = vec4<{{ side.type }}>(vec4({% for m in range(1 if side.runs else 4) %}load_{{ name }}(starts{{ "" if side.runs == "across" else "[%d]" % (n if is_along else m) }} + step{{ m if is_along else n }}), {% endfor %}));
  {% endfor %}
    }
{% endmacro %}

{# Past the last term there are zeros. #}
{% macro stage(side, first) %}
  {% set name, is_along = side.name, side.order == "along" %}
  {% set vector = "vec%d<%s>" % (2 if side.in_pairs else 4, side.type) %}
  {% set four = name ~ "_lines / 2u" if side.in_pairs else name ~ "_lines" %}
    {{ guard(side) }}{
      let place = {{ name }}_term % 4u * 4u + {{ name }}_term / 4u;
  {% for n in range(4 if is_along else side.loads) %}
      let lines{{ n }} = {% if is_along %}{{ vector }}({% for m in range(side.loads) %}{{ name }}_next{{ m }}[{{ n }}], {% endfor %}){% else %}{{ name }}_next{{ n }}{% endif %};
      {{ name }}_slab[{{ four }} / {{ side.span }}u][place + {{ 4 * n }}u][{{ four }} % {{ side.span }}u]{{ "[%s_lines %% 2u]" % name if side.in_pairs else "" }} = select({{ vector }}(), lines{{ n }}, {{ first }} + {{ name }}_term + {{ 0 if side.runs == "along" else n }}u < p.term_count);
  {% endfor %}
    }
{% endmacro %}

{# Declares `value`: a thread's `n`th four lines, as f32. #}
{% macro read(side, value, n, place, thread) %}
  {% set four = "%s_slab[%du][%s][%s]" % (side.name, n, place, thread) %}
      let {{ value }} = vec4<f32>({{ "vec4(%s[0], %s[1])" % (four, four) if side.in_pairs else four }});
{%- endmacro %}
