"""The names that only programs written for PyTorch need. `compat.layout` says where each appears."""
