{# Attention for one query over one block of keys, by one workgroup. Its threads share out first the keys, and
   then the features of the values. The loops' lengths come from memory, so none of them holds a barrier.

   With `new_k`, the query's own key and value are not yet in the cache. Every workgroup takes them from its
   input, and one stores them. `Values` is one feature, or four. #}
{% include "prelude.wgsl" %}
{% set appends = "new_k" in operands %}
{% set exp = "softmax_term" if key_lanes > 1 else "exp_f32" %}
{# A GPU's driver would unroll a long loop over the parts until its registers spill, if it could see this 0. #}
{% set zero = "begin >> 31u" if key_lanes > 1 and parts[0] > 16 else "0u" %}
{% set across = [parts[1], threads] | min %}
alias Values = {{ "vec4<f32>" if width == 4 else "f32" }};
const THREADS = {{ threads }}u;
const WIDTH = {{ width }}u;
const KEY_PARTS = {{ parts[0] }}u;
const VALUE_PARTS = {{ parts[1] }}u;
const ACROSS = {{ across }}u; // threads that share a value
const SLICES = THREADS / ACROSS; // values that are taken at once

var<workgroup> query: array<Values, KEY_PARTS>;
{% if key_lanes > 1 %}
const LANES = {{ key_lanes }}u; // threads that share a key
const PITCH = {{ max_block + 32 // key_lanes }}u; // from one lane's products to the next's, which are in other banks
var<workgroup> weights: array<f32, LANES * PITCH>;
{% else %}
var<workgroup> weights: array<f32, {{ max_block }}>;
{% endif %}
var<workgroup> maxima: array<f32, THREADS>;
var<workgroup> sums: array<f32, THREADS>;
var<workgroup> partials: array<Values, SLICES * VALUE_PARTS>;
{% if appends %}
var<workgroup> new_key: array<Values, KEY_PARTS>;
{% endif %}

fn sum_of(v: Values) -> f32 { return {{ "(v.x + v.y) + (v.z + v.w)" if width == 4 else "v" }}; }

{% for name in ("q", "k", "v", "new_k", "new_v", "q_gain", "k_gain", "cos", "sin") if name in operands %}
fn part_of_{{ name }}(at: At, part: u32) -> Values { return load_{{ name }}(along_feature(at, part * WIDTH).{{ name }}); }

{% endfor %}
{# Puts a vector in workgroup memory, after any RMS norm and rotation. #}
{% macro prepare(name, gain, home) %}
  if (local < KEY_PARTS) {
  {% if gain in operands %}
    var squares = Values(0.0);
    for (var part = {{ zero }}; part < KEY_PARTS; part++) {
      let x = part_of_{{ name }}(at, part);
      squares += x * x;
    }
    let rstd = rsqrt_f32(sum_of(squares) / f32(KEY_PARTS * WIDTH) + p.eps);
  {% endif %}
    for (var part = local; part < KEY_PARTS; part += THREADS) {
      let x = part_of_{{ name }}(at, part){{ " * rstd * part_of_%s(at, part)" % gain if gain in operands else "" }};
  {% if "cos" in operands %}
      let other = (part + KEY_PARTS / 2u) % KEY_PARTS;
      let y = part_of_{{ name }}(at, other){{ " * rstd * part_of_%s(at, other)" % gain if gain in operands else "" }};
      {{ home }}[part] = x * part_of_cos(at, part) + y * part_of_sin(at, part);
  {% else %}
      {{ home }}[part] = x;
  {% endif %}
    }
  }
{%- endmacro %}
@compute @workgroup_size(THREADS)
fn main(thread: Thread, @builtin(local_invocation_index) local: u32) {
  if (workgroup_of(thread) >= p.count) { return; }
  let at = locate(workgroup_of(thread));
  let place = load_past(at.past) + load_first_query(at.first_query);
  let first = load_first_key(at.first_key);
  let last = min(first + i32(p.block), i32(p.key_count));
  let begin = u32(clamp(place - i32(p.behind), first, last));
  let end = u32(clamp(place{{ "" if appends else " + i32(p.ahead) + 1" }}, i32(begin), last));
{{ prepare("q", "q_gain", "query") }}
{% if appends %}
{{ prepare("new_k", "k_gain", "new_key") }}
{% endif %}
  workgroupBarrier();

  var row_max = lowest_finite(); // since -inf - -inf is NaN
{% if appends %}
  let has_new = (first <= place) & (place < last);
  var new_product = Values(0.0);
  for (var part = {{ zero }}; part < KEY_PARTS; part++) { new_product += query[part] * new_key[part]; }
  let new_score = sum_of(new_product) * p.scale;
  row_max = select(row_max, max(row_max, new_score), has_new);
{% endif %}
{% for part in range(parts[0]) if holds_query %}
  let q{{ part }} = query[{{ part }}];
{% endfor %}
{% if key_lanes > 1 %}
  for (var key = begin + local / LANES; key < end; key += THREADS / LANES) {
    let here = along_key(at, key);
    var product = Values(0.0);
    var part = local % LANES;
    for (var n = {{ zero if parts[0] > 8 * key_lanes else "0u" }}; n < KEY_PARTS / LANES; n++) {
      product = fma(query[part], part_of_k(here, part), product);
      part += LANES;
    }
  {% if parts[0] % key_lanes %}
    if (part < KEY_PARTS) { product = fma(query[part], part_of_k(here, part), product); }
  {% endif %}
    weights[local % LANES * PITCH + key - begin] = sum_of(product);
  }
  workgroupBarrier();

{% endif %}
  for (var key = begin + local; key < end; key += THREADS) {
    let here = along_key(at, key);
{% if key_lanes > 1 %}
    var product = 0.0;
    for (var lane = 0u; lane < LANES; lane++) { product += weights[lane * PITCH + key - begin]; }
{% else %}
    var product = Values(0.0);
  {% for part in range(parts[0]) if holds_query %}
    product = fma(q{{ part }}, part_of_k(here, {{ part }}u), product);
  {% else %}
    for (var part = 0u; part < KEY_PARTS; part++) { product = fma(query[part], part_of_k(here, part), product); }
  {% endfor %}
{% endif %}
    let score = {{ "product" if key_lanes > 1 else "sum_of(product)" }} * p.scale{{ " + load_bias(here.bias)" if "bias" in operands else "" }};
    weights[key - begin] = score;
    row_max = max(row_max, score);
  }
  maxima[local] = row_max;
  workgroupBarrier();

  for (var n = 0u; n < THREADS; n++) { row_max = max(row_max, maxima[n]); }
  var own_sum = 0.0;
  for (var n = local; n < end - begin; n += THREADS) {
    let weight = {{ exp }}(weights[n] - row_max);
    weights[n] = weight;
    own_sum += weight;
  }
  sums[local] = own_sum;
  workgroupBarrier();

  let slice = local / ACROSS;
  for (var part = local % ACROSS; part < VALUE_PARTS && slice < SLICES; part += ACROSS) {
    var out = Values(0.0);
{% if key_lanes > 1 %}
    var rest = begin + slice;
    for (; rest + 3u * SLICES < end; rest += 4u * SLICES) { // so that four loads are under way at once
  {% for n in range(4) %}
      let value{{ n }} = part_of_v(along_key(at, rest + {{ n }}u * SLICES), part);
  {% endfor %}
  {% for n in range(4) %}
      out = fma(Values(weights[rest + {{ n }}u * SLICES - begin]), value{{ n }}, out);
  {% endfor %}
    }
{% endif %}
    for (var key = {{ "rest" if key_lanes > 1 else "begin + slice" }}; key < end; key += SLICES) {
      out = fma(Values(weights[key - begin]), part_of_v(along_key(at, key), part), out);
    }
    partials[slice * VALUE_PARTS + part] = out;
  }
  workgroupBarrier();

  if (local >= VALUE_PARTS) { return; }
  let new_weight = {{ "select(0.0, %s(new_score - row_max), has_new)" % exp if appends else "0.0" }};
  var row_sum = new_weight;
  for (var n = 0u; n < THREADS; n++) { row_sum += sums[n]; }
  let inv_sum = inverse_sum(row_sum, row_max);
  for (var part = local; part < VALUE_PARTS; part += THREADS) {
    var out = Values(0.0);
    for (var n = 0u; n < SLICES; n++) { out += partials[n * VALUE_PARTS + part]; }
{% if appends %}
    let new_value = part_of_new_v(at, part);
    out += new_weight * new_value;
    if (has_new && load_member(at.member) == 0) {
      let home = along_feature(along_key(at, u32(place)), part * WIDTH);
      store_stored_k(home.stored_k, new_key[part]);
      store_stored_v(home.stored_v, new_value);
    }
{% endif %}
    store_out(along_feature(at, part * WIDTH).out, out * inv_sum);
  }
{% if "row_max" in operands %}
  if (local == 0u) {
    store_row_max(at.row_max, row_max);
    store_inv_sum(at.inv_sum, inv_sum);
  }
{% endif %}
}
