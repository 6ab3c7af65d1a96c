"""What runs inside a guest, and the host's code that talks to it. Every backend uses this.

A `BootJob` goes in: the sides and benchmarks of one boot. It becomes one shell script, which a
backend runs in the guest. The script prints records, and a `RecordReader` turns them into what
comes out: the boot's fingerprint, and a `StepResult` for each sample or other step.

Read script.py first. Then read runner.sh, which takes the samples, and records.py.
"""
