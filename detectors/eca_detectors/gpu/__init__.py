"""The GPU back end, described in docs/gpu.md. Only `device.open_device` imports CuPy."""
