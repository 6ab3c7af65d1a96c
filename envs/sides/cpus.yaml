format: 1
sides:
  two-cpus:
    vm: {processors: 2}
  one-cpu:
    vm: {processors: 1}
