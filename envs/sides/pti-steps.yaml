# Ordered sides for `bisect`. Each adds or changes one argument, and only pti=on costs any time.
# The guests are small, because an emulated one then boots sooner.
format: 1
sides:
  plain:
    backend: qemu
    vm: {processors: 1, memory: 512MB}
    kernel_args: [pti=off]
  no-blanking:
    backend: qemu
    vm: {processors: 1, memory: 512MB}
    kernel_args: [pti=off, consoleblank=0]
  no-times:
    backend: qemu
    vm: {processors: 1, memory: 512MB}
    kernel_args: [pti=off, consoleblank=0, printk.time=0]
  pti-on:
    backend: qemu
    vm: {processors: 1, memory: 512MB}
    kernel_args: [pti=on, consoleblank=0, printk.time=0]
  large-log:
    backend: qemu
    vm: {processors: 1, memory: 512MB}
    kernel_args: [pti=on, consoleblank=0, printk.time=0, log_buf_len=1M]
