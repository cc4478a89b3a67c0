{# A row group of `groups.lanes` threads shares one row. With one lane there is no workgroup memory and no barrier. #}
{% set per_workgroup = groups.threads // groups.lanes %}
{% set spacing = per_workgroup if groups.interleaved else 1 %}

{% macro members() %}
const LANES = {{ groups.lanes }}u;

// Spare groups repeat the last row and store nothing, so that every thread reaches every barrier.
struct Member { at: At, lane: u32, is_spare: bool }

fn lane_of(local: u32) -> u32 { return local / {{ spacing }}u % LANES; }

fn member_of(thread: Thread, local: u32) -> Member {
  let row = workgroup_of(thread) * {{ per_workgroup }}u + local {{ "% " ~ per_workgroup if groups.interleaved else "/ " ~ groups.lanes }}u;
  return Member(locate(min(row, p.count - 1u)), lane_of(local), row >= p.count);
}
  {% if groups.shuffles %}

// How many neighbouring members this thread can pool with by shuffles. Drivers usually make a subgroup of
// neighbours, but WebGPU does not promise it, so each subgroup looks.
fn pooled_lanes(local: u32) -> u32 {
  let size = subgroupAdd(1u);
  let rank = subgroupExclusiveAdd(1u);
  let present = subgroupBallot(true);
  let pair = select(present.xy, present.zw, rank >= 64u);
  let has_no_gap = ((select(pair.x, pair.y, (rank & 32u) != 0u) >> (rank % 32u)) & 1u) == 1u;
  let first = subgroupBroadcastFirst(local);
  let is_aligned = ((size | first) & (size - 1u)) == 0u;
  return select(1u, min(size, LANES), subgroupAll(has_no_gap & is_aligned & (local == first + rank)));
}
  {% endif %}
{% endmacro %}

{# Defines `name(local, value)`, which gives every member the `combine` of the whole group's values. #}
{% macro all_reduce(name, type, combine) %}
  {% if groups.lanes == 1 %}
fn {{ name }}(local: u32, value: {{ type }}) -> {{ type }} { return value; }
  {% elif groups.shuffles %}
// Calls use the two halves in turn, so a call needs no barrier at its end.
var<workgroup> {{ name }}_partials: array<{{ type }}, {{ 2 * groups.threads }}>;
var<workgroup> {{ name }}_lanes: array<u32, {{ 2 * groups.threads }}>;
var<private> {{ name }}_half = {{ groups.threads }}u;

fn {{ name }}(local: u32, value: {{ type }}) -> {{ type }} {
  let pooled = pooled_lanes(local);
  var near = value;
    {% for reach in (1, 2, 4, 8, 16, 32, 64) if reach < groups.lanes %}
  near = select(near, {{ combine }}(near, subgroupShuffleXor(near, {{ reach }}u)), {{ reach }}u < pooled);
    {% endfor %}
  {{ name }}_half ^= {{ groups.threads }}u;
  let own = {{ name }}_half + local;
  {{ name }}_partials[own] = near;
  {{ name }}_lanes[own] = pooled;
  workgroupBarrier();
  let first = own - lane_of(local);
  var total = {{ name }}_partials[first];
  for (var other = first + {{ name }}_lanes[first]; other < first + LANES; other += {{ name }}_lanes[other]) {
    total = {{ combine }}(total, {{ name }}_partials[other]);
  }
  return total;
}
  {% else %}
    {% set parts = [groups.lanes // 8, 1] | max %}
// Two rounds: the first members pool up to eight values each, and then all pool those.
var<workgroup> {{ name }}_values: array<{{ type }}, {{ groups.threads }}>;
var<workgroup> {{ name }}_partials: array<{{ type }}, {{ per_workgroup * parts }}>;

fn {{ name }}(local: u32, value: {{ type }}) -> {{ type }} {
  let lane = lane_of(local);
  let group = local {{ "% " ~ per_workgroup if groups.interleaved else "/ " ~ groups.lanes }}u;
  {{ name }}_values[local] = value;
  workgroupBarrier();
  if (lane < {{ parts }}u) {
    var partial = value;
    for (var other = {{ parts }}u; other < LANES; other += {{ parts }}u) {
      partial = {{ combine }}(partial, {{ name }}_values[local + other * {{ spacing }}u]);
    }
    {{ name }}_partials[lane * {{ per_workgroup }}u + group] = partial;
  }
  workgroupBarrier();
  var total = {{ name }}_partials[group];
  for (var part = 1u; part < {{ parts }}u; part++) {
    total = {{ combine }}(total, {{ name }}_partials[part * {{ per_workgroup }}u + group]);
  }
  return total;
}
  {% endif %}
{% endmacro %}
