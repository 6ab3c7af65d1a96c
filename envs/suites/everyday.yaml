# Everyday work on WSL: starting, files, the network, sockets and containers.
# The programs come with twinbench, so any image with gcc and the C headers can run them.
format: 1
name: everyday
benchmarks:
  boot/first-command:
    run: ": the host times the start of the VM"
    uses: vm-start
    samples: 1
  files/disk-write:
    run: tb-files . write $MIB
    unit: MiB/s
    needs: [tb-files]
    sizes: {MIB: 1024}
    quick: {sizes: {MIB: 16}}
  files/disk-read:
    run: tb-files . read $MIB
    unit: MiB/s
    needs: [tb-files]
    sizes: {MIB: 1024}
    quick: {sizes: {MIB: 16}}
  files/disk-small:
    run: tb-files . small $COUNT
    unit: files/s
    needs: [tb-files]
    samples: 5
    sizes: {COUNT: 10000}
    quick: {samples: 3, sizes: {COUNT: 500}}
  files/disk-scan:
    run: tb-files . scan $COUNT $PASSES
    unit: files/s
    needs: [tb-files]
    samples: 5
    sizes: {COUNT: 10000, PASSES: 20}
    quick: {samples: 3, sizes: {COUNT: 500, PASSES: 10}}
  files/shared-write:
    run: tb-files $SHARED write $MIB
    uses: shared-folder
    unit: MiB/s
    needs: [tb-files]
    sizes: {MIB: 256}
    quick: {sizes: {MIB: 16}}
  files/shared-read:
    run: tb-files $SHARED read $MIB
    uses: shared-folder
    unit: MiB/s
    needs: [tb-files]
    sizes: {MIB: 256}
    quick: {sizes: {MIB: 16}}
  files/shared-small:
    run: tb-files $SHARED small $COUNT
    uses: shared-folder
    unit: files/s
    needs: [tb-files]
    sizes: {COUNT: 1000}
    quick: {sizes: {COUNT: 100}}
  files/shared-scan:
    run: tb-files $SHARED scan $COUNT $PASSES
    uses: shared-folder
    unit: files/s
    needs: [tb-files]
    sizes: {COUNT: 1000, PASSES: 3}
    quick: {sizes: {COUNT: 100, PASSES: 3}}
  net/tcp-to-guest:
    run: tb-sockets tcp receive $MIB
    uses: tcp
    unit: MiB/s
    needs: [tb-sockets]
    samples: 5
    sizes: {MIB: 512}
    quick: {samples: 3, sizes: {MIB: 16}}
  net/tcp-from-guest:
    run: tb-sockets tcp send $MIB
    uses: tcp
    unit: MiB/s
    needs: [tb-sockets]
    samples: 5
    sizes: {MIB: 512}
    quick: {samples: 3, sizes: {MIB: 16}}
  net/tcp-round-trip:
    run: tb-sockets tcp round-trips $LOOPS
    uses: tcp
    unit: us/op
    needs: [tb-sockets]
    samples: 5
    sizes: {LOOPS: 5000}
    quick: {samples: 3, sizes: {LOOPS: 200}}
  unix/round-trip:
    run: tb-sockets unix round-trips $LOOPS
    unit: us/op
    needs: [tb-sockets]
    samples: 5
    sizes: {LOOPS: 20000}
    quick: {samples: 3, sizes: {LOOPS: 1000}}
  unix/throughput:
    run: tb-sockets unix send $MIB
    unit: MiB/s
    needs: [tb-sockets]
    samples: 5
    sizes: {MIB: 2048}
    quick: {samples: 3, sizes: {MIB: 64}}
  container/start:
    run: tb-containers $COUNT
    uses: containers
    unit: containers/s
    needs: [tb-containers]
    samples: 7
    idle: 1 # the kernel removes the last sample's namespaces in the background
    sizes: {COUNT: 100}
    quick: {samples: 3, idle: 0.1, sizes: {COUNT: 10}}
