// Softmax, log-softmax, cross-entropy and attention weights. One pass finds the maximum and the sum together.
{% include "rows.wgsl" %}
{% import "row_groups.wgsl" as group with context %}
{{ group.all_reduce("group_max", "f32", "max") }}
fn logits(at: At, column: u32, visible: u32) -> Values {
  let x = load_x(along_column(at, column).x){{ " * p.scale" if op == "attention_weights" else "" }};
  return {{ "select(Values(-infinity()), x, are_before(column, visible))" if causal else "x" }};
}

@compute @workgroup_size({{ groups.threads }})
fn main(thread: Thread, @builtin(local_invocation_index) local: u32) {
  load_fixed();
  let me = member_of(thread, local);
  let visible = visible_columns(me);

  var own_max = lowest_finite(); // since -inf - -inf is NaN
  var own_sum = 0.0;
  for (var column = me.lane * WIDTH; column < visible; column += STRIDE) {
    let x = logits(me.at, column, visible);
    let higher = max(own_max, max_of(x));
    own_sum = own_sum * exp_f32(own_max - higher) + sum_of(exp_of(x - higher));
    own_max = higher;
  }
  let row_max = group_max(local, own_max);
  let sum = group_sum(local, own_sum * exp_f32(own_max - row_max));

{% if op == "cross_entropy" %}
  if (me.lane == 0u && !me.is_spare) {
    let label = u32(load_label(me.at.label));
    let near = load_x(along_column(me.at, label / WIDTH * WIDTH).x);
    let log_sum = log_f32(sum);
    store_loss(me.at.loss, log_sum - (near{{ "[label % WIDTH]" if width == 4 else "" }} - row_max));
    store_row_max(me.at.row_max, row_max);
    store_log_sum(me.at.log_sum, log_sum);
  }
{% elif op == "log_softmax" %}
  let log_sum = log_f32(sum);
{% else %}
  // Where everything is masked, attention gives zeros and softmax NaN.
  let inv_sum = select(1.0 / sum, {{ "0.0" if op == "attention_weights" else "nan()" }}, eq_f32(sum, 0.0) == 1u);
{% endif %}
{% if op != "cross_entropy" %}
  for (var column = me.lane * WIDTH; column < columns_of(me); column += STRIDE) {
    var out = Values(0.0);
    if (column < visible) {
      let shifted = logits(me.at, column, visible) - row_max;
      out = {{ "shifted - log_sum" if op == "log_softmax" else "exp_of(shifted) * inv_sum" }};
    }
    epilogue(along_column(me.at, column), out);
  }
{% endif %}
}
