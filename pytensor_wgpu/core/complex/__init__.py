"""Complex tensors, and the complex forms of the real ops. `core/pairs.py` is how real code reaches them."""
