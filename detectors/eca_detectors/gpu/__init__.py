"""Column-based delayed processing on CUDA. Only `device.open_device` imports CuPy."""
