# What it costs to use memory that the host has taken back. Every 2 s the kernel reports at least a
# sixteenth of its free blocks, so 35 s of rest are enough for all of them.
format: 1
name: page-reporting
benchmarks:
  # The pages come from the largest free blocks, which are reported at any order.
  reported/whole:
    before: tb-memcpy first-touch $MIB
    run: tb-memcpy first-touch $MIB
    unit: GiB/s
    needs: [tb-memcpy]
    serial: true
    samples: 1
    idle: 35
    sizes: {MIB: 1024}
    quick: {sizes: {MIB: 64}}
  # Two files in memory grow in turn, and one is removed. That leaves gaps of 1 MiB: under the 2 MiB
  # of order 9, and over the 128 KiB of order 5. The kernel fills such gaps first.
  reported/gaps:
    before: |
      cd /dev/shm
      busybox rm -f tb-kept tb-gaps
      for _ in $(busybox seq $MIB); do
          printf %1048576s >>tb-gaps
          printf %262144s >>tb-kept
      done
      busybox rm tb-gaps
    run: busybox dd if=/dev/zero of=/dev/shm/tb-gaps bs=1M count=$MIB
    cleanup: busybox rm -f /dev/shm/tb-kept /dev/shm/tb-gaps
    serial: true
    samples: 1
    idle: 35
    sizes: {MIB: 256}
    quick: {sizes: {MIB: 16}}
