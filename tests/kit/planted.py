"""A C program whose costs a test or a benchmark can choose."""

BUILD = "gcc -O1 -fno-omit-frame-pointer app.c -o app"


def program(lookup="1", memory="1"):
    """`lookup` multiplies that function's work, and `memory` the memory that is touched.

    Each is a C expression. At 1, `lookup` has a fifth of the time, and the whole takes some 50 ms.
    """
    return f"""#include <stdlib.h>
#include <string.h>
#define STEP(name, seed) __attribute__((noinline)) long name(long count) {{ \\
    unsigned long x = seed; \\
    while (count--) x = x * x + seed; \\
    return x; }}
STEP(parse, 3)
STEP(lookup, 5)
STEP(render, 7)
static void *(*volatile fill)(void *, int, size_t) = memset;
volatile long kept;
int main(void) {{
    size_t size = (size_t)({memory}) << 22;
    fill(malloc(size), 1, size);
    kept = parse(20000000) + lookup(8000000 * ({lookup})) + render(12000000);
    return 0;
}}
"""
