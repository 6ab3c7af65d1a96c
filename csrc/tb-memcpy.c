/* tb-memcpy warm|first-touch MIB: GiB a second for one memcpy by the image's libc.
 *
 * A first-touch copy writes to a new mapping, so its time includes the page faults, and the
 * host's work to back any page that the guest had given up. */
#include "bench.h"
#include <string.h>
#include <sys/mman.h>

/* Called through a volatile pointer, the copy can be neither inlined nor dropped. */
static void *(*volatile copy)(void *, const void *, size_t) = memcpy;

static char *map(size_t size)
{
    char *start = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED)
        die("mmap");
    return start;
}

int main(int argc, char **argv)
{
    size_t size = (size_t)positive(argc, argv, 2) << 20;
    int warm = !strcmp(argv[1], "warm");
    if (!warm && strcmp(argv[1], "first-touch")) {
        fputs("usage: tb-memcpy warm|first-touch MIB\n", stderr);
        return 2;
    }
    char *source = map(size), *target = map(size);
    memset(source, 0x5a, size);
    if (warm)
        copy(target, source, size);
    double start = now();
    copy(target, source, size);
    double elapsed = now() - start;
    if (target[0] != 0x5a || target[size - 1] != 0x5a) {
        fputs("the copy is wrong\n", stderr);
        return 1;
    }
    printf("%.6f\n", (double)size / (1 << 30) / elapsed);
    return 0;
}
