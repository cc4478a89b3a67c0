{# The forms that memory takes. A binding is a buffer, or a texture if it has a `pitch`, the elements in one
   of its rows. It is "packed" if it is only ever reached four aligned elements at a time. float16 has the
   type "f16" where the adapter has that, and "pairs" elsewhere. #}

{# Four 32-bit elements as they are stored, and the ways from and to that. #}
{% macro four(type) %}{{ "vec2<u64>" if long_words else "vec4<%s>" % type }}{% endmacro %}
{% macro from_four(type, stored) %}{{ "bitcast<vec4<%s>>(split_words(%s))" % (type, stored) if long_words else stored }}{% endmacro %}
{% macro to_four(value) %}{{ "join_words(bitcast<vec4<u32>>(%s))" % value if long_words else value }}{% endmacro %}

{% macro declaration(number, binding) %}
  {% set type = binding.type %}
  {% if binding.pitch %}
var memory{{ number }}: {{ "texture_storage_2d<rgba32float, write>" if binding.is_written else "texture_2d<f32>" }};
  {% else %}
    {% if type == "pairs" %}
      {% set element = "vec2<u32>" if binding.is_packed else "atomic<u32>" if binding.is_written else "u32" %}
    {% elif binding.is_packed %}
      {% set element = "vec4<f16>" if type == "f16" else four(type) %}
    {% else %}
      {% set element = type %}
    {% endif %}
var<storage, {{ "read_write" if binding.is_written else "read" }}> memory{{ number }}: array<{{ element }}>;
  {% endif %}
{% endmacro %}

{# A pitch is a power of two. SwiftShader would divide lane by lane. #}
{% macro texel(binding) %}vec2((at & {{ binding.pitch - 1 }}u) >> 2u, at >> {{ binding.pitch.bit_length() - 1 }}u){% endmacro %}

{# read_N and write_N: four elements if the binding is packed, and otherwise one. #}
{% macro accessors(number, binding) %}
  {% set memory = "memory%d" % number %}
  {% set scalar = "f32" if binding.type in ("f16", "pairs") else binding.type %}
  {% set type = "vec4<%s>" % scalar if binding.is_packed or (binding.pitch and binding.is_written) else scalar %}
  {% set element = memory ~ ("[at >> 2u]" if binding.is_packed else "[at]") %}
fn read_{{ number }}(at: u32) -> {{ type }} {
  {% if binding.pitch and binding.is_packed %}
  return textureLoad({{ memory }}, {{ texel(binding) }}, 0);
  {% elif binding.pitch %}
  let texel = textureLoad({{ memory }}, {{ texel(binding) }}, 0);
  let pair = select(texel.xy, texel.zw, (at & 2u) != 0u);
  return select(pair.x, pair.y, (at & 1u) != 0u);
  {% elif binding.type == "pairs" and binding.is_packed %}
  let words = {{ element }};
  return vec4(from_half(words.x), from_half(words.x >> 16u), from_half(words.y), from_half(words.y >> 16u));
  {% elif binding.type == "pairs" %}
  let word = {{ ("atomicLoad(&%s[at / 2u])" if binding.is_written else "%s[at / 2u]") % memory }};
  return from_half(word >> (at % 2u * 16u));
  {% elif binding.type != "f16" and binding.is_packed %}
  return {{ from_four(scalar, element) }};
  {% else %}
  return {{ type }}({{ element }});
  {% endif %}
}

  {% if binding.is_written %}
fn write_{{ number }}(at: u32, value: {{ type }}) {
    {% if binding.pitch %}
  textureStore({{ memory }}, {{ texel(binding) }}, value);
    {% elif binding.type == "pairs" and binding.is_packed %}
  {{ element }} = vec2(half_bits(value.x) | (half_bits(value.y) << 16u), half_bits(value.z) | (half_bits(value.w) << 16u));
    {% elif binding.type == "pairs" %}
  // Another thread may own the other half of the word.
  let shift = at % 2u * 16u;
  atomicAnd(&{{ memory }}[at / 2u], ~(0xffffu << shift));
  atomicOr(&{{ memory }}[at / 2u], half_bits(value) << shift);
    {% elif binding.type == "f16" and binding.is_packed %}
  {{ element }} = vec4<f16>(vec4(half_f32(value.x), half_f32(value.y), half_f32(value.z), half_f32(value.w)));
    {% elif binding.type == "f16" %}
  {{ element }} = f16(half_f32(value));
    {% else %}
  {{ element }} = {{ to_four("value") if binding.is_packed else "value" }};
    {% endif %}
}

  {% endif %}
{% endmacro %}
