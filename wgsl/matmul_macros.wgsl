{# For software adapters: a thread's tile of `rows` × `columns` sums, in named registers. Each turn of its loop
   loads `depth` terms of both operands, as a0_0, b4_1 and so on, by place in the tile and term. #}

{% macro zeros() %}
  {% for i in range(rows) %}
 {% for j in range(0, columns, 4) %} var sum{{ i }}_{{ j }} = vec4(0.0);{% endfor +%}
  {% endfor %}
{% endmacro %}

{# Past the edge, a thread reads the last row or column again, and drops those sums. #}
{% macro starts(name, runs, axis, count) %}
  {% set width = 4 if runs == "across" else 1 %}
  {% for i in range(0, count, width) %}
  let {{ name }}_start{{ i }} = along_{{ axis }}(at, min(tile.{{ axis }} + {{ i }}u, p.{{ axis }}_count - {{ width }}u)).{{ name }};
  {% endfor %}
{% endmacro %}

{% macro element(name, runs, i, k) -%}
  {{ "%s%d_0[%d]" % (name, i, k) if runs == "along"
     else "%s%d_%d[%d]" % (name, i // 4 * 4, k, i % 4) if runs == "across"
     else "%s%d_%d" % (name, i, k) }}
{%- endmacro %}

{% macro right(j, k) -%}
  vec4({% for n in range(4) %}{{ element("b", b_runs, j + n, k) }}{{ "" if loop.last else ", " }}{% endfor %})
{%- endmacro %}

{% macro add_products(a_runs, i, j) %}
    sum{{ i }}_{{ j }} = {% for k in range(depth) | reverse %}fma(vec4({{ element("a", a_runs, i, k) }}), right{{ j }}_{{ k }}, {% endfor %}sum{{ i }}_{{ j }}{{ ")" * depth }};
{%- endmacro %}

{% macro finish() %}{{ finish_columns() if runs_down else finish_rows() }}{% endmacro %}

{% macro finish_columns() %}
  // The result runs down its columns in memory. This picks one column of the tile, then four rows of that.
  load_fixed();
  let count = select(0u, min({{ columns }}u, p.column_count - tile.column), tile.column < p.column_count);
  for (var j = 0u; j < count; j++) {
  {% for i in range(rows) %}
    var four{{ i }} = sum{{ i }}_0;
    {% for first in range(4, columns, 4) %}
    four{{ i }} = select(four{{ i }}, sum{{ i }}_{{ first }}, j / 4u == {{ first // 4 }}u);
    {% endfor %}
    let pair{{ i }} = select(four{{ i }}.xy, four{{ i }}.zw, (j & 2u) != 0u);
    let one{{ i }} = select(pair{{ i }}.x, pair{{ i }}.y, (j & 1u) != 0u);
  {% endfor %}
    let column = along_column(at, tile.column + j);
    for (var i = 0u; i < min({{ rows }}u, p.row_count - tile.row); i += 4u) {
      var picked = vec4(one0, one1, one2, one3);
  {% for i in range(4, rows, 4) %}
      picked = select(picked, vec4(one{{ i }}, one{{ i + 1 }}, one{{ i + 2 }}, one{{ i + 3 }}), i == {{ i }}u);
  {% endfor %}
      epilogue(along_row(column, tile.row + i), picked);
    }
  }
{%- endmacro %}

{% macro finish_rows() %}
  // Loops, so that the epilogue is compiled once. They pick four rows, one of those, and four of its sums.
  load_fixed();
  let count = select(0u, min({{ rows }}u, p.row_count - tile.row), tile.column < p.column_count);
  {% if rows == 4 %}
  {
    let group = 0u;
  {% else %}
  let groups = (count + 3u) / 4u;
  for (var n = 0u; n < groups; n++) {
    let group = 4u * n;
  {% endif %}
  {% for i in range(4) %}
    {% for j in range(0, columns, 4) %}
    var four{{ i }}_{{ j }} = sum{{ i }}_{{ j }};
      {% for first in range(4, rows, 4) %}
    four{{ i }}_{{ j }} = select(four{{ i }}_{{ j }}, sum{{ first + i }}_{{ j }}, group == {{ first }}u);
      {% endfor %}
    {% endfor %}
  {% endfor %}
    let rows = min(4u, count - group);
    for (var i = 0u; i < rows; i++) {
      let row = along_row(at, tile.row + group + i);
  {% for j in range(0, columns, 4) %}
      let early{{ j }} = select(four0_{{ j }}, four1_{{ j }}, i == 1u);
      let late{{ j }} = select(four2_{{ j }}, four3_{{ j }}, i == 3u);
      let picked{{ j }} = select(early{{ j }}, late{{ j }}, i > 1u);
  {% endfor %}
  {% if columns == 4 %}
      finish(row, tile.column, picked0);
  {% else %}
      for (var j = 0u; j < {{ columns // 4 }}u; j++) {
        var picked = picked0;
    {% for j in range(4, columns, 4) %}
        picked = select(picked, picked{{ j }}, j == {{ j // 4 }}u);
    {% endfor %}
        finish(row, tile.column + 4u * j, picked);
      }
  {% endif %}
    }
  }
{%- endmacro %}
