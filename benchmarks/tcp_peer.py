"""Whether the host's Python end limits the `net/` rows: python -m benchmarks.tcp_peer [SCALE]

The guest's program runs on this machine's loopback, the fastest path there is, against the Python
end and against one in C. Across a VM's boundary, the same cost is a smaller share.
"""

import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from twinbench.guest import tcp_peer

_SOURCE = Path(tcp_peer.__file__).with_name("programs") / "tb-sockets.c"
_C_END = f"""#define main guest_main
#include "{_SOURCE}"
#undef main
int main(int argc, char **argv)
{{
    struct sockaddr_in to = {{AF_INET, htons(atoi(argv[1])), {{htonl(INADDR_LOOPBACK)}}}};
    int fd = socket(AF_INET, SOCK_STREAM, 0), yes = 1;
    if (connect(fd, (struct sockaddr *)&to, sizeof to))
        die("connect");
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &yes, sizeof yes);
    write_all(fd, argv[2], KEY_BYTES);
    serve(fd);
    return read(fd, block, 1);
}}
"""
_WORK = (("receive", 2048, "MiB/s"), ("send", 2048, "MiB/s"), ("round-trips", 20000, "us/op"))
_REPEATS = 9


def _sample(folder: Path, peer: tcp_peer.TcpPeer, work: str, end: str) -> float:
    """Each end has a processor of its own."""
    with subprocess.Popen(
        ["sh", "-c", f"exec taskset -c 1 ./guest tcp {work} 9>&1"],
        env={"TWINBENCH_TCP": f"{peer.guest_address} {peer.port} {peer.key} @"},
        stdout=subprocess.PIPE,
        cwd=folder,
    ) as guest:
        assert guest.stdout
        next(line for line in guest.stdout if b"listening" in line)
        if end == "Python":
            peer.guest_is_listening()
        else:
            subprocess.run([folder / "host", str(peer.port), peer.key], check=True)
        return float(guest.stdout.read())


def main(scale: float) -> None:
    os.sched_setaffinity(0, {0})
    with tempfile.TemporaryDirectory() as name, tcp_peer.TcpPeer() as peer:
        folder = Path(name)
        (folder / "host.c").write_text(_C_END, encoding="utf-8")
        for program, source in (("guest", _SOURCE), ("host", "host.c")):
            subprocess.run(["gcc", "-O2", "-o", program, source], cwd=folder, check=True)
        for work, amount, unit in _WORK:
            found: dict[str, list[float]] = {"Python": [], "C": []}
            for _ in range(_REPEATS):
                for end, values in found.items():
                    values.append(_sample(folder, peer, f"{work} {int(amount * scale)}", end))
            python, c = map(statistics.median, found.values())
            print(f"{work}: Python {python:.1f} {unit}, C {c:.1f} {unit}, ratio {python / c:.2f}")


if __name__ == "__main__":
    main(float(sys.argv[1]) if sys.argv[1:] else 1.0)
