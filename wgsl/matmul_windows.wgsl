{# Where a slab's terms lie, when they span several dimensions, as a convolution's do. One thread for each term
   of a slab counts through those dimensions with carries, and tells the others. So the main loop divides
   nothing, and keeps no counter in a register. `p.termN_step` are the digits of DEPTH. #}
var<workgroup> counters: array<array<u32, DEPTH>, {{ term_dims }}>;
var<workgroup> a_steps: array<u32, DEPTH>;
var<workgroup> b_steps: array<u32, DEPTH>;

// Past the last term it gives the first, which is safe to load.
fn set_term(local: u32, {% for dim in range(term_dims) %}i{{ dim }}: u32, {% endfor %}) {
{% for dim in range(term_dims) %}
  counters[{{ dim }}][local] = i{{ dim }};
{% endfor %}
{% for name in "ab" if operands[name].kind != "number" %}
  {{ name }}_steps[local] = select(0u, {% for dim in range(term_dims) %}{{ " + " if dim else "" }}i{{ dim }} * p.{{ name }}_term{{ dim }}{% endfor %}, i0 < p.term0_size);
{% endfor %}
}

fn find_first_terms(local: u32) {
  if (local >= DEPTH) { return; }
  let rest{{ term_dims - 1 }} = local;
{% for dim in range(term_dims - 1, 0, -1) %}
  let rest{{ dim - 1 }} = quotient(rest{{ dim }}, p.term{{ dim }}_size);
{% endfor %}
  set_term(local, rest0, {% for dim in range(1, term_dims) %}rest{{ dim }} - rest{{ dim - 1 }} * p.term{{ dim }}_size, {% endfor %});
}

fn find_next_terms(local: u32) {
  if (local >= DEPTH) { return; }
{% for dim in range(term_dims) | reverse %}
  var i{{ dim }} = counters[{{ dim }}][local] + p.term{{ dim }}_step{{ "" if loop.first else " + u32(carry%d)" % (dim + 1) }};
  {% if dim %}
  let carry{{ dim }} = i{{ dim }} >= p.term{{ dim }}_size;
  i{{ dim }} -= select(0u, p.term{{ dim }}_size, carry{{ dim }});
  {% endif %}
{% endfor %}
  set_term(local, {% for dim in range(term_dims) %}i{{ dim }}, {% endfor %});
}
