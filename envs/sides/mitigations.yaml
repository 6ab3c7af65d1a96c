# What the kernel's mitigations of processor flaws, such as Spectre, cost. For wsl and qemu.
# `mitigations=off` is for measuring only: it lets programs read memory that is not theirs.
format: 1
sides:
  default: {}
  mitigations-off:
    kernel_args: [mitigations=off]
