# Page table isolation among three harmless arguments: something for `explain` to find.
format: 1
sides:
  pti-off:
    backend: qemu
    kernel: debian:linux-image-cloud-amd64
    kernel_args: [pti=off]
  pti-on:
    backend: qemu
    kernel: debian:linux-image-cloud-amd64
    kernel_args: [consoleblank=0, pti=on, printk.time=0, log_buf_len=1M]
