/* The signal handlers, and the program's one mutable global. */
#include "cmd/train/stop.h"

#include "core/base/host.h"
#include "core/base/integer.h"
#include "core/world/launcher.h"

#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <stddef.h>
#include <unistd.h>

/* `timeout` and some launchers signal a process and then its group. That is one request, not two. */
enum { ECHO_MILLISECONDS = 100 };

/* Any thread may be the one to take a signal. */
static struct {
    atomic_bool requested;
    atomic_llong insisted_at; /* when the first signal came that a second may follow up, or 0 */
    bool announces;
} heard; // NOLINT(cppcoreguidelines-avoid-non-const-global-variables)

static void note_request(int number)
{
    (void)number;
    static const char notice[] = "\nftrain: stopping once the next step is saved; Ctrl-C twice quits without saving\n";
    const int cause = errno;
    if (!atomic_exchange(&heard.requested, true) && heard.announces)
        (void)!write(STDERR_FILENO, notice, sizeof notice - 1);
    errno = cause;
}

static void note_or_quit(int number)
{
    const long long now = 1 + (long long)(1000 * host_seconds());
    long long first = 0;
    if (!atomic_compare_exchange_strong(&heard.insisted_at, &first, now) && now - first > ECHO_MILLISECONDS) {
        signal(number, SIG_DFL);
        raise(number);
    }
    note_request(number);
}

static void handle(int number, void (*handler)(int))
{
    sigaction(number, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_RESTART}, NULL);
}

void stop_listen(void)
{
    /* Schedulers warn with these. mpirun passes SIGUSR1 on and waits, whereas it kills a second after SIGTERM. */
    static const int warnings[] = {SIGUSR1, SIGUSR2, SIGXCPU};
    const Launcher launcher = launcher_find();
    /* With several ranks a notice would mislead, since their launcher also sends SIGTERM when one of them has died. */
    heard.announces = launcher.tasks == 1;
    handle(SIGINT, note_or_quit);
    handle(SIGTERM, launcher.name ? note_request : note_or_quit);
    for (int i = 0; i < COUNT_OF(warnings); i++)
        handle(warnings[i], note_request);
    struct sigaction inherited;
    if (sigaction(SIGHUP, NULL, &inherited) == 0 && inherited.sa_handler != SIG_IGN) /* as under nohup */
        handle(SIGHUP, note_request);
}

bool stop_requested(void)
{
    return heard.requested;
}
