# What the `workloads` suite needs. gcc builds the timer.
format: 1
name: debian-workloads
base:
  debian: bookworm
packages: [sqlite3, redis-server, redis-tools, gcc, libc6-dev]
suite: workloads
