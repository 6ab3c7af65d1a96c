# The default environment, plus the workload of the upgrade post: a cold GoReleaser build.
format: 1
name: alpine-goreleaser
base:
  alpine: 3.23.0
  sha256:
    x86_64: ce8f782f1628d046fb6360eff880b898e5205ed91106d9d14ff4fcb97431bbde
    aarch64: 5552106ac866be0c46fdff7a2991a1ed85c0464301a1ac87454c41739d5b6431
  repositories: [main, community]
packages: [perf, gcc, musl-dev, make]
go:
  version: 1.27.1
  sha256:
    x86_64: 63d339f0da5ab53635a56f2490a7984dfe12dfcff22ad749f63edaf590168445
    aarch64: 3450b45a3f9ee8568792736a5c5e70a1f2e9b36c35a8f74958c03e51d7d92bec
gobench: [goreleaser]
vm:
  processors: 2
  memory: 4GB
  networkingMode: nat
  firewall: true
suite: standard
