"""The official Go toolchain, and Go modules by the GOPROXY protocol."""
