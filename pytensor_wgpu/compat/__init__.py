"""Makes `import torch` give this library. The rest of the library never imports this package."""

from .alias import install_as_torch

__all__ = ["install_as_torch"]
