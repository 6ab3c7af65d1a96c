/* tb-timer FILE COMMAND...: runs a command, and writes its real, user and sys seconds to FILE. */
#include "bench.h"
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

static double seconds(struct timeval t)
{
    return (double)t.tv_sec + (double)t.tv_usec / 1e6;
}

int main(int argc, char **argv)
{
    if (argc < 3) {
        fputs("usage: tb-timer FILE COMMAND...\n", stderr);
        return 2;
    }
    double start = now();
    pid_t child = fork();
    if (child < 0)
        die("fork");
    if (child == 0) {
        execvp(argv[2], argv + 2);
        perror(argv[2]);
        _exit(127);
    }
    int status;
    struct rusage usage;
    if (wait4(child, &status, 0, &usage) < 0)
        die("wait4");
    double real = now() - start;
    FILE *out = fopen(argv[1], "w");
    if (!out)
        die(argv[1]);
    fprintf(out, "real %.6f\nuser %.6f\nsys %.6f\n", real, seconds(usage.ru_utime),
            seconds(usage.ru_stime));
    if (fclose(out))
        die(argv[1]);
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}
