"""The ops, by topic. Each checks its arguments, emits primitives, and states its gradient beside them."""
