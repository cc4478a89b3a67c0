// Zeroes the places round an image of `lines` × `places`, which lies at `top` and `left` in a larger one.
{% include "prelude.wgsl" %}
{% set width = 4 if operands.out.is_wide else 1 %}
@compute @workgroup_size({{ threads }})
fn main(thread: Thread, @builtin(local_invocation_index) local: u32) {
  let index = workgroup_of(thread) * {{ threads }}u + local;
  let channels = p.channel_count / {{ width }}u;
  let border = p.line_count * p.place_count - p.lines * p.places;
  let by_place = quotient(index, channels);
  let group = quotient(by_place, border);
  // In the order of memory, the border's places skip one line of the image at a time.
  let n = by_place - group * border;
  let first = p.top * p.place_count + p.left;
  let gap = p.place_count - p.places;
  let passed = select(min(quotient(max(n, first) - first, max(gap, 1u)) + 1u, p.lines), p.lines, gap == 0u);
  let place = n + select(0u, passed * p.places, n >= first);
  let channel = (index - by_place * channels) * {{ width }}u;
  let start = p.out_offset + place * p.channel_count + channel;
  let step = p.out_stride0;
  let end = min((group + 1u) * p.turns, p.count);
  for (var image = group * p.turns; image < end; image++) {
    store_out(start + image * step, {{ "vec4" if width == 4 else "" }}(0.0));
  }
}
