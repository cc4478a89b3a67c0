// Matmul for little work on software adapters, where compiling is all the cost: a thread makes one sum.
{% include "prelude.wgsl" %}
{% import "fused.wgsl" as fused with context %}
{{ fused.fixed_operands() }}
{{ fused.body("epilogue", epilogue, false, takes="f32") }}
@compute @workgroup_size({{ threads }})
fn main(thread: Thread, @builtin(local_invocation_index) local: u32) {
  let item = workgroup_of(thread) * {{ threads }}u + local;
  let line = quotient(item, p.column_count);
  let matrix = quotient(line, p.row_count);
  if (matrix >= p.count) { return; }
  let at = along_column(along_row(locate(matrix), line - matrix * p.row_count), item - line * p.column_count);
  let terms = p.term_count;
  var sum = 0.0;
  for (var term = 0u; term < terms; term++) {
    let here = along_term(at, term);
    sum = fma(load_a(here.a), load_b(here.b), sum);
  }
  load_fixed();
  epilogue(at, sum);
}
