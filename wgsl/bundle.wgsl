// Several launches in one dispatch. Each has a run of workgroups, and a row with the uniforms that are its own.
struct Row {
  @align(16) first_workgroup: u32,
{% for name, type in own_fields %}
  {{ name }}: {{ type }},
{% endfor %}
}

struct Bundle { rows: array<Row, {{ slots }}>, alike: Params }

@group(0) @binding(0) var<uniform> bundle: Bundle;
var<private> p: Params;
var<private> first_workgroup = 0u;

fn find_launch(thread: Thread) {
  let workgroup = workgroup_of(thread);
  var n = 0u;
{% for bit in range(slots.bit_length() - 1) | reverse %}
  n += select(0u, {{ 2 ** bit }}u, bundle.rows[n + {{ 2 ** bit }}u].first_workgroup <= workgroup);
{% endfor %}
  first_workgroup = bundle.rows[n].first_workgroup;
{% for name, type in fields %}
  p.{{ name }} = bundle.{{ "rows[n]" if (name, type) in own_fields else "alike" }}.{{ name }};
{% endfor %}
}
