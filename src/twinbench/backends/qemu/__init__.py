"""The `qemu` backend, which boots an image under any x86-64 Linux kernel.

Read `backend.py` first: it turns a side into QEMU's command line. `disks.py` makes the guest's
disks, `devices.py` adds the optional devices, and `init.sh` is the guest's first process.
"""
