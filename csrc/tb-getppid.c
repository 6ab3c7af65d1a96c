/* tb-getppid LOOPS: nanoseconds for one trivial system call. */
#include "bench.h"
#include <sys/syscall.h>
#include <unistd.h>

int main(int argc, char **argv)
{
    long loops = positive(argc, argv, 1);
    double start = now();
    for (long i = 0; i < loops; i++)
        syscall(SYS_getppid); /* no libc can cache this, and no compiler can drop it */
    printf("%.4f\n", (now() - start) * 1e9 / (double)loops);
    return 0;
}
