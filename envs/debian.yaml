# The glibc counterpart of the default.
format: 1
name: debian
base:
  debian: bookworm
packages: [linux-perf, gcc, libc6-dev, golang-go, make]
suite: standard
