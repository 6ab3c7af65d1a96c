# Two of Debian's kernels in QEMU. `kernel` may also be a kernel file or a .deb.
format: 1
sides:
  linux-6.1:
    backend: qemu
    kernel: debian:linux-image-cloud-amd64
  linux-6.12:
    backend: qemu
    kernel: debian:linux-image-6.12-cloud-amd64
