{# The two products of attention_tiles.wgsl. Sums are named registers, since an indexed array would be put in
   memory. Each quarter of the threads copies to one plane of the tile, 32 parts at a time, and their loads
   start before the barrier that frees it. #}

{% macro fetched(operand, place, rows, n, depth) -%}
  fetch_{{ operand }}(group, {{ place }}, row % {{ rows }}u + {{ n }}u, plane), first + local % {{ depth }}u)
{%- endmacro %}

{# `name`0 to `name`3: the dot products of the own places with each of four others. #}
{% macro products(name, mine, theirs, count) %}
  {% set parts, down = (count + 3) // 4, run // 4 %}
  {% set depth = 8 if width == 4 and down + across <= 24 and -parts % 8 < 4 else 4 %}
  {% set copies = [(mine, "own_place(group", down, 0), (theirs, "other_place(start", across, down)] %}
   {% for j in range(4) %} var {{ name }}{{ j }} = vec4(0.0);{% endfor +%}
    for (var first = zero; first < {{ parts }}u; first += {{ depth }}u) {
{{ indices("first") }}
      let row = local % 32u / {{ depth }}u;
  {% for operand, place, rows, _ in copies if width == 4 %}
    {% for n in range(0, rows, 32 // depth) %}
      let {{ operand }}_next{{ n }} = {{ fetched(operand, place, rows, n, depth) }};
    {% endfor %}
  {% endfor %}
      workgroupBarrier();
  {% for operand, place, rows, skipped in copies %}
    {% for n in range(0, rows, 32 // depth) %}
      {# Single features are not loaded early, since their many addresses would spill registers. #}
      {% set part = "%s_next%d" % (operand, n) if width == 4 else fetched(operand, place, rows, n, depth) %}
      {{ "if (row < %du) " % rows if rows * depth < 32 else "" }}{ tile[plane][row_start(row + {{ skipped + n }}u, {{ depth }}u) ^ (local % {{ depth }}u)] = {{ part }}; }
    {% endfor %}
  {% endfor %}
      workgroupBarrier();
      let rows = vec2(row_start(y, {{ depth }}u), row_start({{ down }}u + x, {{ depth }}u));
      for (var part = zero; part < {{ "min(%du, %du - first)" % (depth, parts) if parts % depth else "%du" % depth }}; part++) {
        let cells = rows ^ vec2(part);
        let mine = transpose(mat4x4({% for i in range(4) %}tile[{{ i }}][cells.x], {% endfor %}));
  {% for j in range(4) %}
        let theirs{{ j }} = tile[{{ j }}][cells.y];
        {{ name }}{{ j }} = {% for k in range(4) | reverse %}fma(mine[{{ k }}], vec4(theirs{{ j }}[{{ k }}]), {% endfor %}{{ name }}{{ j }}))));
  {% endfor %}
      }
    }
{% endmacro %}

{% macro own_parts(count) %}{{ (count - 1) // (4 * across) + 1 }}{% endmacro %}

{% macro zeros(name, count) %}
  {% for n in range(own_parts(count) | int) %}
 {% for i in range(4) %} var {{ name }}{{ i }}_{{ n }} = vec4(0.0);{% endfor +%}
  {% endfor %}
{% endmacro %}

{# Adds the others' vectors to `name`, each times its `weights`. `is_free` says that there has been a barrier
   since the last product. #}
{% macro weighted_sum(name, weights, theirs, count, is_free=False) %}
  {% set parts = own_parts(count) | int %}
  {% set rows = [across, 32 // across * (4 // parts)] | min %}
  {% if not is_free %}
    workgroupBarrier();
  {% endif %}
  {% for j in range(4) %}
    tile[{{ j }}][row_start(y, ACROSS) ^ x] = {{ weights }}{{ j }};
  {% endfor %}
    for (var first = zero; first < ACROSS; first += {{ rows }}u) {
{{ indices("first") }}
  {% for row in range(0, rows, 32 // across) %}
      let place{{ row }} = other_place(start, first + local % 32u / ACROSS + {{ row }}u, plane);
    {% for n in range(parts) %}
      let next{{ row }}_{{ n }} = fetch_{{ theirs }}(group, place{{ row }}, x + {{ n * across }}u);
    {% endfor %}
  {% endfor %}
  {% if is_free or rows < across %}
      workgroupBarrier();
  {% endif %}
      // Past the end there must be zeros, since a weight of 0 does not cancel an infinity.
  {% for row in range(0, rows, 32 // across) %}
    {% for n in range(parts) %}
      tile[plane][VECTORS + local % 32u + {{ (n * rows + row) * across }}u] = select(vec4(0.0), next{{ row }}_{{ n }}, place{{ row }} < group.end);
    {% endfor %}
  {% endfor %}
      workgroupBarrier();
      let own_row = row_start(y, ACROSS) ^ first;
      for (var row = zero; row < {{ rows }}u; row++) {
  {% for j in range(4) %}
        let weight{{ j }} = tile[{{ j }}][own_row ^ row];
    {% for n in range(parts) %}
        let part{{ j }}_{{ n }} = tile[{{ j }}][VECTORS + x + row * ACROSS + {{ n * rows * across }}u];
      {% for i in range(4) %}
        {{ name }}{{ i }}_{{ n }} = fma(vec4(weight{{ j }}[{{ i }}]), part{{ j }}_{{ n }}, {{ name }}{{ i }}_{{ n }});
      {% endfor %}
    {% endfor %}
  {% endfor %}
      }
    }
{% endmacro %}

{% macro stored(name, i, count, factor) %}
  {% for n in range(own_parts(count) | int) %}
    {% for k in range(4 // width) %}
    {
      let feature = 4u * x + {{ 4 * n * across + k }}u;
      if (feature < {{ count }}u) { store_{{ name }}(along_feature(at, feature).{{ name }}, {{ name }}{{ i }}_{{ n }}{{ "" if width == 4 else "[%d]" % k }} * {{ factor }}); }
    }
    {% endfor %}
  {% endfor %}
{% endmacro %}

{# A compiler cannot tell that `zero` is 0. So it neither unrolls the loops that start there, nor moves every
   address out of the loop over `place`. Either would fill the registers. #}
{% macro indices(place) %}
    let zero = {{ place }} >> 31u;
    let local = (index + zero) % THREADS;
    let plane = local / 32u;
    let y = local / ACROSS;
    let x = local % ACROSS;
{%- endmacro %}
