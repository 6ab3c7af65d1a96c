/* Traffic on a stream socket. With `unix` the other end is a child; with `tcp` it is the host.
 *
 * tb-sockets unix|tcp send MIB           MiB/s, until the other end confirms the last byte
 * tb-sockets unix|tcp receive MIB        MiB/s
 * tb-sockets unix|tcp round-trips COUNT  microseconds for one byte to go there and come back
 *
 * This end does the timing. It first sends a request of 32 bytes, "WORK AMOUNT" padded with spaces,
 * and the other end does its part of that work. */
#include "measuring.h"

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/time.h>

#define REQUEST_BYTES 32
#define KEY_BYTES 32
#define RECORDS_FD 9
#define PATIENCE_SECONDS 30

static char block[128 * 1024];

static void send_mib(int fd, long mib)
{
    for (long left = mib * MIB; left > 0; left -= (long)sizeof block)
        write_all(fd, block, sizeof block);
}

static void receive_mib(int fd, long mib)
{
    for (long left = mib * MIB; left > 0; left -= (long)sizeof block)
        read_all(fd, block, sizeof block);
}

static void round_trip(int fd)
{
    write_all(fd, block, 1);
    read_all(fd, block, 1);
}

static double measure(int fd, const char *work, long amount)
{
    char request[2 * REQUEST_BYTES];
    snprintf(request, sizeof request, "%-15.15s %-16ld", work, amount);
    write_all(fd, request, REQUEST_BYTES);
    round_trip(fd); /* the other end is ready before the clock starts */
    double start = now();
    if (!strcmp(work, "round-trips")) {
        for (long i = 0; i < amount; i++)
            round_trip(fd);
        return (now() - start) * 1e6 / (double)amount;
    }
    if (!strcmp(work, "send")) {
        send_mib(fd, amount);
        read_all(fd, block, 1);
    } else {
        write_all(fd, block, 1); /* or else data could arrive before the clock starts */
        receive_mib(fd, amount);
    }
    return (double)amount / (now() - start);
}

static void echo(int fd)
{
    read_all(fd, block, 1);
    write_all(fd, block, 1);
}

/* The other end. guest/tcp_peer.py does the same on the host. */
static void serve(int fd)
{
    char request[REQUEST_BYTES + 1] = "", work[REQUEST_BYTES + 1];
    long amount;
    read_all(fd, request, REQUEST_BYTES);
    if (sscanf(request, "%s %ld", work, &amount) != 2)
        fail("the request makes no sense");
    echo(fd);
    if (!strcmp(work, "round-trips")) {
        for (long i = 0; i < amount; i++)
            echo(fd);
    } else if (!strcmp(work, "send")) {
        receive_mib(fd, amount);
        write_all(fd, block, 1);
    } else {
        read_all(fd, block, 1);
        send_mib(fd, amount);
    }
}

/* Pins this process to the first or the second of its processors, or to its only one. Unpinned,
 * two processes share a processor or not by chance, and the results differ severalfold. */
static void pin(int place)
{
    cpu_set_t allowed, only;
    if (sched_getaffinity(0, sizeof allowed, &allowed))
        die("sched_getaffinity");
    for (int cpu = 0; cpu < CPU_SETSIZE && place >= 0; cpu++) {
        if (CPU_ISSET(cpu, &allowed)) {
            CPU_ZERO(&only);
            CPU_SET(cpu, &only);
            place--;
        }
    }
    if (sched_setaffinity(0, sizeof only, &only))
        die("sched_setaffinity");
}

static int connected_to_child(void)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends))
        die("socketpair");
    pid_t child = fork();
    if (child < 0)
        die("fork");
    pin(child == 0);
    close(ends[child != 0]);
    if (child == 0) {
        serve(ends[1]);
        exit(0);
    }
    return ends[0];
}

static void set_patience(int fd, long seconds)
{
    struct timeval limit = {.tv_sec = seconds};
    if (setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit))
        die("setsockopt");
}

/* A caller who does not start with the key gets no byte. */
static int knows_key(int fd, const char *key)
{
    char said[KEY_BYTES];
    set_patience(fd, 2);
    ssize_t count = recv(fd, said, KEY_BYTES, MSG_WAITALL);
    set_patience(fd, 0);
    return count == KEY_BYTES && !memcmp(said, key, KEY_BYTES);
}

/* Listens, asks the host to connect, and waits for it. The listener stays open until this process
 * ends, because WSL forwards a port only while something listens on it. */
static int connected_to_host(void)
{
    const char *given = getenv("TWINBENCH_TCP");
    char address[16], key[KEY_BYTES + 1], mark[33];
    unsigned short port;
    if (!given || sscanf(given, "%15s %hu %32s %32s", address, &port, key, mark) != 4)
        fail("there is no host to talk to: the benchmark needs `uses: tcp`");
    struct sockaddr_in own = {.sin_family = AF_INET, .sin_port = htons(port)};
    int listener = socket(AF_INET, SOCK_STREAM, 0), yes = 1;
    if (listener < 0 || inet_pton(AF_INET, address, &own.sin_addr) != 1 ||
        setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes) ||
        bind(listener, (struct sockaddr *)&own, sizeof own) || listen(listener, 16))
        die("listening");
    if (dprintf(RECORDS_FD, "\n%s listening 0 .\n", mark) < 0)
        die("calling the host");
    struct pollfd waiting = {.fd = listener, .events = POLLIN};
    for (double end = now() + PATIENCE_SECONDS; now() < end;) {
        int fd = poll(&waiting, 1, 1000) > 0 ? accept(listener, NULL, NULL) : -1;
        if (fd < 0)
            continue;
        if (knows_key(fd, key)) {
            if (setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &yes, sizeof yes))
                die("setsockopt");
            return fd;
        }
        close(fd);
    }
    fprintf(stderr, "The host did not reach port %hu of the guest in %d s. A firewall or a VPN may "
                    "block connections to localhost.\n", port, PATIENCE_SECONDS);
    exit(1);
}

int main(int argc, char **argv)
{
    if (argc != 4 || (strcmp(argv[1], "unix") && strcmp(argv[1], "tcp")) ||
        (strcmp(argv[2], "send") && strcmp(argv[2], "receive") && strcmp(argv[2], "round-trips")))
        fail("usage: tb-sockets unix|tcp send MIB | receive MIB | round-trips COUNT");
    long amount = positive(argv[3]);
    signal(SIGPIPE, SIG_IGN);
    fill(block, sizeof block);
    int fd = strcmp(argv[1], "unix") ? connected_to_host() : connected_to_child();
    printf("%.4f\n", measure(fd, argv[2], amount));
    close(fd);
    wait(NULL);
    return 0;
}
