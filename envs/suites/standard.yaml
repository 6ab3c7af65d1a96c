# The benchmarks of both posts. `sizes` become variables of the commands. LOOPS sets only the length
# of a sample: tens of milliseconds, unless the work needs a long set-up, which the loops then share.
# `samples` gives the most time to the rows that are hardest to settle, above all the Go build.
format: 1
name: standard
modules: true # also time a cold build of each Go module that the environment adds
benchmarks:
  perf/syscall:
    run: perf bench syscall basic -l $LOOPS
    read: perf-ops
    needs: [perf]
    serial: true
    samples: 36
    sizes: {LOOPS: 150000}
    quick: {samples: 3, sizes: {LOOPS: 200000}}
  perf/pipe:
    run: perf bench sched pipe -l $LOOPS
    read: perf-ops
    needs: [perf]
    samples: 48
    sizes: {LOOPS: 3000}
    quick: {samples: 3, sizes: {LOOPS: 10000}}
  perf/messaging:
    run: perf bench sched messaging -g $GROUP_COUNT -l $LOOPS
    read: perf-seconds
    needs: [perf]
    samples: 6
    sizes: {GROUP_COUNT: 20, LOOPS: 40}
    quick: {samples: 3, sizes: {GROUP_COUNT: 2, LOOPS: 50}}
  c/getppid:
    run: tb-getppid $LOOPS
    unit: ns/op
    needs: [tb-getppid]
    serial: true
    samples: 36
    sizes: {LOOPS: 150000}
    quick: {samples: 5, sizes: {LOOPS: 200000}}
  c/pipe:
    run: tb-pipe $LOOPS
    unit: us/op
    needs: [tb-pipe]
    samples: 48
    sizes: {LOOPS: 2000}
    quick: {samples: 5, sizes: {LOOPS: 3000}}
  c/pipe-one-cpu:
    run: tb-pipe-pinned 1 $LOOPS
    unit: us/op
    needs: [tb-pipe-pinned]
    serial: true
    samples: 36
    sizes: {LOOPS: 5000}
    quick: {samples: 5, sizes: {LOOPS: 3000}}
  c/pipe-two-cpus:
    run: tb-pipe-pinned 2 $LOOPS
    unit: us/op
    needs: [tb-pipe-pinned]
    processors: 2
    samples: 48
    sizes: {LOOPS: 2000}
    quick: {samples: 5, sizes: {LOOPS: 3000}}
  # This comes before the warm copies. The kernel needs longer than the idle time to return all of
  # their pages to the host, and a sample that inherits such pages is up to 50% faster.
  c/memcpy-first-touch:
    run: tb-memcpy first-touch $MIB
    unit: GiB/s
    needs: [tb-memcpy]
    serial: true
    samples: 4 # an even number, so that two sides are equally often the second in a turn
    idle: 3 # the kernel starts to report free pages to the host after two seconds
    sizes: {MIB: 1024}
    quick: {samples: 5, idle: 0.1, sizes: {MIB: 64}}
  c/memcpy-warm:
    run: tb-memcpy-warm $MIB $LOOPS
    unit: GiB/s
    needs: [tb-memcpy-warm]
    serial: true
    samples: 3
    sizes: {MIB: 1024, LOOPS: 8}
    quick: {samples: 5, sizes: {MIB: 64}}
  perf/memcpy:
    run: perf bench mem memcpy -f default -s $SIZE -l $LOOPS
    read: perf-rate
    needs: [perf]
    serial: true
    samples: 3
    sizes: {SIZE: 1GB, LOOPS: 8}
    quick: {samples: 3, sizes: {SIZE: 64MB, LOOPS: 5}}
  go/build:
    # Reading the sources keeps the disk out of the time. That is not a `prepare` step, because the
    # sides could then not alternate.
    before: |
      cd $FOLDER
      sources=$(go list -deps -f '{{.Dir}}' $PACKAGE)
      busybox find $sources -maxdepth 1 -type f -exec busybox cat {} + >/dev/null
      go clean -cache
    run: cd $FOLDER && go build -a -o /dev/null $PACKAGE
    read: times
    needs: [go]
    samples: 3
    timeout: 3600
    project: cmd/go
    sizes: {FOLDER: ., PACKAGE: cmd/go}
    quick:
      samples: 1
      project: a small Go program
      sizes: {FOLDER: /opt/twinbench/gobench/quick, PACKAGE: .}
