"""The NumPy backend: the fallback where no GPU exists, and the tests' first oracle."""
