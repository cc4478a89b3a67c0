"""The WebGPU backend: `lowering` turns graphs into `kernels`, and `backend` runs them on a `device`."""
