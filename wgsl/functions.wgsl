// The library's transcendental functions. WGSL leaves its own undefined outside a range, or allows them few
// digits near zero, so these guard them or do without.

{# Horner's rule, highest power first. #}
{% macro polynomial(x, coefficients) -%}
  {{ "(" * (coefficients | length - 1) }}{{ coefficients[0] }}{% for c in coefficients[1:] %} * {{ x }} + {{ c }}){% endfor %}
{%- endmacro %}

fn exp_f32(x: f32) -> f32 {
  let inside = exp(clamp(x, -87.3, 88.72));
  return keeping_nan(x, select(select(inside, 0.0, x < -87.3), infinity(), x > 88.72));
}

fn expm1_f32(x: f32) -> f32 {
  let near = x * {{ polynomial("x", [1 / 362880, 1 / 40320, 1 / 5040, 1 / 720, 1 / 120, 1 / 24, 1 / 6, 0.5, 1.0]) }};
  return select(exp_f32(x) - 1.0, near, abs(x) < 0.5);
}

// log(1 + x) = 2 atanh(x / (2 + x)), for |x| < 0.4.
fn log1p_near_zero(x: f32) -> f32 {
  let s = x / (2.0 + x);
  let square = s * s;
  return 2.0 * s * {{ polynomial("square", [1 / 11, 1 / 9, 1 / 7, 1 / 5, 1 / 3, 1.0]) }};
}

fn log_f32(x: f32) -> f32 {
  let inside = select(log(x), log1p_near_zero(x - 1.0), abs(x - 1.0) < 0.4);
  let positive = select(x, inside, is_finite(x));
  return keeping_nan(x, select(select(positive, -infinity(), x == 0.0), nan(), x < 0.0));
}

fn log1p_f32(x: f32) -> f32 { return select(log_f32(1.0 + x), log1p_near_zero(x), abs(x) < 0.4); }

fn sqrt_f32(x: f32) -> f32 { return select(select(x, sqrt(x), is_finite(x) & (x != 0.0)), nan(), x < 0.0); }
fn rsqrt_f32(x: f32) -> f32 { return 1.0 / sqrt_f32(x); }

// Small whole powers are products, and so exact where they can be.
fn pow_f32(base: f32, exponent: f32) -> f32 {
  let is_whole = is_infinite(exponent) | (floor(exponent) == exponent);
  let is_odd = is_finite(exponent) & is_whole & (floor(exponent * 0.5) != exponent * 0.5);
  var size = select(exp_f32(exponent * log_f32(abs(base))), 1.0, eq_f32(abs(base), 1.0) == 1u);
  if (is_whole & (abs(exponent) < 32.0)) {
    let count = u32(abs(exponent));
    var square = abs(base);
    size = 1.0;
{% for bit in (1, 2, 4, 8, 16) %}
    size *= select(1.0, square, (count & {{ bit }}u) != 0u);
    square *= square;
{% endfor %}
    size = select(size, 1.0 / size, exponent < 0.0);
  }
  let has_no_root = (base < 0.0) & is_finite(base) & !is_whole;
  let result = select(select(size, with_sign_of(base, size), is_odd), nan(), has_no_root | !are_numbers(base, exponent));
  return select(result, 1.0, (eq_f32(exponent, 0.0) | eq_f32(base, 1.0)) == 1u);
}

fn sigmoid_f32(x: f32) -> f32 {
  let small = exp_f32(-abs(x));
  return select(1.0, small, x < 0.0) / (1.0 + small);
}

fn tanh_f32(x: f32) -> f32 {
  let grown = expm1_f32(2.0 * min(abs(x), 10.0));
  return keeping_nan(x, with_sign_of(x, select(grown / (grown + 2.0), 1.0, abs(x) >= 10.0)));
}

// erfc(|x|) = t exp(P(t) - x²) with t = 1 / (1 + |x| / 2), to a relative 1.2e-7 (Numerical Recipes, 6.2).
fn erfc_of_size(x: f32) -> f32 {
  let t = 1.0 / (1.0 + 0.5 * abs(x));
  return t * exp_f32({{ polynomial("t", [0.17087277, -0.82215223, 1.48851587, -1.13520398, 0.27886807, -0.18628806, 0.09678418, 0.37409196, 1.00002368, -1.26551223]) }} - x * x);
}

fn erf_f32(x: f32) -> f32 {
  let square = x * x;
  let near = 1.1283791671 * x * {{ polynomial("square", [-1 / 1320, 1 / 216, -1 / 42, 0.1, -1 / 3, 1.0]) }};
  return select(with_sign_of(x, 1.0 - erfc_of_size(x)), near, abs(x) < 0.5);
}

fn normal_cdf(x: f32) -> f32 {
  let tail = 0.5 * erfc_of_size(x * 0.7071067812);
  return select(1.0 - tail, tail, x < 0.0);
}

fn norm_scale_f32(variance: f32, weight: f32, eps: f32) -> f32 { return rsqrt_f32(variance + eps) * weight; }
fn norm_shift_f32(mean: f32, scale: f32, bias: f32) -> f32 { return bias - mean * scale; }
fn affine_f32(x: f32, scale: f32, shift: f32) -> f32 { return x * scale + shift; }
fn batch_norm_f32(x: f32, mean: f32, variance: f32, weight: f32, bias: f32, eps: f32) -> f32 {
  let scale = norm_scale_f32(variance, weight, eps);
  return affine_f32(x, scale, norm_shift_f32(mean, scale, bias));
}

fn normalise_f32(x: f32, centre: f32, scale: f32, shift: f32) -> f32 { return (x - centre) * scale + shift; }
fn normalise_backward_f32(g: f32, x: f32, centre: f32, scale: f32, shift: f32, slope: f32) -> f32 {
  return (g - shift - (x - centre) * slope) * scale;
}

fn hardswish_f32(x: f32) -> f32 { return x * select(min(max(x + 3.0, 0.0), 6.0) / 6.0, 1.0, x >= 3.0); }

fn gelu_f32(x: f32) -> f32 { return x * normal_cdf(x); }
fn gelu_slope_f32(x: f32) -> f32 { return normal_cdf(x) + x * exp_f32(-0.5 * x * x) * 0.3989422804; }

// (1 + tanh(u)) / 2 = sigmoid(2u), with u = sqrt(2 / π) (x + 0.044715 x³).
fn gelu_gate(x: f32) -> f32 { return sigmoid_f32(x * (1.5957691216 + 0.0713548163 * x * x)); }
fn gelu_tanh_f32(x: f32) -> f32 { return x * gelu_gate(x); }

fn gelu_tanh_slope_f32(given: f32) -> f32 {
  let x = clamp(given, -20.0, 20.0); // flat beyond, and x² cannot overflow
  let gate = gelu_gate(x);
  return keeping_nan(given, gate + x * gate * (1.0 - gate) * (1.5957691216 + 0.2140644488 * x * x));
}

// The top 32 bits of a product.
fn high_product(a: u32, b: u32) -> u32 {
  let low = (a >> 16u) * (b & 0xffffu) + (((a & 0xffffu) * (b & 0xffffu)) >> 16u);
  let middle = (a & 0xffffu) * (b >> 16u) + (low & 0xffffu);
  return (a >> 16u) * (b >> 16u) + (low >> 16u) + (middle >> 16u);
}

// An angle of at least 1/2, as a fraction of a turn in 32 bits. Integers keep this right for any size.
fn part_of_turn(angle: f32) -> u32 {
  var per_radian = array(0u, 0x28be60dbu, 0x9391054au, 0x7f09d5f4u, 0x7d4d3770u, 0x36d8a566u, 0x4f10e410u);
  let bits = bitcast<u32>(angle);
  let first = max(bits >> 23u, 118u) - 118u;
  let word = first / 32u;
  let shift = first % 32u;
  let high = (per_radian[word] << shift) | ((per_radian[word + 1u] >> 1u) >> (31u - shift));
  let low = (per_radian[word + 1u] << shift) | ((per_radian[word + 2u] >> 1u) >> (31u - shift));
  let mantissa = (bits & 0x7fffffu) | 0x800000u;
  return mantissa * high + high_product(mantissa, low);
}

// sin(size + quarters * π/2), for a size that is not negative.
fn shifted_sine(size: f32, quarters: u32) -> f32 {
  let turn = part_of_turn(size);
  let is_small = size < 0.75;
  let nearest = select((turn + 0x20000000u) >> 30u, 0u, is_small);
  let x = select(f32(bitcast<i32>(turn - (nearest << 30u))) * {{ 6.283185307179586 / 2 ** 32 }}, size, is_small);
  let square = x * x;
  let sine = x * {{ polynomial("square", [1 / 362880, -1 / 5040, 1 / 120, -1 / 6, 1.0]) }};
  let cosine = {{ polynomial("square", [-1 / 3628800, 1 / 40320, -1 / 720, 1 / 24, -0.5, 1.0]) }};
  let value = select(sine, cosine, ((nearest + quarters) & 1u) != 0u);
  return select(nan(), select(value, -value, ((nearest + quarters) & 2u) != 0u), is_finite(size));
}

fn sin_f32(x: f32) -> f32 { return shifted_sine(abs(x), select(0u, 2u, is_negative(x))); }
fn cos_f32(x: f32) -> f32 { return shifted_sine(abs(x), 1u); }

fn atan2_f32(y: f32, x: f32) -> f32 {
  let low = min(abs(x), abs(y));
  let high = max(abs(x), abs(y));
  let ratio = select(select(low / high, 1.0, low == high), 0.0, low == 0.0);
  // Past tan(π/8), turn back by π/4, so that the series is short.
  let is_far = ratio > 0.4142135624;
  let t = select(ratio, (ratio - 1.0) / (ratio + 1.0), is_far);
  let square = t * t;
  var angle = t * {{ polynomial("square", [1 / 17, -1 / 15, 1 / 13, -1 / 11, 1 / 9, -1 / 7, 1 / 5, -1 / 3, 1.0]) }};
  angle += select(0.0, 0.7853981634, is_far);
  angle = select(angle, 1.5707963268 - angle, abs(y) > abs(x));
  angle = select(angle, 3.1415926536 - angle, is_negative(x));
  return select(nan(), with_sign_of(y, angle), are_numbers(x, y));
}

// e to the power of a score less its row's maximum. Only the bits are tested, since it may be -inf or NaN.
fn softmax_term(shifted: f32) -> f32 {
  let is_near = (bitcast<u32>(shifted) & 0x7fffffffu) < bitcast<u32>(87.3f);
  return select(keeping_nan(shifted, 0.0), exp(shifted), is_near);
}

// Of attention's softmax. Where every key is masked the result is zeros, and where a score is infinite, NaN.
fn inverse_sum(row_sum: f32, row_max: f32) -> f32 {
  return select(select(1.0 / row_sum, 0.0, eq_f32(row_sum, 0.0) == 1u), nan(), is_infinite(row_max));
}
