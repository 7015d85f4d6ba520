"""What kernels are built from: the compiler settings, raw memory and wide integers."""
