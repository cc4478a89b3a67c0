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
{{ tiles.products("qk", "q", "k", features[0]) }}
{% for j in range(4) %}
    let score{{ j }} = scores(group, local, other_place(start, local, {{ j }}u), qk{{ j }});
{% endfor %}
    tile[MAXIMA + local] = max(max(score0, score1), max(score2, score3));
    workgroupBarrier();
    let old_max = row_max;
    for (var n = zero; n < ACROSS; n++) { row_max = max(row_max, tile[MAXIMA + y * ACROSS + n]); }

    let rescale = exp4(old_max - row_max);
    row_sum *= rescale;
{% for n in range(tiles.own_parts(features[1]) | int) %}
   {% for i in range(4) %} out{{ i }}_{{ n }} *= rescale[{{ i }}];{% endfor +%}
{% endfor %}
    let mask = dropout_mask(group, start, local);
{% for j in range(4) %}
    let power{{ j }} = exp4(score{{ j }} - row_max);
    let taken{{ j }} = power{{ j }} * dropout_factors(mask, {{ j }}u);
    row_sum += power{{ j }};
{% endfor %}
{{ tiles.weighted_sum("out", "taken", "v", features[1]) }}
  }

{{ tiles.indices("group.end") }}
  workgroupBarrier();
  tile[local] = row_sum;
  workgroupBarrier();
  var total = vec4(0.0);
  for (var n = 0u; n < ACROSS; n++) { total += tile[y * ACROSS + n]; }
{% for i in range(4) %}
  if (own_place(group, local, {{ i }}u) < p.query_count) {
    let at = along_query(group.at, own_place(group, local, {{ i }}u));
    let inv_sum = inverse_sum(total[{{ i }}], row_max[{{ i }}]);
{{ tiles.stored("out", i, features[1], "inv_sum") }}
    if (x == 0u) {
      store_row_max(at.row_max, row_max[{{ i }}]);
      store_inv_sum(at.inv_sum, inv_sum);
    }
  }
{% endfor %}
}
