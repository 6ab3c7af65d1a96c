"""Debian's real packages, used as their own manuals say, with no install script run."""

import pytest

from tests.kit import runs, write

pytestmark = [pytest.mark.needs("namespaces", "many-ids", "apt-get"), pytest.mark.slow]

PACKAGES = "make, gcc, libc6-dev, python3-numpy, nginx, postgresql, ca-certificates"
SUITE = r"""
benchmarks:
  make:
    prepare: |
      echo 'int main(void) { return printf("%d", 6 * 7) < 0; }' >answer.c
    run: make -s CFLAGS='-include stdio.h' answer && ./answer
  numpy:
    run: python3 -c 'import numpy; print(numpy.linalg.solve([[2.0]], [84.0])[0])'
  nginx:
    prepare: echo 42 >/var/www/html/answer && nginx
    run: ps -eo user,comm | grep -q '^www-data *nginx' && wget -qO- http://localhost/answer
  postgresql:
    prepare: pg_createcluster --start "$(ls /usr/lib/postgresql)" main
    run: |
      ps -eo user,comm | grep -q '^postgres *postgres'
      su - postgres -c 'psql -Atc "select 6 * 7"'
  commands:
    run: |
      tar -czf hosts.tgz -C /etc hosts
      find /etc/hosts | xargs grep -c localhost | sed s/2/41/ | awk '{print $1 + 1}'
  certificates:
    run: |
      python3 -c 'import ssl; assert len(ssl.create_default_context().get_ca_certs()) > 100'
      echo 42
  dpkg:
    run: |
      test -z "$(dpkg --audit; dpkg --verify)"
      test "$(update-alternatives --list cc)" = /usr/bin/gcc
      echo 42
"""


def test_make_numpy_nginx_and_postgresql_run_with_no_workaround(cli):
    write("env.yaml", f"base: {{debian: bookworm}}\npackages: [{PACKAGES}]\n")
    write("s.yaml", SUITE.replace("    run:", "    unit: n\n    samples: 1\n    run:"))
    try:
        cli("bench", "--env", "env.yaml", "--suite", "s.yaml", "--rounds", 1, "--vm", "current")
    finally:
        cli("clean", "--all", "--yes")
    [run] = runs.saved()
    found = {sample.benchmark: sample.value or sample.error for sample in run.samples}
    names = ("make", "numpy", "nginx", "postgresql", "commands", "certificates", "dpkg")
    assert found == dict.fromkeys(names, 42)
