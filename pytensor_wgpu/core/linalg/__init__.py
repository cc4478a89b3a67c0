"""The functions of `pw.linalg`. Decompositions run in NumPy, and their gradients are tensor ops."""
