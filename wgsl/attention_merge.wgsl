// Joins attention's results for several blocks of keys. Each counts by its share of the softmax's sum.
{% include "prelude.wgsl" %}
@compute @workgroup_size({{ threads }})
fn main(thread: Thread, @builtin(local_invocation_index) local: u32) {
  let item = workgroup_of(thread) * {{ threads }}u + local;
  if (item >= p.count) { return; }
  let at = locate(item);
  var row_max = lowest_finite();
  for (var block = 0u; block < p.block_count; block++) {
    row_max = max(row_max, load_block_max(along_block(at, block).block_max));
  }
  var row_sum = 0.0;
  var out = 0.0;
  for (var block = 0u; block < p.block_count; block++) {
    let here = along_block(at, block);
    let inverse = load_block_inv_sum(here.block_inv_sum);
    let share = select(softmax_term(load_block_max(here.block_max) - row_max) / inverse, 0.0, eq_f32(inverse, 0.0) == 1u);
    row_sum += share;
    out += share * load_block_out(here.block_out);
  }
  let inv_sum = inverse_sum(row_sum, row_max);
  store_out(at.out, out * inv_sum);
{% if "row_max" in operands %}
  if (load_feature(at.feature) == 0) {
    store_row_max(at.row_max, row_max);
    store_inv_sum(at.inv_sum, inv_sum);
  }
{% endif %}
}
