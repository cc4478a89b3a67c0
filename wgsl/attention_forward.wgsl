// out = softmax(scores) @ v in one pass over the keys: the sums so far shrink whenever the maximum rises.
{% include "attention.wgsl" %}
{% import "attention_macros.wgsl" as vectors with context %}
@compute @workgroup_size(THREADS)
fn main(thread: Thread, @builtin(local_invocation_index) local: u32) {
  let group = group_of(thread);
  if (group.is_spare) { return; }
{% for n in range(each) %}
{{ vectors.own_place(n) }}
{{ vectors.loaded("q", n, parts[0]) }}{{ vectors.zeros("out", n, parts[1]) }}
  var row_max{{ n }} = lowest_finite(); // since -inf - -inf is NaN
  var sum{{ n }} = 0.0;
{% endfor %}

  for (var key = group.begin; key < group.end; key++) {
{{ vectors.streamed("k", "key", parts[0]) }}{{ vectors.streamed("v", "key", parts[1]) }}
{% for n in range(each) %}
    {
      let s = score(group, place{{ n }}, key, {{ vectors.dot("q%d" % n, "k", parts[0]) }});
      let rises = s > row_max{{ n }};
      let ratio = exp_f32(-abs(s - row_max{{ n }}));
      let shrink = select(1.0, ratio, rises);
      let weight = select(ratio, 1.0, rises);
      let taken = Values(weight * kept(group, place{{ n }}, key));
      row_max{{ n }} = select(row_max{{ n }}, s, rises);
      sum{{ n }} = sum{{ n }} * shrink + weight;
  {% for part in range(parts[1]) %}
      out{{ n }}_{{ part }} = fma(taken, v_{{ part }}, out{{ n }}_{{ part }} * shrink);
  {% endfor %}
    }
{% endfor %}
  }

{% for n in range(each) %}
  if (is_inside{{ n }}) {
    let at = along_query(group.at, place{{ n }});
    let inv_sum = inverse_sum(sum{{ n }}, row_max{{ n }});
{{ vectors.stored("out", n, parts[1], "inv_sum") }}
    store_row_max(at.row_max, row_max{{ n }});
    store_inv_sum(at.inv_sum, inv_sum);
  }
{% endfor %}
}
