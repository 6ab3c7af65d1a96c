/* Shared by the C benchmarks. Each takes its size as an argument and prints one number. */
#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static inline void die(const char *what)
{
    perror(what);
    exit(1);
}

static inline double now(void)
{
    struct timespec t;
    if (clock_gettime(CLOCK_MONOTONIC, &t))
        die("clock_gettime");
    return (double)t.tv_sec + (double)t.tv_nsec / 1e9;
}

static inline long positive(int argc, char **argv, int index)
{
    char *end = "";
    long value = index < argc ? strtol(argv[index], &end, 10) : 0;
    if (value <= 0 || *end) {
        fprintf(stderr, "%s: argument %d must be a positive number\n", argv[0], index);
        exit(2);
    }
    return value;
}
