/* Starts scripts/send_to_wandb.py, and notices if it ends. The helper follows the run folder's files at its own pace,
 * so training never waits for it. Its standard input is a socket: it writes a byte there once it has found W&B's
 * client, and the socket's closing tells it that the launch is over, however that came about. */
#include "cmd/common/embedded.h"
#include "cmd/train/log/output.h"
#include "core/base/host.h"
#include "core/config/print.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

/* How long the helper is waited for: to find the client, and to send the last of a launch. */
enum { START_SECONDS = 5, FINISH_SECONDS = 30 };

typedef struct {
    const LogSetup *setup;
    const char *script, *log;
    pid_t process; /* 0 while there is none */
    int socket;
} Helper;

/* ---- What it is asked to do ---- */

static json_t *json_of(const Tree *tree)
{
    if (tree->kind == TREE_NULL)
        return json_null();
    if (tree->kind == TREE_SCALAR) {
        json_t *literal = strpbrk(tree->text, "\"[{") ? NULL : json_loads(tree->text, JSON_DECODE_ANY, NULL);
        return literal ? literal : json_string(tree->text);
    }
    json_t *json = tree->kind == TREE_MAP ? json_object() : json_array();
    for (const Branch *branch = tree->branches.items; branch < tree->branches.items + tree->branches.count; branch++)
        if (branch->key)
            json_object_set_new(json, branch->key, json_of(branch->value));
        else
            json_array_append_new(json, json_of(branch->value));
    return json;
}

static void print_json(FILE *out, const void *json)
{
    json_dumpf(json, out, JSON_INDENT(2));
}

/* The arguments of wandb.init. */
static bool write_request(const LogSetup *setup, const char *path, Error *error)
{
    const WandbSettings *wandb = &setup->settings->log.wandb;
    const Tree *config = NULL;
    if (!tree_parse(&config, setup->arena, config_text(setup->arena, settings_sections, setup->settings), CONFIG_FILE,
                    error))
        return false;
    json_t *tags = json_array();
    for (int64_t i = 0; i < wandb->tags.count; i++)
        json_array_append_new(tags, json_string(wandb->tags.items[i]));
    json_t *request =
        json_pack("{s:s, s:s?, s:s?, s:s?, s:o, s:o}", "project", wandb->project, "name", wandb->name, "entity",
                  wandb->entity, "group", wandb->group, "tags", tags, "config", json_of(config));
    const bool written = file_print(path, print_json, request, error);
    json_decref(request);
    return written;
}

/* ---- The process ---- */

/* In a session of its own, so that Ctrl-C reaches only ftrain and the helper still sends the last steps. */
static bool spawn(Helper *helper, const char *python, Error *error)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return error_system(error, "cannot make a socket: %s", strerror(errno));
    posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    posix_spawn_file_actions_adddup2(&files, ends[1], STDIN_FILENO);
    posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, helper->log, O_WRONLY | O_CREAT | O_APPEND, 0666);
    posix_spawn_file_actions_adddup2(&files, STDOUT_FILENO, STDERR_FILENO);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    sigset_t none;
    sigemptyset(&none);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK);
    char *const arguments[] = {(char *)python, (char *)helper->script, NULL};
    pid_t process = 0;
    const int failure = posix_spawnp(&process, python, &files, &attributes, arguments, environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&files);
    close(ends[1]);
    helper->socket = ends[0];
    helper->process = failure ? 0 : process;
    return !failure ||
           error_input(error, "cannot run %s: %s; set log.wandb.python to a Python that has the wandb package", python,
                       strerror(failure));
}

/* With the last line that it printed. */
static bool report_failure(const Helper *helper, Error *error)
{
    Mapping log;
    if (!file_map(&log, helper->log, error) || log.size == 0)
        return error_system(error, "its helper ended without a word");
    const char *text = (const char *)log.bytes, *newline = memrchr(text, '\n', (size_t)log.size - 1);
    const char *last = newline ? newline + 1 : text;
    error_system(error, "its helper ended; the last line of %s is: %.*s", helper->log,
                 (int)(text + log.size - last) - (text[log.size - 1] == '\n'), last);
    file_unmap(&log);
    return false;
}

/* Waits so long for the helper to end. Fails if it has ended badly. */
static bool await_end(Helper *helper, double seconds, Error *error)
{
    const double deadline = host_seconds() + seconds;
    int status = 0;
    while (waitpid(helper->process, &status, WNOHANG) == 0) {
        if (host_seconds() >= deadline)
            return true;
        usleep(5000);
    }
    helper->process = 0;
    return status == 0 || report_failure(helper, error);
}

/* ---- The output ---- */

static bool wandb_open(void **out, const LogSetup *setup, Error *error)
{
    if (!setup->settings->log.wandb.project)
        return true;
    Arena *arena = setup->arena;
    const char *folder = path_join(arena, setup->folder->name, "wandb");
    Helper *helper = *out = ARENA_NEW(arena, Helper, 1);
    *helper = (Helper){setup, path_join(arena, folder, "send.py"), path_join(arena, folder, "send.log"), .socket = -1};
    return folder_create(folder, error) && write_request(setup, path_join(arena, folder, "request.json"), error) &&
           file_replace(helper->script, wandb_script, (int64_t)strlen(wandb_script), error);
}

/* Only now has metrics.jsonl been cut back. */
static bool wandb_begin(void *output, Error *error)
{
    Helper *helper = output;
    if (!spawn(helper, helper->setup->settings->log.wandb.python, error))
        return false;
    char found = 0;
    const bool answered = poll(&(struct pollfd){helper->socket, POLLIN, 0}, 1, 1000 * START_SECONDS) == 1;
    return !answered || read(helper->socket, &found, 1) == 1 || await_end(helper, START_SECONDS, error);
}

static bool wandb_line(void *output, const MetricsLine *line, Error *error)
{
    (void)line;
    Helper *helper = output;
    return !helper->process || await_end(helper, 0, error);
}

static bool wandb_close(void *output, Error *error)
{
    Helper *helper = output;
    if (helper->socket >= 0)
        close(helper->socket);
    return !helper->process ||
           (await_end(helper, FINISH_SECONDS, error) &&
            (!helper->process || error_system(error, "its helper, process %d, is left to finish", helper->process)));
}

const LogOutput wandb_output = {
    .name = "log.wandb", .open = wandb_open, .begin = wandb_begin, .line = wandb_line, .close = wandb_close};
