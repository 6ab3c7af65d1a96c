/* Work on files in a folder, which it leaves as it was.
 *
 * tb-files FOLDER write MIB          MiB/s for writing a new file, up to the end of fsync
 * tb-files FOLDER read MIB           MiB/s for reading a file that is not in the guest's cache
 * tb-files FOLDER small COUNT        files/s for creating, reading and removing files of 4 KiB
 * tb-files FOLDER scan COUNT PASSES  files/s for listing such files, with an lstat of each */
#include "measuring.h"

#include <dirent.h>

#define SMALL_BYTES 4096
#define FILES_IN_A_FOLDER 100

static char block[MIB];
static char name[] = "tb-files-XXXXXX"; /* of the large file, or the top folder of the small ones */

static int opened(const char *path, int flags)
{
    int fd = open(path, flags, 0644);
    if (fd < 0)
        die(path);
    return fd;
}

static void finish(int fd)
{
    if (close(fd))
        die("close");
}

/* What one sample leaves for the disk to do must not slow the next. Not every shared folder can
 * do this, and it is never timed. */
static void settle(void)
{
    int fd = opened(".", O_RDONLY);
    fsync(fd);
    finish(fd);
}

static double write_large(long mib)
{
    double start = now();
    int fd = mkstemp(name);
    if (fd < 0)
        die("mkstemp");
    for (long i = 0; i < mib; i++) {
        memcpy(block, &i, sizeof i);
        write_all(fd, block, MIB);
    }
    if (fsync(fd))
        die("fsync");
    finish(fd);
    return now() - start;
}

static double read_large(long mib)
{
    int fd = opened(name, O_RDONLY);
    if ((errno = posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED)))
        die("dropping the file from the cache");
    double start = now();
    for (long i = 0; i < mib; i++) {
        read_all(fd, block, MIB);
        if (memcmp(block, &i, sizeof i))
            fail("the file does not hold what was written");
    }
    double elapsed = now() - start;
    finish(fd);
    return elapsed;
}

static const char *folder_of(long file)
{
    static char path[64];
    snprintf(path, sizeof path, "%s/%ld", name, file / FILES_IN_A_FOLDER);
    return path;
}

static const char *path_of(long file)
{
    static char path[96];
    snprintf(path, sizeof path, "%s/%ld", folder_of(file), file);
    return path;
}

static void create_small(long count)
{
    if (!mkdtemp(name))
        die("mkdtemp");
    for (long i = 0; i < count; i++) {
        if (i % FILES_IN_A_FOLDER == 0 && mkdir(folder_of(i), 0755))
            die("mkdir");
        int fd = opened(path_of(i), O_WRONLY | O_CREAT | O_EXCL);
        write_all(fd, block, SMALL_BYTES);
        finish(fd);
    }
}

static void read_small(long count)
{
    for (long i = 0; i < count; i++) {
        int fd = opened(path_of(i), O_RDONLY);
        read_all(fd, block, SMALL_BYTES);
        finish(fd);
    }
}

static void remove_small(long count)
{
    for (long i = count - 1; i >= 0; i--)
        if (unlink(path_of(i)) || (i % FILES_IN_A_FOLDER == 0 && rmdir(folder_of(i))))
            die("removing a file");
    if (rmdir(name))
        die("rmdir");
}

static void scan_small(long count)
{
    long seen = 0;
    for (long i = 0; i < count; i += FILES_IN_A_FOLDER) {
        char path[512];
        size_t length = (size_t)sprintf(path, "%s/", folder_of(i));
        DIR *folder = opendir(path);
        if (!folder)
            die("opendir");
        for (struct dirent *entry; (entry = readdir(folder));) {
            struct stat info;
            if (entry->d_name[0] == '.')
                continue;
            strcpy(path + length, entry->d_name);
            if (lstat(path, &info))
                die("lstat");
            seen += info.st_size == SMALL_BYTES;
        }
        closedir(folder);
    }
    if (seen != count)
        fail("the folders do not hold the files that were written");
}

static double large(long mib, int reads)
{
    double elapsed = write_large(mib);
    if (reads)
        elapsed = read_large(mib);
    if (unlink(name))
        die("unlink");
    return (double)mib / elapsed;
}

static double small(long count)
{
    double start = now();
    create_small(count);
    read_small(count);
    remove_small(count);
    return (double)count / (now() - start);
}

static double scan(long count, long passes)
{
    create_small(count);
    double start = now();
    for (long i = 0; i < passes; i++)
        scan_small(count);
    double elapsed = now() - start;
    remove_small(count);
    return (double)count * (double)passes / elapsed;
}

int main(int argc, char **argv)
{
    double rate;
    if (argc > 1 && chdir(argv[1]))
        die(argv[1]);
    fill(block, sizeof block);
    if (argc == 4 && !strcmp(argv[2], "write"))
        rate = large(positive(argv[3]), 0);
    else if (argc == 4 && !strcmp(argv[2], "read"))
        rate = large(positive(argv[3]), 1);
    else if (argc == 4 && !strcmp(argv[2], "small"))
        rate = small(positive(argv[3]));
    else if (argc == 5 && !strcmp(argv[2], "scan"))
        rate = scan(positive(argv[3]), positive(argv[4]));
    else
        fail("usage: tb-files FOLDER write MIB | read MIB | small COUNT | scan COUNT PASSES");
    settle();
    printf("%.4f\n", rate);
    return 0;
}
