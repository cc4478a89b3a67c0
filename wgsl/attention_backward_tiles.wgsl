// Attention's gradients, with each weight computed again from its query's row_max and inv_sum. For one pair:
//   slope = weight * (kept * g·v - g·out);  dq += slope * k;  dk += slope * q;  dv += weight * kept * g
{% include "attention_tiles.wgsl" %}
{% import "attention_tile_macros.wgsl" as tiles with context %}
{% set mine, theirs = ("qg", "kv") if own == "query" else ("kv", "qg") %}
{% set first = "d" ~ mine[0] %}
{% set needs_slope = first in operands or "dbias" in operands %}
{% for name in ("row_max", "inv_sum", "expected") %}
// For the pairs of the thread's own places with one other.
fn {{ name }}_of(group: Group, y: u32, theirs: u32) -> vec4<f32> {
  return vec4(
  {% for n in range(4 if own == "query" else 1) %}
    load_{{ name }}(along_query(group.at, pair_of(own_place(group, y, {{ n }}u), theirs).x).{{ name }}),
  {% endfor %}
  );
}

{% endfor %}
@compute @workgroup_size(THREADS)
fn main(thread: Thread, @builtin(local_invocation_index) index: u32) {
  let group = group_of(thread);
  if (group.is_spare) { return; }
{% if "dbias" in operands %}
  let skipped = p.key_count - (group.end - group.begin); // keys that none of these queries sees
  for (var query = group.first; query < min(group.first + RUN, p.query_count); query++) {
    for (var n = index; n < skipped; n += THREADS) {
      store_dbias(along_key(along_query(group.at, query), select(n, n + p.key_count - skipped, n >= group.begin)).dbias, 0.0);
    }
  }
{% endif %}
{{ tiles.zeros(first, features[0]) if first in operands else "" }}{{ tiles.zeros("dv", features[1]) if "dv" in operands else "" }}
  for (var start = group.begin; start < group.end; start += BLOCK) {
{{ tiles.indices("start") }}
    let mask = dropout_mask(group, start, y, x);
{{ tiles.products("qk", mine[0], theirs[0], features[0]) }}
{% for j in range(4) %}
    let other{{ j }} = other_place(start, x, {{ j }}u);
    let shifted{{ j }} = scores(group, y, other{{ j }}, qk{{ j }}) - row_max_of(group, y, other{{ j }});
    let weights{{ j }} = softmax_terms(shifted{{ j }}) * inv_sum_of(group, y, other{{ j }});
{% endfor %}
{% if needs_slope %}
    // The next product would spill registers. So half of the weights wait in the tile, and the indices are found again.
    tile[plane][SPARE + local % 32u] = weights0;
    tile[plane][SPARE + local % 32u + 32u] = weights1;
{{ tiles.products("gv", mine[1], theirs[1], features[1]) }}
{% endif %}
    {
{{ tiles.indices("(start + 1u)") }}
{% if needs_slope %}
      let weights0 = tile[plane][SPARE + local % 32u];
      let weights1 = tile[plane][SPARE + local % 32u + 32u];
{% endif %}
{% for j in range(4) %}
      let factors{{ j }} = dropout_factors(mask, {{ j }}u);
      let taken{{ j }} = weights{{ j }} * factors{{ j }};
  {% if needs_slope %}
      let other{{ j }} = other_place(start, x, {{ j }}u);
      let slope{{ j }} = weights{{ j }} * (factors{{ j }} * gv{{ j }} - expected_of(group, y, other{{ j }}));
  {% endif %}
  {% for i in range(4 if "dbias" in operands else 0) %}
      if (own_place(group, y, {{ i }}u) < p.query_count && other{{ j }} < group.end) {
        store_dbias(along_key(along_query(group.at, own_place(group, y, {{ i }}u)), other{{ j }}).dbias, slope{{ j }}[{{ i }}]);
      }
  {% endfor %}
{% endfor %}
{{ tiles.weighted_sum(first, "slope", theirs[0], features[0]) if first in operands else "" }}
{{ tiles.weighted_sum("dv", "taken", "g", features[1]) if "dv" in operands else "" }}
    }
  }

{{ tiles.indices("group.end") }}
{% for i in range(4) %}
  if (own_place(group, y, {{ i }}u) < p.{{ own }}_count) {
    let at = along_{{ own }}(group.at, own_place(group, y, {{ i }}u));
{{ tiles.stored(first, i, features[0], "p.scale") if first in operands else "" }}{{ tiles.stored("dv", i, features[1], "1.0") if "dv" in operands else "" }}
  }
{% endfor %}
}
