/* tb-pipe LOOPS: microseconds for one byte to go to another process and come back. */
#include "bench.h"
#include <sys/wait.h>
#include <unistd.h>

static void round_trip(int out, int in)
{
    char byte = 0;
    if (write(out, &byte, 1) != 1 || read(in, &byte, 1) != 1)
        die("pipe round trip");
}

int main(int argc, char **argv)
{
    long loops = positive(argc, argv, 1);
    int ping[2], pong[2];
    if (pipe(ping) || pipe(pong))
        die("pipe");
    pid_t child = fork();
    if (child < 0)
        die("fork");
    if (child == 0) {
        char byte;
        close(ping[1]);
        while (read(ping[0], &byte, 1) == 1 && write(pong[1], &byte, 1) == 1)
            ;
        _exit(0);
    }
    close(pong[1]);
    round_trip(ping[1], pong[0]); /* the child is running before the clock starts */
    double start = now();
    for (long i = 0; i < loops; i++)
        round_trip(ping[1], pong[0]);
    double elapsed = now() - start;
    close(ping[1]);
    waitpid(child, NULL, 0);
    printf("%.5f\n", elapsed * 1e6 / (double)loops);
    return 0;
}
