# What the `workloads` suite needs. gcc builds the timer.
format: 1
name: alpine-workloads
base:
  alpine: 3.23.0
  sha256:
    x86_64: ce8f782f1628d046fb6360eff880b898e5205ed91106d9d14ff4fcb97431bbde
    aarch64: 5552106ac866be0c46fdff7a2991a1ed85c0464301a1ac87454c41739d5b6431
packages: [sqlite, redis, gcc, musl-dev]
suite: workloads
