// Joins the parts of a channel from batch_norm_sums.wgsl, and fills in the channel's column of the table.
{% include "prelude.wgsl" %}
{% import "row_groups.wgsl" as group with context %}
{{ group.members() }}
{{ group.all_reduce("over_group", "f32", "add_f32") }}
fn terms_in(part: u32) -> f32 { return f32(min(p.length, p.total - part * p.length)); }

@compute @workgroup_size({{ groups.threads }})
fn main(thread: Thread, @builtin(local_invocation_index) local: u32) {
  let me = member_of(thread, local);
  let count = f32(p.total);
  var first = 0.0;
  var second = 0.0;
{% if is_backward %}
  for (var part = me.lane; part < p.term_count; part += LANES) {
    let at = along_term(me.at, part);
    first += load_first(at.first);
    second += load_second(at.second);
  }
  let mean = load_mean(me.at.mean);
  let rstd = rsqrt_f32(load_variance(me.at.variance) + load_eps(0u));
  let by_bias = over_group(local, first);
  let by_weight = over_group(local, second) * rstd;
{% else %}
  // The parts' means are summed as distances from the first of them, which loses no digits to a large mean.
  let pivot = load_first(me.at.first);
  for (var part = me.lane; part < p.term_count; part += LANES) {
    first += (load_first(along_term(me.at, part).first) - pivot) * terms_in(part);
  }
  let mean = pivot + over_group(local, first) / count;
  for (var part = me.lane; part < p.term_count; part += LANES) {
    let at = along_term(me.at, part);
    let distance = load_first(at.first) - mean;
    second += load_second(at.second) + terms_in(part) * distance * distance;
  }
  let variance = over_group(local, second) / count;
  let rstd = rsqrt_f32(variance + load_eps(0u));
{% endif %}
  if (me.lane != 0u || me.is_spare) { return; }
  store_centre(me.at.centre, mean);
  store_scale(me.at.scale, rstd * load_weight(me.at.weight));
{% if is_backward %}
  store_shift(me.at.shift, by_bias / count);
  store_slope(me.at.slope, by_weight * rstd / count);
  store_by_weight(me.at.by_weight, by_weight);
  store_by_bias(me.at.by_bias, by_bias);
{% else %}
  store_shift(me.at.shift, load_bias(me.at.bias));
  store_mean(me.at.mean, mean);
  store_variance(me.at.variance, variance);
{% endif %}
}
