/* `hushbox mcp`: one message on each line. Each request has a thread, so that a long command holds up no other. */
#include "base/fd.h"
#include "base/secret.h"
#include "cli/print.h"
#include "cli/services.h"
#include "serve/mcp.h"
#include "serve/operations.h"

#include <poll.h>
#include <signal.h>
#include <sys/queue.h>
#include <sys/signalfd.h>

#define PARSE_ERROR (-32700)
#define TOO_BUSY (-32000)
#define JOBS_MAX 64
#define JOBS_CHECK_MS 20

struct mcp_job {
    LIST_ENTRY(mcp_job) entry;
    json_t *message;
    int cancel_fds[2]; /* closing the second cancels it */
};

static struct {
    struct tenant tenant;
    pthread_mutex_t lock, output_lock;
    LIST_HEAD(, mcp_job) jobs;
    size_t job_count;
} session = { .lock = PTHREAD_MUTEX_INITIALIZER, .output_lock = PTHREAD_MUTEX_INITIALIZER };

/* Takes over `answer`, which may be NULL. */
static void send_answer(json_t *answer)
{
    pthread_mutex_lock(&session.output_lock);
    if (answer)
        service_send_line(STDOUT_FILENO, answer);
    pthread_mutex_unlock(&session.output_lock);
    json_decref(answer);
}

/* The caller holds the session's lock. */
static void end_job(struct mcp_job *job)
{
    LIST_REMOVE(job, entry);
    session.job_count--;
    close(job->cancel_fds[0]);
    fd_close(&job->cancel_fds[1]);
    json_decref(job->message);
    free(job);
}

static void *run_job(void *context)
{
    struct mcp_job *job = context;
    json_t *answer = mcp_answer(&session.tenant, job->message, job->cancel_fds[0]);

    /* A request that was cancelled gets no answer. */
    if (fd_poll(job->cancel_fds[0], 0, 0) == 0)
        send_answer(json_incref(answer));
    json_decref(answer);
    pthread_mutex_lock(&session.lock);
    end_job(job);
    pthread_mutex_unlock(&session.lock);
    return NULL;
}

static bool start_job(json_t *message)
{
    struct mcp_job *job = calloc(1, sizeof(*job));
    pthread_t thread;

    pthread_mutex_lock(&session.lock);

    bool is_started = job && session.job_count < JOBS_MAX && pipe2(job->cancel_fds, O_CLOEXEC) == 0;
    if (is_started) {
        job->message = json_incref(message);
        LIST_INSERT_HEAD(&session.jobs, job, entry);
        session.job_count++;
        if ((is_started = pthread_create(&thread, NULL, run_job, job) == 0))
            pthread_detach(thread);
        else
            end_job(job);
    } else {
        free(job);
    }
    pthread_mutex_unlock(&session.lock);
    return is_started;
}

/* Cancels the request with that id, or with NULL every request. */
static void cancel(const json_t *id)
{
    pthread_mutex_lock(&session.lock);
    for (struct mcp_job *job = LIST_FIRST(&session.jobs); job; job = LIST_NEXT(job, entry))
        if (!id || json_equal(id, json_object_get(job->message, "id")))
            fd_close(&job->cancel_fds[1]);
    pthread_mutex_unlock(&session.lock);
}

static void take_line(const char *line, size_t len)
{
    if (len == 0 || (len == 1 && line[0] == '\r'))
        return;

    struct hushbox_error error;
    json_auto_t *message = parse_json(line, len, &error);
    const char *method = json_string_value(json_object_get(message, "method"));
    const json_t *cancelled = json_object_get(json_object_get(message, "params"), "requestId");

    if (!message)
        send_answer(mcp_error(NULL, PARSE_ERROR, error.message));
    else if (method && strcmp(method, "notifications/cancelled") == 0 && cancelled)
        cancel(cancelled);
    else if (!method || strcmp(method, "tools/call") != 0 || !json_object_get(message, "id"))
        send_answer(mcp_answer(&session.tenant, message, -1));
    else if (!start_job(message))
        send_answer(mcp_error(json_object_get(message, "id"), TOO_BUSY,
                              "too many calls are under way; wait for some to finish"));
}

/* Until stdin ends, stdout's reader goes, or a signal comes. */
static void read_lines(struct pollfd *waits, size_t wait_count)
{
    static char bytes[REQUEST_MAX_BYTES];
    bool is_skipping = false;
    size_t len = 0;
    ssize_t n;

    while (poll(waits, wait_count, -1) > 0 && !waits[1].revents && !waits[2].revents &&
           (n = read(STDIN_FILENO, bytes + len, sizeof(bytes) - len)) > 0) {
        char *line = bytes, *end = bytes + len + n;

        for (char *at = bytes + len; (at = memchr(at, '\n', (size_t)(end - at))); line = ++at, is_skipping = false)
            if (!is_skipping)
                take_line(line, (size_t)(at - line));
        len = (size_t)(end - line);
        if (len == sizeof(bytes) && !is_skipping)
            send_answer(mcp_error(NULL, PARSE_ERROR, "a message is longer than 4 MiB; send less at once"));
        is_skipping |= len == sizeof(bytes);
        len = is_skipping ? 0 : len;
        memmove(bytes, line, len);
        explicit_bzero(bytes + len, (size_t)(end - bytes) - len);
    }
    take_line(bytes, len);
}

/* Requests that came before the end of the input are still answered, for as long as anyone listens. */
static void await_jobs(struct pollfd *waits, size_t wait_count)
{
    for (bool has_jobs = true; has_jobs;) {
        pthread_mutex_lock(&session.lock);
        has_jobs = session.job_count;
        pthread_mutex_unlock(&session.lock);
        if (has_jobs && poll(waits, wait_count, JOBS_CHECK_MS) > 0) {
            cancel(NULL);
            wait_count = 0;
        }
    }
}

static void remove_snapshots(struct tenant *tenant)
{
    struct tenant_call call = { .tenant = tenant };
    json_auto_t *snapshots = NULL;
    json_t *item;
    size_t i;

    tenant_list(&call, HUSHBOX_SNAPSHOT, &snapshots);
    json_array_foreach (snapshots, i, item) {
        call.name = json_string_value(json_object_get(item, "name"));
        operate_remove_snapshot(&call);
    }
}

int service_mcp(struct invocation *invocation)
{
    static struct service service;
    unsigned long long chance = 0;
    char prefix[sizeof(session.tenant.prefix)];
    sigset_t ending;
    int r = service_start(invocation, 0, &service);

    if (r == 0 && (r = random_fill(&chance, sizeof(chance))) < 0)
        service_fail(&invocation->error, r, "cannot get random bytes: %s", strerror(-r));
    if (r < 0)
        return finish(invocation, r);
    snprintf(prefix, sizeof(prefix), "mcp.%016llx.", chance);
    tenant_init(&session.tenant, &service, prefix);
    session.tenant.holds_sandboxes = true;

    sigemptyset(&ending);
    sigaddset(&ending, SIGINT);
    sigaddset(&ending, SIGTERM);
    sigaddset(&ending, SIGHUP);
    pthread_sigmask(SIG_BLOCK, &ending, NULL);

    struct pollfd waits[] = { { STDIN_FILENO, POLLIN, 0 },
                              { .fd = STDOUT_FILENO },
                              { signalfd(-1, &ending, SFD_CLOEXEC), POLLIN, 0 } };
    read_lines(waits, COUNT(waits));
    await_jobs(waits + 1, COUNT(waits) - 1);
    tenant_forget(&session.tenant, NULL);
    remove_snapshots(&session.tenant);
    return EXIT_SUCCESS;
}
