# Two equal sides. Whatever difference they show is this machine's noise.
format: 1
sides:
  a: {}
  b: {}
