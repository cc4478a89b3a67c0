// out = softmax(scores) @ v in one pass over the keys. The sums so far are rescaled once for each block.
{% include "attention_tiles.wgsl" %}
{% import "attention_tile_macros.wgsl" as tiles with context %}
@compute @workgroup_size(THREADS)
fn main(thread: Thread, @builtin(local_invocation_index) index: u32) {
  let group = group_of(thread);
  if (group.is_spare) { return; }
{{ tiles.zeros("out", features[1]) }}
  var row_max = vec4(lowest_finite()); // since -inf - -inf is NaN
  var row_sum = vec4(0.0); // over this thread's keys

  for (var start = group.begin; start < group.end; start += BLOCK) {
{{ tiles.indices("start") }}
    let mask = dropout_mask(group, start, y, x);
{{ tiles.products("qk", "q", "k", features[0]) }}
{% for j in range(4) %}
    let score{{ j }} = scores(group, y, other_place(start, x, {{ j }}u), qk{{ j }});
{% endfor %}
    tile[plane][SPARE + local % 32u] = max(max(score0, score1), max(score2, score3));
    workgroupBarrier();
    let old_max = row_max;
    for (var n = zero; n < ACROSS; n++) { row_max = max(row_max, tile[plane][SPARE + ((local % 32u) ^ n)]); }

    let rescale = softmax_terms(old_max - row_max);
    row_sum *= rescale;
{% for n in range(tiles.own_parts(features[1]) | int) %}
   {% for i in range(4) %} out{{ i }}_{{ n }} *= rescale[{{ i }}];{% endfor +%}
{% endfor %}
{% for j in range(4) %}
    let power{{ j }} = softmax_terms(score{{ j }} - row_max);
    let taken{{ j }} = power{{ j }} * dropout_factors(mask, {{ j }}u);
    row_sum += power{{ j }};
{% endfor %}
{{ tiles.weighted_sum("out", "taken", "v", features[1], is_free=True) }}
  }

{{ tiles.indices("group.end") }}
  workgroupBarrier();
  tile[0][local] = row_sum;
  workgroupBarrier();
  var total = vec4(0.0);
  for (var n = zero; n < ACROSS; n++) { total += tile[0][y * ACROSS + n]; }
{% for i in range(4) %}
  if (own_place(group, y, {{ i }}u) < p.query_count) {
    let at = along_query(group.at, own_place(group, y, {{ i }}u));
    let inv_sum = inverse_sum(total[{{ i }}], row_max[{{ i }}]);
{{ tiles.stored("out", i, features[1], "inv_sum") }}
    if (x == 0u) {
      store_row_max(at.row_max, row_max[{{ i }}]);
      store_inv_sum(at.inv_sum, inv_sum);
    }
  }
{% endfor %}
}
