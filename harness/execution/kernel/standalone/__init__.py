"""Code that runs in the kernel's interpreter, which may be an older Python with no harness installed."""
