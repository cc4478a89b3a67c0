{# Attention for GPUs, as small matmuls in workgroup memory. A workgroup owns RUN places, and takes BLOCK of
   the others at a time. Thread (y, x) holds the pairs of four own places with four others, and of the results
   it holds those own places at every ACROSS-th part. A part is four features. #}
{% include "attention.wgsl" %}
const ACROSS = {{ across }}u;
const BLOCK = 4u * ACROSS;

// The 16 KiB that every device has, used in turn for the operands of each product. A thread's four places lie
// at one index in the four planes, so that their loads share an address and its bounds check.
var<workgroup> tile: array<array<vec4<f32>, 256>, 4>;
const VECTORS = 128u; // where those of a weighted sum start, after its weights
const SPARE = 192u; // past the operands of a dot product

// Cell n of a row is at `row_start(..) ^ n`, which puts cell n of neighbouring rows in different banks.
fn row_start(row: u32, length: u32) -> u32 { return row * length + row * min(length, 8u) / 8u % min(length, 8u); }

fn own_place(group: Group, y: u32, n: u32) -> u32 { return group.first + 4u * y + n; }
fn other_place(start: u32, x: u32, n: u32) -> u32 { return start + x + n * ACROSS; }

// The query and the key of a pair. Past the edge they repeat, so that loads stay inside.
fn pair_of(mine: u32, theirs: u32) -> vec2<u32> {
  return min(vec2(mine, theirs).{{ "xy" if own == "query" else "yx" }}, vec2(p.query_count, p.key_count) - 1u);
}

// Of a thread's own places with one other.
fn scores(group: Group, y: u32, theirs: u32, products: vec4<f32>) -> vec4<f32> {
{% if "bias" in operands %}
  {% for n in range(4) %}
  let pair{{ n }} = pair_of(own_place(group, y, {{ n }}u), theirs);
  {% endfor %}
  let bias = vec4({% for n in range(4) %}load_bias(along_key(along_query(group.at, pair{{ n }}.x), pair{{ n }}.y).bias), {% endfor %});
  let found = fma(products, vec4(p.scale), bias);
{% else %}
  let found = products * p.scale;
{% endif %}
  // How far each own place is after the first that the other meets. An earlier one wraps to a large number.
  let gap = own_place(group, y, 0u) - theirs {{ "+ p.ahead +" if own == "query" else "+ p.behind -" }} bitcast<u32>(group.lead);
  let gaps = select(1u << 31u, gap, theirs < group.end) + vec4(0u, 1u, 2u, 3u);
  return select(vec4(-infinity()), found, gaps <= vec4(p.ahead + p.behind));
}

fn softmax_terms(shifted: vec4<f32>) -> vec4<f32> {
  return vec4({% for n in range(4) %}softmax_term(shifted[{{ n }}]), {% endfor %});
}

// A bit for each of the thread's pairs. It is a loop, so that the generator is compiled once.
fn dropout_mask(group: Group, start: u32, y: u32, x: u32) -> u32 {
  var mask = 0u;
{% if "bit" in operands %}
  let at = along_key(group.at, start); // so that the stream is loaded here, and not kept in registers all along
  let stream = vec3(load_stream0(at.stream0), load_stream1(at.stream1), load_stream2(at.stream2));
  for (var n = start >> 31u; n < 16u; n++) {
    let pair = vec2(own_place(group, y, n % 4u), other_place(start, x, n / 4u));
    mask |= u32(kept(group, {{ "pair.x, pair.y" if own == "query" else "pair.y, pair.x" }}, stream) != 0.0) << n;
  }
{% endif %}
  return mask;
}

fn dropout_factors(mask: u32, n: u32) -> vec4<f32> {
{% if "bit" in operands %}
  return select(vec4(0.0), vec4(p.kept), (vec4(mask) & (vec4(1u, 2u, 4u, 8u) << vec4(4u * n))) != vec4(0u));
{% else %}
  return vec4(1.0);
{% endif %}
}

{% for name, count in [("k", features[0]), ("v", features[1]), ("q", features[0]), ("g", features[1])] if name in operands %}
  {% set axis = "key" if name in "kv" else "query" %}
// Past the last place or part, that one repeats. A part that is not whole ends in zeros.
fn fetch_{{ name }}(group: Group, place: u32, part: u32) -> vec4<f32> {
  let inside = min(place, p.{{ axis }}_count - 1u);
  {% if width == 4 %}
  return part_of_{{ name }}(group.at, inside, min(part, {{ count // 4 - 1 }}u));
  {% else %}
  let features = 4u * part + vec4(0u, 1u, 2u, 3u);
  let found = vec4({% for n in range(4) %}part_of_{{ name }}(group.at, inside, min(features[{{ n }}], {{ count - 1 }}u)), {% endfor %});
  return select(vec4(0.0), found, features < vec4({{ count }}u));
  {% endif %}
}

{% endfor %}
