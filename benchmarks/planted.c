/* A library for LD_PRELOAD that makes the standard suite's programs do real, extra work.
 * MORE_CALLS, MORE_PIPE, MORE_COPY and MORE_TOUCH each say how much: 0.37 is 37% more. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

static double more_calls, more_pipe, more_copy, more_touch, owed;
static long (*found)(long, ...);
/* Other libraries' constructors may call us before ours has run. */
#define real_syscall (found ? found : (found = dlsym(RTLD_NEXT, "syscall")))

static double wanted(const char *variable, const char *word, int argc, char **argv)
{
    for (int at = 0; at < argc; at++)
        if (getenv(variable) && strstr(argv[at], word))
            return atof(getenv(variable));
    return 0;
}

__attribute__((constructor)) static void start(int argc, char **argv)
{
    more_calls = wanted("MORE_CALLS", "getppid", 1, argv) + wanted("MORE_CALLS", "basic", argc, argv);
    more_pipe = wanted("MORE_PIPE", "pipe", argc, argv);
    more_copy = wanted("MORE_COPY", "default", argc, argv); /* only perf's memcpy */
    more_touch = wanted("MORE_TOUCH", "first-touch", argc, argv);
}

static int is_due(double more)
{
    owed += more;
    return owed >= 1 && owed--;
}

pid_t getppid(void)
{
    if (is_due(more_calls))
        real_syscall(SYS_getppid);
    return real_syscall(SYS_getppid);
}

/* Declared under another name, since libc's own takes any number of arguments. */
long any_call(long number, long a, long b, long c, long d, long e, long f) __asm__("syscall");
long any_call(long number, long a, long b, long c, long d, long e, long f)
{
    return number == SYS_getppid ? getppid() : real_syscall(number, a, b, c, d, e, f);
}

/* Both ends of a pipe count their round trips alike, so they repeat the same ones. */
static long transfer(long call, int file, const void *data, size_t size)
{
    static long first_call = -1, first_file;
    long done = real_syscall(call, file, data, size);
    if (!more_pipe || size > sizeof(int))
        return done;
    if (first_call < 0 || first_call == call) {
        first_call = call, first_file = file;
    } else if (is_due(more_pipe)) {
        real_syscall(first_call, first_file, data, size);
        real_syscall(call, file, data, size);
    }
    return done;
}

ssize_t read(int file, void *data, size_t size)
{
    return transfer(SYS_read, file, data, size);
}

ssize_t write(int file, const void *data, size_t size)
{
    return transfer(SYS_write, file, data, size);
}

void *memcpy(void *target, const void *source, size_t size)
{
    if (size >= 1 << 20) {
        memmove(target, source, size * more_copy);
        for (double left = more_touch; left > 0; left--) {
            void *fresh = mmap(0, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
            memmove(fresh, source, left < 1 ? size * left : size);
        }
    }
    return memmove(target, source, size);
}
