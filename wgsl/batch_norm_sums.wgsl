// A row group sums one part of a channel, or of four. Forward, it gives the part's mean and the sum of squared
// distances from that, by Welford's rule. Backward, it gives the sums of g and of g (x - mean).
{% include "prelude.wgsl" %}
{% import "fused.wgsl" as fused with context %}
{% import "row_groups.wgsl" as group with context %}
{% set own, pooled = fused.typed("f32", operands.x.is_wide), fused.typed("f32", operands.first.is_wide) %}
{% set stride = 1 if own == pooled else 4 %}
{{ group.members() }}
{{ group.all_reduce("over_group", pooled, "plus") }}
fn plus(a: {{ pooled }}, b: {{ pooled }}) -> {{ pooled }} { return a + b; }

fn group_sum(local: u32, own: {{ own }}) -> {{ pooled }} { return over_group(local, {{ "own" if stride == 1 else "(own.x + own.y) + (own.z + own.w)" }}); }

@compute @workgroup_size({{ groups.threads }})
fn main(thread: Thread, @builtin(local_invocation_index) local: u32) {
  let me = member_of(thread, local);
  let begin = u32(load_part(me.at.part)) * p.length;
  let end = min(begin + p.length, p.term_count);
  var first = {{ own }}();
  var second = {{ own }}();
{% if is_backward %}
  let mean = load_mean(me.at.mean);
{% else %}
  var seen = 0.0;
{% endif %}
  for (var term = begin + me.lane * {{ stride }}u; term < end; term += LANES * {{ stride }}u) {
    let at = along_term(me.at, term);
    let x = load_x(at.x);
{% if is_backward %}
    let g = load_g(at.g);
    first += g;
    second += g * (x - mean);
{% else %}
    seen += 1.0;
    let distance = x - first;
    first += distance * (1.0 / seen);
    second += distance * (x - first);
{% endif %}
  }
{% if is_backward %}
  let part_first = group_sum(local, first);
  let part_second = group_sum(local, second);
{% else %}
  let part_first = group_sum(local, first * (seen / f32(end - begin)));
  let part_second = group_sum(local, second + seen * (first - part_first) * (first - part_first));
{% endif %}
  if (me.lane == 0u && !me.is_spare) {
    store_first(me.at.first, part_first);
    store_second(me.at.second, part_second);
  }
}
