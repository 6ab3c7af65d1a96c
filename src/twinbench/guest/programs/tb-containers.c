/* tb-containers COUNT: containers started in a second, when COUNT of them start at once.
 *
 * A container has new mount, PID, network, IPC and UTS namespaces, and an overlay as its root. It
 * has started when a program from that root has written a file there. All run on until the last
 * has started; stopping them is not timed. The layers lie in a new folder below the current one. */
#include "measuring.h"

#include <ftw.h>
#include <link.h>
#include <sched.h>
#include <signal.h>
#include <sys/mount.h>
#include <sys/syscall.h>

#define NAMESPACES (CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS)

static char stack[256 * 1024] __attribute__((aligned(16)));
static char options[128];
static int started[2], may_stop[2];

static void make_folder(const char *path)
{
    if (mkdir(path, 0755) && errno != EEXIST)
        die(path);
}

static void copy_into_image(const char *from, const char *to)
{
    char path[4096], data[65536];
    snprintf(path, sizeof path, "image%s", to);
    for (char *slash = path; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        make_folder(path);
    }
    int in = open(from, O_RDONLY), out = open(path, O_WRONLY | O_CREAT, 0755);
    ssize_t count = -1;
    while (in >= 0 && out >= 0 && (count = read(in, data, sizeof data)) > 0)
        write_all(out, data, (size_t)count);
    if (count < 0 || close(in) || close(out))
        die(from);
}

/* The first object is this program. The others are its libraries and its loader. */
static int copy_object(struct dl_phdr_info *object, size_t size, void *seen)
{
    if ((*(int *)seen)++ == 0)
        copy_into_image("/proc/self/exe", "/program");
    else if (object->dlpi_name[0] == '/')
        copy_into_image(object->dlpi_name, object->dlpi_name);
    return 0;
}

/* In a user namespace, an overlay must keep its own marks in the user's attributes. */
static int is_in_user_namespace(void)
{
    unsigned long count = 0;
    FILE *map = fopen("/proc/self/uid_map", "r");
    if (!map)
        return 0;
    int is_whole = fscanf(map, "%*u %*u %lu", &count) == 1 && count == 4294967295UL;
    fclose(map);
    return !is_whole;
}

static int enter(void *folder)
{
    if (dup2(may_stop[0], 0) < 0 || dup2(started[1], 1) < 0)
        die("dup2");
    if (mkdir(folder, 0755) || chdir(folder) || mkdir("upper", 0755) || mkdir("work", 0755) ||
        mkdir("root", 0755))
        die("making the layers");
    if (mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL))
        die("making the mounts private");
    if (mount("overlay", "root", "overlay", 0, options))
        die("mounting an overlay");
    if (chdir("root") || mount("tmpfs", "dev", "tmpfs", 0, NULL))
        die("mounting /dev");
    if (syscall(SYS_pivot_root, ".", ".") || umount2(".", MNT_DETACH) || chdir("/"))
        die("changing the root");
    execl("/program", "program", "inside", (char *)NULL);
    die("starting the program");
}

static int inside(void)
{
    char byte;
    int fd = open("/written", O_WRONLY | O_CREAT | O_EXCL, 0644);
    if (fd < 0 || close(fd))
        die("writing to the overlay");
    write_all(1, "", 1);
    close(1);
    return read(0, &byte, 1) != 0;
}

/* Returns how many have started. Each closes its end of the pipe, by starting or by failing. */
static long start_all(long count)
{
    char name[24], bytes[4096];
    for (long i = 0; i < count; i++) {
        sprintf(name, "%ld", i);
        if (clone(enter, stack + sizeof stack, NAMESPACES | SIGCHLD, name) < 0) {
            perror("making namespaces");
            break;
        }
    }
    close(started[1]);
    long running = 0;
    for (ssize_t more; (more = read(started[0], bytes, sizeof bytes)) > 0;)
        running += more;
    return running;
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *at)
{
    return remove(path);
}

int main(int argc, char **argv)
{
    if (argc != 2)
        fail("usage: tb-containers COUNT");
    if (!strcmp(argv[1], "inside"))
        return inside();
    long count = positive(argv[1]);
    if (count > 4096)
        fail("at most 4096 containers can start at once");
    char folder[] = "tb-containers-XXXXXX";
    if (!mkdtemp(folder) || chdir(folder))
        die("making a folder");
    int seen = 0;
    dl_iterate_phdr(copy_object, &seen);
    make_folder("image/dev");
    /* Without `volatile`, each container that stops would flush the whole disk. */
    snprintf(options, sizeof options, "lowerdir=../image,upperdir=upper,workdir=work,volatile%s",
             is_in_user_namespace() ? ",userxattr" : "");
    if (pipe2(started, O_CLOEXEC) || pipe2(may_stop, O_CLOEXEC))
        die("pipe");

    double start = now();
    long running = start_all(count);
    double elapsed = now() - start;

    close(may_stop[1]);
    while (wait(NULL) > 0)
        ;
    if (chdir(".."))
        die("chdir");
    if (nftw(folder, remove_entry, 16, FTW_DEPTH | FTW_PHYS))
        die("removing the layers");
    if (running != count)
        return 1; /* each has said why */
    printf("%.4f\n", (double)count / elapsed);
    return 0;
}
