{% include "prelude.wgsl" %}
{% import "fused.wgsl" as fused with context %}
{{ fused.fixed_operands() }}
{{ fused.body("epilogue", epilogue, operands.out0.is_wide) }}
@compute @workgroup_size({{ threads }})
fn main(thread: Thread, @builtin(local_invocation_index) local: u32) {
{% if slots %}
  find_launch(thread);
{% endif %}
  load_fixed();
{% if loops %}
  let first = workgroup_of(thread) * p.turns * {{ threads }}u;
  let end = min(first + p.turns * {{ threads }}u, p.count);
  for (var index = first + local; index < end; index += {{ threads }}u) {
    epilogue(locate(index));
  }
{% else %}
  let index = workgroup_of(thread) * {{ threads }}u + local;
  if (index < p.count) { epilogue(locate(index)); }
{% endif %}
}
