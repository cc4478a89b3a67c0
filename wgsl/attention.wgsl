{# What attention's passes share, in both families. A workgroup takes a run of places along its `own` axis, and
   streams past the places of the other axis that any of them can see. `Values` is one feature, or four. #}
{% include "prelude.wgsl" %}
{% set other = "key" if own == "query" else "query" %}
{% set is_tiled = across is defined %}
{% set places = "min(RUN, p.%s_count - first)" % own if is_tiled else "RUN" %}
alias Values = {{ "vec4<f32>" if width == 4 else "f32" }};
const THREADS = {{ threads }}u;
const RUN = {{ run }}u;

fn sum_of(v: Values) -> f32 { return {{ "(v.x + v.y) + (v.z + v.w)" if width == 4 else "v" }}; }

// `lead` is how far this dispatch's first query stands after its first key.
struct Group { at: At, lead: i32, first: u32, begin: u32, end: u32, is_spare: bool }

fn group_of(thread: Thread) -> Group {
  let runs = (p.{{ own }}_count + RUN - 1u) / RUN;
  let matrix = workgroup_of(thread) / runs;
  // Under a causal mask the last queries have the most work, so they start first.
  let first = ({{ "runs - 1u - " if own == "query" else "" }}workgroup_of(thread) % runs) * RUN;
  let at = locate(min(matrix, p.count - 1u));
  let lead = load_first_query(at.first_query) + load_past(at.past) - load_first_key(at.first_key);
  let count = i32(p.{{ other }}_count);
{% if "dbias" in operands and not is_tiled %}
  let seen = vec2(0, count); // hidden pairs get zeros
{% elif own == "query" %}
  let seen = i32(first) + lead + vec2(-i32(p.behind), i32({{ places }} + p.ahead));
{% else %}
  let seen = i32(first) - lead + vec2(-i32(p.ahead), i32({{ places }} + p.behind));
{% endif %}
{% if "share" in operands %}
  // Several workgroups share out the keys that they see, in whole blocks.
  let keys = vec2<u32>(clamp(seen, vec2(0), vec2(count)));
  let length = (keys.y - keys.x + p.shares * BLOCK - 1u) / (p.shares * BLOCK) * BLOCK;
  let begin = keys.x + u32(load_share(at.share)) * length;
  return Group(at, lead, first, min(begin, keys.y), min(begin + length, keys.y), matrix >= p.count);
{% else %}
  return Group(at, lead, first, u32(clamp(seen.x, 0, count)), u32(clamp(seen.y, 0, count)), matrix >= p.count);
{% endif %}
}

fn sees(group: Group, query: u32, key: u32) -> bool {
  let gap = i32(query) + group.lead - i32(key);
  return (gap <= i32(p.behind)) & (-gap <= i32(p.ahead));
}

fn score(group: Group, query: u32, key: u32, product: f32) -> f32 {
  let bias = {{ "load_bias(along_key(along_query(group.at, query), key).bias)" if "bias" in operands else "0.0" }};
  return select(-infinity(), product * p.scale + bias, sees(group, query, key));
}

// Dropout's factor. Each block of queries has a key of its own, as in the composed form.
fn kept(group: Group, query: u32, key: u32{{ ", stream: vec3<i32>" if is_tiled else "" }}) -> f32 {
{% if "bit" in operands %}
  let at = along_key(along_query(group.at, query), key);
  let place = u32(load_first_query(at.first_query));
  let bit = load_bit(at.bit) + bitcast<i32>(place % {{ dropout_block }}u * p.bits_per_query);
  let block = i32(place / {{ dropout_block }}u);
  {% set stream = ("stream.x", "stream.y", "stream.z") if is_tiled else ("load_stream0(at.stream0)", "load_stream1(at.stream1)", "load_stream2(at.stream2)") %}
  let drawn = random_uniform_i32({{ stream[0] }}, {{ stream[1] }} + block, {{ stream[2] }}, bit);
  return select(0.0, p.kept, drawn >= p.dropout);
{% else %}
  return 1.0;
{% endif %}
}

{% for name in "qkvg" if name in operands %}
  {% set axis = "key" if name in "kv" else "query" %}
fn part_of_{{ name }}(at: At, place: u32, part: u32) -> Values {
  return load_{{ name }}(along_feature(along_{{ axis }}(at, place), part * {{ width }}u).{{ name }});
}

{% endfor %}
