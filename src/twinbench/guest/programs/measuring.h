/* What the programs of the `everyday` suite share.
 *
 * Results hold each compiled program's hash. So a change to the code here, or in a program that
 * includes this file, must come under a new name. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define MIB (1L << 20)

static inline _Noreturn void die(const char *what)
{
    perror(what);
    exit(1);
}

static inline _Noreturn void fail(const char *message)
{
    fprintf(stderr, "%s\n", message);
    exit(1);
}

static inline double now(void)
{
    struct timespec t;
    if (clock_gettime(CLOCK_MONOTONIC, &t))
        die("clock_gettime");
    return (double)t.tv_sec + (double)t.tv_nsec / 1e9;
}

static inline long positive(const char *text)
{
    char *end;
    long number = strtol(text, &end, 10);
    if (number <= 0 || number > 1000000000 || *end) {
        fprintf(stderr, "'%s' is not a whole number from 1 to 1000000000\n", text);
        exit(2);
    }
    return number;
}

static inline void write_all(int fd, const char *data, size_t size)
{
    for (ssize_t count; size; data += count, size -= (size_t)count)
        if ((count = write(fd, data, size)) < 0)
            die("write");
}

static inline void read_all(int fd, char *data, size_t size)
{
    for (ssize_t count; size; data += count, size -= (size_t)count) {
        if ((count = read(fd, data, size)) < 0)
            die("read");
        if (count == 0)
            fail("the data ended early");
    }
}

/* Bytes that no layer below can compress, or store as a hole. */
static inline void fill(char *data, size_t size)
{
    unsigned long long state = 1;
    for (size_t i = 0; i < size; i++) {
        state = state * 6364136223846793005ULL + 1442695040888963407ULL;
        data[i] = (char)(state >> 56);
    }
}
