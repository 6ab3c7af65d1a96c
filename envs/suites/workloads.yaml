# The kinds of work that the WSL 3 upgrade is said to help.
# Run it with --env alpine-workloads or --env debian-workloads.
format: 1
name: workloads
benchmarks:
  sqlite/memory:
    prepare: |
      busybox cat > work.sql <<EOF
      create table t(id integer primary key, k integer, v text);
      with recursive n(i) as (select 1 union all select i + 1 from n where i < $ROWS)
        insert into t select i, i * 7919 % 100003, hex(i * 2654435761) from n;
      create index by_k on t(k);
      select count(*), sum(length(b.v)) from t a join t b on b.id = a.k;
      EOF
    run: "sqlite3 -bail :memory: < work.sql"
    needs: [sqlite3]
    samples: 5
    sizes: {ROWS: 1000000}
    quick: {sizes: {ROWS: 50000}}
  redis/get:
    prepare: |
      redis-server --port 0 --unixsocket $TMPDIR/redis.sock --save '' &
      until redis-cli -s $TMPDIR/redis.sock ping; do busybox sleep 0.1; done
      redis-benchmark -s $TMPDIR/redis.sock -t set -n 1000 -q
    run: redis-benchmark -s $TMPDIR/redis.sock -t get -n $REQUESTS -q
    cleanup: redis-cli -s $TMPDIR/redis.sock shutdown nosave
    pattern: "{} requests per second"
    unit: requests/s
    needs: [redis-server, redis-cli, redis-benchmark]
    samples: 5
    timeout: 120
    sizes: {REQUESTS: 300000}
    quick: {sizes: {REQUESTS: 20000}}
  spawn/processes:
    run: |
      i=0
      while [ $i -lt $COUNT ]; do busybox true; i=$((i + 1)); done
    samples: 5
    sizes: {COUNT: 3000}
    quick: {sizes: {COUNT: 200}}
