/* tb-memcpy-warm MIB LOOPS: GiB a second for memcpy by the image's libc, between two buffers that
 * are already in memory. Mapping them takes far longer than a copy, so all LOOPS copies share that.
 *
 * Results hold the compiled program's hash, so any change to the code must come under a new name. */
#include "measuring.h"
#include <sys/mman.h>

/* Called through a volatile pointer, the copy can be neither inlined nor dropped. */
static void *(*volatile copy)(void *, const void *, size_t) = memcpy;

static char *map(size_t size)
{
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE;
    char *start = mmap(NULL, size, PROT_READ | PROT_WRITE, flags, -1, 0);
    if (start == MAP_FAILED)
        die("mmap");
    return start;
}

int main(int argc, char **argv)
{
    if (argc != 3)
        fail("usage: tb-memcpy-warm MIB LOOPS");
    size_t size = (size_t)positive(argv[1]) * MIB;
    long loops = positive(argv[2]);
    char *source = map(size), *target = map(size);
    memset(source, 0x5a, size);
    copy(target, source, size);
    double start = now();
    for (long i = 0; i < loops; i++)
        copy(target, source, size);
    double elapsed = now() - start;
    if (target[0] != 0x5a || target[size - 1] != 0x5a)
        fail("the copy is wrong");
    printf("%.6f\n", (double)loops * (double)size / (1 << 30) / elapsed);
    return 0;
}
