{# A team of `teams.lanes` threads shares one row. With one lane there is no workgroup memory and no barrier. #}
{% set per_workgroup = teams.threads // teams.lanes %}
{% set spacing = per_workgroup if teams.interleaved else 1 %}

{% macro members() %}
const LANES = {{ teams.lanes }}u;

// Spare teams repeat the last row and store nothing, so that every thread reaches every barrier.
struct Member { at: At, lane: u32, is_spare: bool }

fn lane_of(local: u32) -> u32 { return local / {{ spacing }}u % LANES; }

fn member_of(thread: Thread, local: u32) -> Member {
  let row = workgroup_of(thread) * {{ per_workgroup }}u + local {{ "% " ~ per_workgroup if teams.interleaved else "/ " ~ teams.lanes }}u;
  return Member(locate(min(row, p.count - 1u)), lane_of(local), row >= p.count);
}
{% endmacro %}

{# Defines `name(local, value)`, which gives every member the `combine` of the whole team's values. #}
{% macro pooled(name, type, combine) %}
  {% if teams.lanes == 1 %}
fn {{ name }}(local: u32, value: {{ type }}) -> {{ type }} { return value; }
  {% else %}
var<workgroup> {{ name }}_shares: array<{{ type }}, {{ teams.threads }}>;

fn {{ name }}(local: u32, value: {{ type }}) -> {{ type }} {
  let lane = lane_of(local);
    {% if teams.shuffles %}
  // In a one-dimensional workgroup, drivers make subgroups of neighbouring threads.
  let size = subgroupAdd(1u);
  var near = value;
      {% for reach in (1, 2, 4, 8, 16, 32, 64) if reach < teams.lanes %}
  near = select(near, {{ combine }}(near, subgroupShuffleXor(near, {{ reach }}u)), {{ reach }}u < size);
      {% endfor %}
  {{ name }}_shares[local] = near;
  workgroupBarrier();
  var total = {{ name }}_shares[local - lane];
  for (var other = size; other < LANES; other += size) {
    total = {{ combine }}(total, {{ name }}_shares[local - lane + other]);
  }
    {% else %}
  {{ name }}_shares[local] = value;
  workgroupBarrier();
  for (var reach = LANES / 2u; reach > 0u; reach /= 2u) {
    if (lane < reach) {
      {{ name }}_shares[local] = {{ combine }}({{ name }}_shares[local], {{ name }}_shares[local + reach * {{ spacing }}u]);
    }
    workgroupBarrier();
  }
  let total = {{ name }}_shares[local - lane * {{ spacing }}u];
    {% endif %}
  workgroupBarrier();
  return total;
}
  {% endif %}
{% endmacro %}
