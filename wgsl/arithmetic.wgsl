// The library's arithmetic, comparisons and casts. Each op is named for the type of its last argument.
// A boolean is a u32 that holds 0 or 1.

// With fast math, a compiler assumes that no float is NaN or infinite. It drops `x != x`, a test of the bits
// against a constant, and `max` with the lowest float. So the exponent's mask is a uniform, which it cannot see.
fn from_bits(bits: u32) -> f32 { return bitcast<f32>(bits); }
fn infinity() -> f32 { return from_bits(p.exponent_mask); }
fn nan() -> f32 { return from_bits(p.exponent_mask | 0x400000u); }
fn lowest_finite() -> f32 { return from_bits(p.exponent_mask + 0x7fffffffu); }

fn is_nan(x: f32) -> bool { return (bitcast<u32>(x) & 0x7fffffffu) > p.exponent_mask; }
fn is_infinite(x: f32) -> bool { return (bitcast<u32>(x) & 0x7fffffffu) == p.exponent_mask; }
fn is_finite(x: f32) -> bool { return (bitcast<u32>(x) & 0x7fffffffu) < p.exponent_mask; }
fn is_negative(x: f32) -> bool { return bitcast<i32>(x) < 0; }
fn are_numbers(a: f32, b: f32) -> bool { return !is_nan(a) & !is_nan(b); }
fn keeping_nan(x: f32, result: f32) -> f32 { return select(result, x, is_nan(x)); }
fn with_sign_of(x: f32, size: f32) -> f32 {
  return bitcast<f32>((bitcast<u32>(size) & 0x7fffffffu) | (bitcast<u32>(x) & 0x80000000u));
}

{% for T in ("f32", "i32", "u32") %}
fn copy_{{ T }}(x: {{ T }}) -> {{ T }} { return x; }
fn where_{{ T }}(condition: u32, a: {{ T }}, b: {{ T }}) -> {{ T }} { return select(b, a, condition != 0u); }
fn mul_{{ T }}(a: {{ T }}, b: {{ T }}) -> {{ T }} { return a * b; }
fn abs_{{ T }}(x: {{ T }}) -> {{ T }} { return abs(x); }
{% endfor %}

{% for T in ("f32", "i32") %}
fn add_{{ T }}(a: {{ T }}, b: {{ T }}) -> {{ T }} { return a + b; }
fn sub_{{ T }}(a: {{ T }}, b: {{ T }}) -> {{ T }} { return a - b; }
fn neg_{{ T }}(x: {{ T }}) -> {{ T }} { return -x; }
fn cast_u32_to_{{ T }}(x: u32) -> {{ T }} { return {{ T }}(x); }
fn cast_{{ T }}_to_u32(x: {{ T }}) -> u32 { return ne_{{ T }}(x, {{ T }}(0)); }
{% endfor %}

{% for T in ("i32", "u32") %}
  {% for name, sign in {"eq": "==", "ne": "!=", "lt": "<", "le": "<="}.items() %}
fn {{ name }}_{{ T }}(a: {{ T }}, b: {{ T }}) -> u32 { return u32(a {{ sign }} b); }
  {% endfor %}
  {% for name, sign in {"and": "&", "or": "|", "xor": "^"}.items() %}
fn {{ name }}_{{ T }}(a: {{ T }}, b: {{ T }}) -> {{ T }} { return a {{ sign }} b; }
  {% endfor %}
fn maximum_{{ T }}(a: {{ T }}, b: {{ T }}) -> {{ T }} { return max(a, b); }
fn minimum_{{ T }}(a: {{ T }}, b: {{ T }}) -> {{ T }} { return min(a, b); }
fn sign_{{ T }}(x: {{ T }}) -> {{ T }} { return {{ T }}(x > 0) - {{ T }}(x < 0); }
fn isnan_{{ T }}(x: {{ T }}) -> u32 { return 0u; }
fn isinf_{{ T }}(x: {{ T }}) -> u32 { return 0u; }
fn ascending_key_{{ T }}(x: {{ T }}) -> i32 { return i32(x); }
fn descending_key_{{ T }}(x: {{ T }}) -> i32 { return ~i32(x); }
{% endfor %}

fn add_u32(a: u32, b: u32) -> u32 { return a | b; }
fn not_u32(x: u32) -> u32 { return x ^ 1u; }
fn not_i32(x: i32) -> i32 { return ~x; }

// Integer division. Signed `%` is wrong on some drivers, so remainders are built from quotients.
fn trunc_divide_i32(a: i32, b: i32) -> i32 { return select(a / b, 0, b == 0); }
fn fmod_i32(a: i32, b: i32) -> i32 { return select(a - b * (a / b), 0, b == 0); }
fn rounds_up(a: i32, b: i32) -> bool { return (fmod_i32(a, b) != 0) & ((a ^ b) < 0); }
fn floor_divide_i32(a: i32, b: i32) -> i32 { return trunc_divide_i32(a, b) - i32(rounds_up(a, b)); }
fn remainder_i32(a: i32, b: i32) -> i32 { return fmod_i32(a, b) + select(0, b, rounds_up(a, b)); }

fn pow_i32(base: i32, exponent: i32) -> i32 {
  if (exponent < 0) { return select(0, select(1, base, (exponent & 1) == 1), abs(base) == 1); }
  var result = 1;
  var square = base;
  for (var rest = exponent; rest > 0; rest >>= 1u) {
    result *= select(1, square, (rest & 1) == 1);
    square *= square;
  }
  return result;
}

// Goes on with the fallback, and leaves the first failure for the next read-back to raise.
fn require_i32(holds: u32, value: i32, fallback: i32, code: i32) -> i32 {
  if (holds != 0u) { return value; }
  if (atomicExchange(&faults.failed, 1u) == 0u) {
    faults.code = code;
    faults.offender = value;
  }
  return fallback;
}

// int64 is held in 32 bits, so a result that needs more is an error.
fn fitting(code: i32, fits: bool, result: i32) -> i32 { return require_i32(u32(fits), result, 0, code); }
fn is_lowest(x: i32) -> bool { return bitcast<u32>(x) == 0x80000000u; }
// By u32, because a compiler may assume that signed arithmetic never overflows.
fn wrapping(a: i32, times: i32, b: i32) -> i32 { return bitcast<i32>(bitcast<u32>(a) + bitcast<u32>(times) * bitcast<u32>(b)); }
// The wrapped product is off by a multiple of 2³², which even a rough product shows.
fn product_fits(a: i32, b: i32) -> bool { return abs(f32(a) * f32(b) - f32(wrapping(0, a, b))) < 0x1p30f; }

fn checked_add_i32(code: i32, a: i32, b: i32) -> i32 {
  let sum = wrapping(a, 1, b);
  return fitting(code, ((a ^ sum) & (b ^ sum)) >= 0, sum);
}

fn checked_sub_i32(code: i32, a: i32, b: i32) -> i32 {
  let difference = wrapping(a, -1, b);
  return fitting(code, ((a ^ b) & (a ^ difference)) >= 0, difference);
}

fn checked_mul_i32(code: i32, a: i32, b: i32) -> i32 { return fitting(code, product_fits(a, b), a * b); }
{% for name in ("neg", "abs") %}
fn checked_{{ name }}_i32(code: i32, x: i32) -> i32 { return fitting(code, !is_lowest(x), {{ name }}_i32(x)); }
{% endfor %}
{% for name in ("floor_divide", "trunc_divide") %}
fn checked_{{ name }}_i32(code: i32, a: i32, b: i32) -> i32 { return fitting(code, !is_lowest(a) | (b != -1), {{ name }}_i32(a, b)); }
{% endfor %}

fn checked_pow_i32(code: i32, base: i32, exponent: i32) -> i32 {
  if (exponent < 0) { return pow_i32(base, exponent); }
  var result = 1;
  var square = base;
  var fits = true;
  for (var rest = exponent; rest > 0; rest >>= 1u) {
    let factor = select(1, square, (rest & 1) == 1);
    fits = fits & product_fits(result, factor) & ((rest == 1) | product_fits(square, square));
    result *= factor;
    square *= square;
  }
  return fitting(code, fits, result);
}

fn checked_cast_f32(code: i32, x: f32) -> i32 {
  return fitting(code, is_finite(x) & (x >= -2147483648.0) & (x < 2147483648.0), cast_f32_to_i32(x));
}

// A small integer is computed in an i32, and wraps to its own bits.
fn from_uint8(bits: u32) -> i32 { return i32(bits & 0xffu); }
fn from_int8(bits: u32) -> i32 { return i32((bits & 0xffu) ^ 0x80u) - 0x80; }
fn from_int16(bits: u32) -> i32 { return i32((bits & 0xffffu) ^ 0x8000u) - 0x8000; }
{% for T, mask in {"uint8": "0xffu", "int8": "0xffu", "int16": "0xffffu"}.items() %}
fn {{ T }}_bits(x: i32) -> u32 { return bitcast<u32>(x) & {{ mask }}; }
fn {{ T }}_cast_i32(x: i32) -> i32 { return from_{{ T }}(bitcast<u32>(x)); }
fn {{ T }}_cast_u32(x: u32) -> i32 { return i32(x); }
fn {{ T }}_cast_f32(x: f32) -> i32 { return select({{ T }}_cast_i32(cast_f32_to_i32(x)), 0, x >= 2147483648.0); }
  {% for name in ("add", "sub", "mul", "pow", "floor_divide", "trunc_divide") %}
fn {{ T }}_{{ name }}_i32(a: i32, b: i32) -> i32 { return {{ T }}_cast_i32({{ name }}_i32(a, b)); }
  {% endfor %}
  {% for name in ("neg", "abs", "not") %}
fn {{ T }}_{{ name }}_i32(x: i32) -> i32 { return {{ T }}_cast_i32({{ name }}_i32(x)); }
  {% endfor %}
{% endfor %}

fn eq_f32(a: f32, b: f32) -> u32 { return u32(are_numbers(a, b) & (a == b)); }
fn ne_f32(a: f32, b: f32) -> u32 { return eq_f32(a, b) ^ 1u; }
fn lt_f32(a: f32, b: f32) -> u32 { return u32(are_numbers(a, b) & (a < b)); }
fn le_f32(a: f32, b: f32) -> u32 { return u32(are_numbers(a, b) & (a <= b)); }
fn maximum_f32(a: f32, b: f32) -> f32 { return keeping_nan(a, keeping_nan(b, max(a, b))); }
fn minimum_f32(a: f32, b: f32) -> f32 { return keeping_nan(a, keeping_nan(b, min(a, b))); }
fn isnan_f32(x: f32) -> u32 { return u32(is_nan(x)); }
fn isinf_f32(x: f32) -> u32 { return u32(is_infinite(x)); }
fn sign_f32(x: f32) -> f32 { return f32(lt_f32(0.0, x)) - f32(lt_f32(x, 0.0)); }
{% for name in ("floor", "ceil", "round", "trunc") %}
fn {{ name }}_f32(x: f32) -> f32 { return select(x, {{ name }}(x), is_finite(x)); }
{% endfor %}

fn cast_i32_to_f32(x: i32) -> f32 { return f32(x); }
fn cast_f32_to_i32(x: f32) -> i32 {
  let inside = i32(clamp(x, -2147483648.0, 2147483520.0));
  return select(select(inside, 2147483647, x >= 2147483648.0), 0, is_nan(x));
}

// Integers in the order of the floats, with both zeros equal and NaN last.
fn ascending_key_f32(x: f32) -> i32 {
  let size = bitcast<i32>(x) & 0x7fffffff;
  return select(select(size, -size, is_negative(x)), 0x7fffffff, is_nan(x));
}
fn descending_key_f32(x: f32) -> i32 { return -ascending_key_f32(x); }

fn div_f32(a: f32, b: f32) -> f32 { return a / b; }
fn trunc_divide_f32(a: f32, b: f32) -> f32 { return trunc_f32(a / b); }

// Exact, by long division of the mantissas: a - b * trunc(a / b) has no digits left when a is much larger.
fn fmod_f32(a: f32, b: f32) -> f32 {
  let top = bitcast<u32>(a) & 0x7fffffffu;
  let bottom = bitcast<u32>(b) & 0x7fffffffu;
  if (!is_finite(a) || is_nan(b) || bottom < 0x800000u) { return nan(); }
  if (top < bottom) { return a; }
  let divisor = (bottom & 0x7fffffu) | 0x800000u;
  var rest = ((top & 0x7fffffu) | 0x800000u) % divisor;
  for (var shift = (top >> 23u) - (bottom >> 23u); shift > 0u; shift -= min(shift, 8u)) {
    rest = (rest << min(shift, 8u)) % divisor;
  }
  return with_sign_of(a, f32(rest) * 0x1p-23f * from_bits(bottom & p.exponent_mask));
}

fn crosses_zero(rest: f32, b: f32) -> bool {
  return !is_nan(rest) & (rest != 0.0) & (is_negative(rest) != is_negative(b));
}

fn remainder_f32(a: f32, b: f32) -> f32 {
  let rest = fmod_f32(a, b);
  return select(rest, rest + b, crosses_zero(rest, b));
}

fn floor_divide_f32(a: f32, b: f32) -> f32 {
  let rest = fmod_f32(a, b);
  return select(round_f32((a - rest) / b) - f32(crosses_zero(rest, b)), a / b, eq_f32(b, 0.0) == 1u);
}

// The nearest float16, ties to even. The builtins may round either way, and are undefined out of range.
fn half_bits(x: f32) -> u32 {
  let size = bitcast<u32>(x) & 0x7fffffffu;
  let normal = min((size + 0xfffu + ((size >> 13u) & 1u) - 0x38000000u) >> 13u, 0x7c00u);
  let tiny = u32(round(from_bits(min(size, 0x38800000u)) * 0x1p24f));
  let bits = select(select(normal, tiny, size < 0x38800000u), 0x7e00u, is_nan(x));
  return bits | ((bitcast<u32>(x) >> 16u) & 0x8000u);
}

// From the low 16 bits. unpack2x16float may lose infinities and tiny numbers, which loss scaling needs.
fn from_half(bits: u32) -> f32 {
  let size = bits & 0x7fffu;
  let normal = (size << 13u) + select(0x38000000u, 0x70000000u, size >= 0x7c00u);
  return from_bits(select(normal, bitcast<u32>(f32(size) * 0x1p-24f), size < 0x400u) | ((bits & 0x8000u) << 16u));
}
fn half_f32(x: f32) -> f32 { return from_half(half_bits(x)); }

// bfloat16 is the upper half of a float32. This is the nearest, ties to even.
fn bfloat_bits(x: f32) -> u32 {
  let bits = bitcast<u32>(x);
  return select((bits + 0x7fffu + ((bits >> 16u) & 1u)) >> 16u, 0x7fc0u, is_nan(x));
}
fn from_bfloat(bits: u32) -> f32 { return from_bits(bits << 16u); }
fn bfloat_f32(x: f32) -> f32 { return from_bfloat(bfloat_bits(x)); }

// A float's bits as the signed integer of its size, and back.
fn bits_of_float32_f32(x: f32) -> i32 { return bitcast<i32>(x); }
fn bits_of_float16_f32(x: f32) -> i32 { return from_int16(half_bits(x)); }
fn bits_of_bfloat16_f32(x: f32) -> i32 { return from_int16(bfloat_bits(x)); }
fn bits_as_float32_i32(bits: i32) -> f32 { return bitcast<f32>(bits); }
fn bits_as_float16_i32(bits: i32) -> f32 { return from_half(bitcast<u32>(bits)); }
fn bits_as_bfloat16_i32(bits: i32) -> f32 { return from_bfloat(bitcast<u32>(bits)); }
