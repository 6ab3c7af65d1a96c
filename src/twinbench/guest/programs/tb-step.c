/* tb-step MARK BYTES DIGEST FILE FILE_BYTES NAME=VALUE... COMMAND...: runs a command with only
 * these variables, and prints an `output` record: what the kernel counted for it, a hash of all its
 * standard output if DIGEST is 1, and the last BYTES of its standard output and of its standard
 * error. If the standard output is longer than that, its first FILE_BYTES also go into FILE.
 *
 * It does the work of `env -i`, two `tail`s and `base64` in one process, which halves the cost of a
 * sample. It exits with the command's status. SIGALRM makes it kill the command. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

struct tail {
    int pipe[2];
    unsigned char *ring;
    size_t total;
    unsigned long long digest; /* FNV-1a, or 0 for none */
    char *file_name;
    int file;
    size_t room; /* the bytes that may still go into the file */
};

static size_t kept;
static volatile sig_atomic_t is_late;

static void die(const char *what)
{
    perror(what);
    exit(125);
}

static void wake(int number)
{
    is_late |= number == SIGALRM;
}

/* Appends the start of the ring to the file. The host notices a file that is not whole. */
static void save(struct tail *tail, size_t count)
{
    if (!tail->room)
        return;
    if (!tail->file)
        tail->file = open(tail->file_name, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    count = count < tail->room ? count : tail->room;
    tail->room = write(tail->file, tail->ring, count) == (ssize_t)count ? tail->room - count : 0;
}

static ssize_t take(struct tail *tail)
{
    size_t at = tail->total % kept;
    ssize_t count = read(tail->pipe[0], tail->ring + at, kept - at);
    for (ssize_t i = 0; tail->digest && i < count; i++)
        tail->digest = (tail->digest ^ tail->ring[at + (size_t)i]) * 0x100000001b3;
    tail->total += count > 0 ? (size_t)count : 0;
    if (count > 0 && tail->total % kept == 0)
        save(tail, kept);
    return count;
}

/* Takes only what the pipe holds now, since a process that was left behind may write for ever. */
static void drain(struct tail *tail)
{
    int waiting = 0;
    ioctl(tail->pipe[0], FIONREAD, &waiting);
    for (size_t end = tail->total + (size_t)waiting; tail->total < end && take(tail) > 0;)
        ;
}

static void print_base64(const struct tail *tail)
{
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    fputs(" =", stdout);
    for (size_t at = tail->total > kept ? tail->total - kept : 0; at < tail->total; at += 3) {
        size_t left = tail->total - at, bits = 0;
        for (size_t i = 0; i < 3; i++)
            bits = bits << 8 | (i < left ? tail->ring[(at + i) % kept] : 0);
        for (size_t i = 0; i < 4; i++)
            putchar(i <= left ? digits[bits >> (18 - 6 * i) & 63] : '=');
    }
}

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static double seconds(struct timeval time)
{
    return (double)time.tv_sec + (double)time.tv_usec / 1e6;
}

int main(int argc, char **argv)
{
    if (argc < 7 || !(kept = strtoul(argv[2], NULL, 10))) {
        fputs("usage: tb-step MARK BYTES DIGEST FILE FILE_BYTES NAME=VALUE... COMMAND...\n", stderr);
        return 125;
    }
    char **command = argv + 6;
    clearenv();
    while (command[1] && strchr(*command, '='))
        putenv(*command++);

    struct tail tails[2] = {{.ring = malloc(kept)}, {.ring = malloc(kept)}};
    tails[0].digest = *argv[3] == '1' ? 0xcbf29ce484222325 : 0;
    tails[0].file_name = strdup(argv[4]);
    tails[0].room = strtoull(argv[5], NULL, 10);
    struct pollfd ready[2];
    for (int i = 0; i < 2; i++) {
        if (!tails[i].ring || pipe2(tails[i].pipe, O_CLOEXEC))
            die("pipe");
        ready[i] = (struct pollfd){.fd = tails[i].pipe[0], .events = POLLIN};
    }
    /* These signals arrive only inside ppoll, so none is missed. */
    sigset_t held, before, waiting;
    sigemptyset(&waiting);
    sigemptyset(&held);
    sigaddset(&held, SIGCHLD);
    sigaddset(&held, SIGALRM);
    sigprocmask(SIG_BLOCK, &held, &before);
    struct sigaction action = {.sa_handler = wake};
    sigaction(SIGCHLD, &action, NULL);
    sigaction(SIGALRM, &action, NULL);

    double began = now();
    pid_t child = fork();
    if (child < 0)
        die("fork");
    if (child == 0) {
        sigprocmask(SIG_SETMASK, &before, NULL);
        dup2(tails[0].pipe[1], 1);
        dup2(tails[1].pipe[1], 2);
        execv(*command, command);
        perror(*command);
        _exit(127);
    }
    /* `ps` and `pkill -f` are not to find the mark or the variables here. */
    char *mark = strdup(argv[1]);
    for (int i = 1; i < argc; i++)
        memset(argv[i], 0, strlen(argv[i]));

    /* The pipes stay open here, so only the command's end or its output wakes this loop. */
    int status;
    struct rusage used;
    while (wait4(child, &status, WNOHANG, &used) == 0) {
        sigset_t pending; /* ppoll delivers no signal while there is output to read */
        sigpending(&pending);
        if (is_late || sigismember(&pending, SIGALRM))
            kill(child, SIGKILL);
        if (ppoll(ready, 2, NULL, &waiting) > 0)
            for (int i = 0; i < 2; i++)
                if (ready[i].revents)
                    take(&tails[i]);
    }
    printf("\n%s output 0 %f,%f,%f,%ld,%ld,%ld,%ld,%ld", mark, now() - began,
           seconds(used.ru_utime), seconds(used.ru_stime), used.ru_minflt, used.ru_majflt,
           used.ru_nvcsw, used.ru_nivcsw, used.ru_maxrss * 1024);
    for (int i = 0; i < 2; i++)
        drain(&tails[i]);
    if (tails[0].file)
        save(&tails[0], tails[0].total % kept);
    printf(" =%.0llx", tails[0].digest);
    for (int i = 0; i < 2; i++)
        print_base64(&tails[i]);
    puts(" .");
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}
