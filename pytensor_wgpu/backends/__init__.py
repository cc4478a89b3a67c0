"""Where ops run: `cpu` (NumPy) and `webgpu` (WGSL), behind the interface in `base`."""

from types import SimpleNamespace

# PyTorch programs set and ask these as they start. Neither has any effect here.
cudnn = SimpleNamespace(enabled=False, benchmark=False, deterministic=True)
mps = SimpleNamespace(is_available=lambda: False)
