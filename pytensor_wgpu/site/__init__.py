"""The static site. `build` makes it, and `hosted` is how code in its pages reaches its files."""
