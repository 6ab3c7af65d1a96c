#!/bin/sh
# Process 1 of a QEMU guest. The script comes on a second disk, and its records leave by the
# second serial port, where the kernel's console cannot mix with them.
PATH=/usr/bin:/bin
busybox mkdir -p /proc /sys /dev
busybox mount -t proc proc /proc
busybox mount -t sysfs sysfs /sys
busybox mount -t devtmpfs dev /dev
busybox hostname twinbench
busybox mkdir -m 1777 /dev/shm
busybox ln -s /proc/self/fd /dev/fd
busybox ln -s fd/0 /dev/stdin
busybox ln -s fd/1 /dev/stdout
busybox ln -s fd/2 /dev/stderr
until found=$(busybox grep -lx 2 /sys/block/nvme0n*/nsid); do busybox sleep 0.1; done
found=${found%/nsid}
busybox tr -d '\000' <"/dev/${found##*/}" >/dev/script
# When a terminal's session ends, the kernel drops the output that the port has not sent yet. So the
# session must outlast the script, or its last record could be lost.
busybox setsid -c /bin/sh -c '/bin/sh /dev/script; busybox sleep 1' <>/dev/ttyS1 >&0
busybox reboot -f
