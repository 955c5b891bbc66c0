/* A disk that misbehaves as the environment says, for LD_PRELOAD. It says on stderr when it has.
 *
 *     DISK_FAIL_AT=N   the Nth write, sync or rename fails
 *     DISK_SPOIL_AT=N  the Nth write stores a wrong byte, and reports success
 *     DISK_SPOIL_FROM=N  so does every write from byte N of a file on
 *     DISK_ROOM=N      it is full after N bytes
 *     DISK_FREE=N      it claims to have N bytes free
 *     DISK_HOLD=FILE   writes from any thread but the main one wait while that file exists
 *     DISK_SLOW=N      its first sync of a safetensors file takes N milliseconds
 */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <unistd.h>

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

static long long setting(const char *name)
{
    const char *text = getenv(name);
    return text ? strtoll(text, NULL, 10) : LLONG_MAX;
}

static int refuse(int cause)
{
    fputs("disk: refused\n", stderr);
    errno = cause;
    return -1;
}

static bool fails(void)
{
    static atomic_llong calls;
    return ++calls == setting("DISK_FAIL_AT");
}

ssize_t pwrite(int descriptor, const void *bytes, size_t size, off_t offset)
{
    static atomic_llong used, writes;
    const char *hold = getenv("DISK_HOLD");
    while (hold && gettid() != getpid() && access(hold, F_OK) == 0)
        usleep(1000);
    const long long room = setting("DISK_ROOM") - used;
    if (fails() || room <= 0)
        return refuse(room <= 0 ? ENOSPC : EIO);
    size = (long long)size > room ? (size_t)room : size;
    used += (long long)size;
    const ssize_t written = syscall(SYS_pwrite64, descriptor, bytes, size, offset);
    if (written > 0 && (++writes == setting("DISK_SPOIL_AT") || offset >= setting("DISK_SPOIL_FROM"))) {
        fputs("disk: spoilt\n", stderr);
        syscall(SYS_pwrite64, descriptor, &(int){((const unsigned char *)bytes)[written / 2] ^ 1}, 1,
                offset + written / 2);
    }
    return written;
}

/* No test cuts the power, so nothing need really be synced. */
int fsync(int descriptor)
{
    static atomic_bool was_slow;
    char link[64], path[PATH_MAX] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    if (getenv("DISK_SLOW") && readlink(link, path, sizeof path - 1) > 0 && strstr(path, ".safetensors") &&
        !atomic_exchange(&was_slow, true)) {
        fputs("disk: slow\n", stderr);
        usleep((useconds_t)(1000 * setting("DISK_SLOW")));
    }
    return fails() ? refuse(EIO) : 0;
}

int rename(const char *from, const char *to)
{
    return fails() ? refuse(EIO) : renameat(AT_FDCWD, from, AT_FDCWD, to);
}

int statvfs(const char *path, struct statvfs *out)
{
    (void)path;
    const fsblkcnt_t bytes = (fsblkcnt_t)setting("DISK_FREE");
    *out = (struct statvfs){.f_bsize = 1, .f_frsize = 1, .f_blocks = LLONG_MAX, .f_bfree = bytes, .f_bavail = bytes};
    return 0;
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
