/* The standard streams, and the signals that files and pipes raise. */
#include "cmd/common/process.h"

#include "core/base/escape.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* The thread that takes this was copying from a mapping, and so holds none of the C library's locks. */
static void report_lost_page(int number, siginfo_t *fault, void *context)
{
    (void)context;
    const uintptr_t address = (uintptr_t)fault->si_addr;
    FILE *maps = fopen("/proc/self/maps", "re");
    char line[PATH_MAX + 128];
    while (maps && fault->si_code == BUS_ADRERR && fgets(line, sizeof line, maps)) {
        char *rest = line;
        const uintptr_t begin = strtoull(rest, &rest, 16), end = strtoull(rest + 1, &rest, 16);
        if (address < begin || address >= end || !strchr(rest, '/'))
            continue;
        print_escaped(stderr, "ftrain: a file was cut short or lost while it was being read: ");
        print_escaped(stderr, strchr(rest, '/'));
        _exit(FAULT_SYSTEM);
    }
    signal(number, SIG_DFL);
    raise(number);
}

void process_prepare(void)
{
    /* The next file to be opened would take a closed stream's number, and get what is printed. */
    for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; stream++)
        if (fcntl(stream, F_GETFD) < 0)
            (void)!open("/dev/null", O_RDWR); // NOLINT(android-cloexec-open)
    /* Ctrl-C on `ftrain train ... 2>&1 | tee log` ends the reader too, which must not cost the checkpoint. */
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    sigaction(SIGBUS, &(struct sigaction){.sa_sigaction = report_lost_page, .sa_flags = SA_SIGINFO}, NULL);
}

void process_print_path(const char *path)
{
    Arena arena = {0};
    puts(isatty(STDOUT_FILENO) ? escape_line(&arena, path) : path);
    arena_free(&arena);
}

bool process_flush(Error *error)
{
    if (fflush(stdout) == 0 && !ferror(stdout))
        return true;
    const int cause = errno;
    struct stat status;
    const bool hung_up = cause == EIO && fstat(STDOUT_FILENO, &status) == 0 && S_ISCHR(status.st_mode);
    return cause == EPIPE || hung_up || error_system(error, "cannot write to stdout: %s", strerror(cause));
}
