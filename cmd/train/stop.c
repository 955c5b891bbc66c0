/* The signal handlers, and the program's one mutable global. */
#include "cmd/train/stop.h"

#include "core/base/host.h"
#include "core/base/integer.h"
#include "core/world/launcher.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stddef.h>
#include <unistd.h>

/* `timeout` and some launchers signal a process and then its group. That is one request, not two. */
enum { ECHO_MILLISECONDS = 100 };

static struct {
    atomic_bool requested;
    atomic_llong insisted_at; /* when the first signal came that a second may follow up, or 0 */
    bool announces;
} heard; // NOLINT(cppcoreguidelines-avoid-non-const-global-variables)

static void note_request(int number)
{
    (void)number;
    static const char notice[] =
        "\nftrain: stopping once the work so far is saved; Ctrl-C twice quits without saving\n";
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

static void handle(sigset_t *handled, int number, void (*handler)(int))
{
    sigaction(number, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_RESTART}, NULL);
    sigaddset(handled, number);
}

static void *take_signals(void *unused)
{
    (void)unused;
    for (;;)
        pause();
    return NULL;
}

/* oneDNN's matmuls may point the stack at a buffer on the heap, where a handler's frame would overwrite what lies
 * below. So one idle thread takes the signals, and this thread and all that it starts block them. */
static void divert(const sigset_t *handled)
{
    pthread_t taker;
    if (pthread_create(&taker, NULL, take_signals, NULL) != 0)
        return;
    pthread_detach(taker);
    pthread_sigmask(SIG_BLOCK, handled, NULL);
}

void stop_listen(void)
{
    /* Schedulers warn with these. mpirun passes SIGUSR1 on and waits, whereas it kills a second after SIGTERM. */
    static const int warnings[] = {SIGUSR1, SIGUSR2, SIGXCPU};
    const Launcher launcher = launcher_find();
    /* With several ranks a notice would mislead, since their launcher also sends SIGTERM when one of them has died. */
    heard.announces = launcher.tasks == 1;
    sigset_t handled;
    sigemptyset(&handled);
    handle(&handled, SIGINT, note_or_quit);
    handle(&handled, SIGTERM, launcher.name ? note_request : note_or_quit);
    for (int i = 0; i < COUNT_OF(warnings); i++)
        handle(&handled, warnings[i], note_request);
    struct sigaction inherited;
    if (sigaction(SIGHUP, NULL, &inherited) == 0 && inherited.sa_handler != SIG_IGN) /* as under nohup */
        handle(&handled, SIGHUP, note_request);
    divert(&handled);
}

bool stop_requested(void)
{
    return heard.requested;
}
