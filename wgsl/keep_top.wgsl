// Top-k and top-p without a sort. A radix select, four bits a pass, finds the key of the last element that is kept.
{% include "rows.wgsl" %}
{% import "row_groups.wgsl" as group with context %}
// The weight at or above each of 16 keys.
alias Sums = mat4x4<f32>;

fn add_sums(a: Sums, b: Sums) -> Sums { return a + b; }

{{ group.all_reduce("group_sums", "Sums", "add_sums") }}
{% if groups.lanes > 1 %}
var<workgroup> tied_by_lane: array<f32, {{ groups.threads }}>;
{% endif %}

fn key_at(at: At) -> u32 { return bitcast<u32>(ascending_key_f32(load_x(at.x))) ^ 0x80000000u; }

@compute @workgroup_size({{ groups.threads }})
fn main(thread: Thread, @builtin(local_invocation_index) local: u32) {
  load_fixed();
  let me = member_of(thread, local);
  let columns = columns_of(me);
  let limit = load_limit(me.at.limit);

  var searched = columns;
  var cutoff = 0u;
  var above = 0.0;
  for (var round = 0u; round < 8u; round++) {
    let shift = 28u - 4u * round;
    var own = Sums();
    for (var column = me.lane; column < searched; column += LANES) {
      let at = along_column(me.at, column);
      let key = key_at(at);
      if (key >= cutoff) {
        let digit = vec4((key - cutoff) >> shift);
        let weight = vec4(load_weight(at.weight));
{% for n in range(4) %}
        own[{{ n }}] += select(vec4(0.0), weight, digit >= vec4(0u, 1u, 2u, 3u) + {{ 4 * n }}u);
{% endfor %}
      }
    }
    let sums = group_sums(local, own);
    var digit = 0u;
    // Unrolled, since an index that varies would move the sums out of the registers.
{% for next in range(15, 0, -1) %}
  {% set sum = "sums[%d][%d]" % (next // 4, next % 4) %}
    if (digit == 0u) { if ({{ sum }} >= limit) { digit = {{ next }}u; } else { above = {{ sum }}; } }
{% endfor %}
    cutoff |= digit << shift;
    if (sums[0][0] < limit) { searched = 0u; } // all are kept
  }

  // Of those that tie with the cutoff, the first are kept. So each lane now takes a run of neighbours.
  let run = (columns + LANES - 1u) / LANES;
  let first = me.lane * run;
  let end = min(first + run, columns);
  var before = above;
{% if groups.lanes > 1 %}
  var tied = 0.0;
  for (var column = first; column < min(end, searched); column++) {
    let at = along_column(me.at, column);
    if (key_at(at) == cutoff) { tied += load_weight(at.weight); }
  }
  tied_by_lane[local] = tied;
  workgroupBarrier();
  for (var lane = 0u; lane < me.lane; lane++) { before += tied_by_lane[local - me.lane + lane]; }
{% endif %}
  for (var column = first; column < end; column++) {
    let at = along_column(me.at, column);
    let key = key_at(at);
    let weight = load_weight(at.weight);
    epilogue(at, select(0.0, weight, key > cutoff || (key == cutoff && before < limit)));
    before += select(0.0, weight, key == cutoff);
  }
}
