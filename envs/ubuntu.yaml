# The guest of the follow-up post: Ubuntu 24.04 with perf, gcc and the official Go.
format: 1
name: ubuntu
base:
  ubuntu: "24.04"
packages: [linux-tools-generic, gcc, libc6-dev, make]
go:
  version: 1.27.1
  sha256:
    x86_64: 63d339f0da5ab53635a56f2490a7984dfe12dfcff22ad749f63edaf590168445
    aarch64: 3450b45a3f9ee8568792736a5c5e70a1f2e9b36c35a8f74958c03e51d7d92bec
vm:
  processors: 2
  memory: 4GB
  networkingMode: nat
  firewall: true
suite: standard
