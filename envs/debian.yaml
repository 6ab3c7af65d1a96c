# The glibc counterpart of the default. Locking it needs the host's apt.
format: 1
name: debian
base:
  debian: bookworm
packages: [linux-perf, gcc, libc6-dev, golang-go]
suite: standard
