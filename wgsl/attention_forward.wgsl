// out = softmax(scores) @ v in one pass over the keys: the sums so far shrink whenever the peak rises.
{% include "attention.wgsl" %}
{% import "attention_macros.wgsl" as vectors with context %}
@compute @workgroup_size(THREADS)
fn main(thread: Thread, @builtin(local_invocation_index) local: u32) {
  let group = group_of(thread);
  if (group.is_spare) { return; }
{% for n in range(each) %}
  let place{{ n }} = own_place(group, local, {{ n }}u);
{{ vectors.held("q", n, parts[0]) }}{{ vectors.zeros("out", n, parts[1]) }}
  var peak{{ n }} = from_bits(0xff7fffffu); // the lowest finite number, since -inf - -inf is NaN
  var sum{{ n }} = 0.0;
{% endfor %}

  for (var start = group.begin; start < group.end; start += BLOCK) {
    stage(group, start, local);
    for (var key = start; key < min(start + BLOCK, group.end); key++) {
{{ vectors.streamed("k", "key", parts[0]) }}{{ vectors.streamed("v", "key", parts[1]) }}
{% for n in range(each) %}
      {
        let s = score(group, place{{ n }}, key, {{ vectors.dot("q%d" % n, "k", parts[0]) }});
        let rises = s > peak{{ n }};
        let ratio = exp_f32(-abs(s - peak{{ n }}));
        let shrink = select(1.0, ratio, rises);
        let weight = select(ratio, 1.0, rises);
        let taken = Values(weight * kept(group, place{{ n }}, key));
        peak{{ n }} = select(peak{{ n }}, s, rises);
        sum{{ n }} = sum{{ n }} * shrink + weight;
  {% for part in range(parts[1]) %}
        out{{ n }}_{{ part }} = fma(taken, v_{{ part }}, out{{ n }}_{{ part }} * shrink);
  {% endfor %}
      }
{% endfor %}
    }
  }

{% for n in range(each) %}
  if (is_inside(group, local, {{ n }}u)) {
    let at = along_query(group.at, place{{ n }});
    let finite = select(1.0 / sum{{ n }}, 0.0, eq_f32(sum{{ n }}, 0.0) == 1u); // every key masked gives zeros
    let share = select(finite, nan(), is_infinite(peak{{ n }}));
{{ vectors.stored("out", n, parts[1], "share") }}
    store_peak(at.peak, peak{{ n }});
    store_share(at.share, share);
  }
{% endfor %}
}
