"""Any Linux kernel, in QEMU."""
