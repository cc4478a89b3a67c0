// Combines the terms of each row. Four neighbours go together: terms of one row, or else four rows.
{% include "prelude.wgsl" %}
{% import "fused.wgsl" as fused with context %}
{% import "row_groups.wgsl" as group with context %}
{% set one = combine ~ "_" ~ type %}
{% set stride = 4 if wide_terms and not wide_result else 1 %}
{% set identity = {
     "add": "0", "mul": "1",
     "maximum": {"f32": "-infinity()", "i32": "-2147483647 - 1", "u32": "0"}[type],
     "minimum": {"f32": "infinity()", "i32": "2147483647", "u32": "1"}[type],
   }[combine] %}
{{ fused.fixed_operands() }}
{{ fused.body("prologue", prologue, wide_terms, returns=type) }}
{{ fused.body("epilogue", epilogue, wide_result, takes=type) }}
{{ group.members() }}
{{ group.all_reduce("over_group", fused.typed(type, wide_result), "four" if wide_result else one) }}
fn four(a: vec4<{{ type }}>, b: vec4<{{ type }}>) -> vec4<{{ type }}> {
  return vec4({{ one }}(a.x, b.x), {{ one }}(a.y, b.y), {{ one }}(a.z, b.z), {{ one }}(a.w, b.w));
}

@compute @workgroup_size({{ groups.threads }})
fn main(thread: Thread, @builtin(local_invocation_index) local: u32) {
{% if slots %}
  find_launch(thread);
{% endif %}
  load_fixed();
  let me = member_of(thread, local);
  let terms = select(p.term_count, 0u, me.is_spare);
  var own = {{ fused.typed(type, wide_terms) }}({{ type }}({{ identity }}));
{% set each = "four" if wide_terms else one %}
{% if in_fours %}
  // A GPU waits for a load where its value is used, so each turn starts four.
  const STEP = LANES * {{ stride }}u;
  var term = me.lane * {{ stride }}u;
  for (; term + 3u * STEP < terms; term += 4u * STEP) {
  {% for n in range(4) %}
    let term{{ n }} = prologue(along_term(me.at, term + {{ n }}u * STEP));
  {% endfor %}
    own = {{ each }}(own, {{ each }}({{ each }}(term0, term1), {{ each }}(term2, term3)));
  }
  for (; term < terms; term += STEP) {
{% elif groups.lanes * stride == 1 %}
  for (var term = 0u; term < terms; term++) {
{% else %}
  for (var term = me.lane * {{ stride }}u; term < terms; term += LANES * {{ stride }}u) {
{% endif %}
    own = {{ each }}(own, prologue(along_term(me.at, term)));
  }
{% if stride == 4 %}
  let total = over_group(local, {{ one }}({{ one }}(own.x, own.y), {{ one }}(own.z, own.w)));
{% else %}
  let total = over_group(local, own);
{% endif %}
  if (me.lane == 0u && !me.is_spare) {
    epilogue(me.at, total);
  }
}
