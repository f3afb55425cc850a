#include "proto/job.h"

#include "base/fd.h"

#include <limits.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#define JOB_DONE (HELPER_REFUSED + 1)

/* Closes what the job was not lent, as its copy would keep a stream or a lock open after the parent has closed it. */
static int close_all_but(const int *fds, size_t count)
{
    for (int first = PROCESS_CONTROL_FD + 1;;) {
        int kept = INT_MAX;

        for (size_t i = 0; i < count; i++)
            if (fds[i] >= first)
                kept = MIN(kept, fds[i]);
        if (kept > first && close_range((unsigned)first, (unsigned)kept - 1, 0) < 0)
            return -errno;
        if (kept == INT_MAX)
            return 0;
        first = kept + 1;
    }
}

static _Noreturn void do_work(job_work *work, void *context)
{
    struct error error = { "" };
    struct buf answer = { 0 };
    int r = work(context, &answer, &error);

    if (r < 0)
        helper_refuse(PROCESS_CONTROL_FD, r, &error);
    else
        message_send(PROCESS_CONTROL_FD, JOB_DONE, buf_span(&answer), NULL, 0);
    _exit(EXIT_SUCCESS);
}

int job_start(struct job *job, job_work *work, void *context, const int *lent_fds, size_t lent_count,
              struct error *error)
{
    pid_t parent = getpid();
    int r = process_fork(&job->child.process, &job->child.fd, error);

    if (r < 0 || job->child.process.pid)
        return r;
    if (setsid() < 0 || prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != parent ||
        dup2(job->child.fd, PROCESS_CONTROL_FD) < 0 || close_all_but(lent_fds, lent_count) < 0)
        _exit(EXIT_FAILURE);
    do_work(work, context);
}

bool job_is_running(const struct job *job)
{
    return job->child.fd >= 0;
}

void job_watch(struct job *job, struct poller *poller)
{
    job->slot = poller_add(poller, job->child.fd, POLLIN);
}

int job_finish(struct job *job, struct message *answer, struct error *error)
{
    int r = helper_receive(&job->child, answer, error);

    job_kill(job);
    return r;
}

void job_cancel(const struct job *job)
{
    if (job_is_running(job))
        shutdown(job->child.fd, SHUT_WR);
}

void job_kill(struct job *job)
{
    process_kill_group(&job->child.process);
    fd_close(&job->child.fd);
    job->slot = 0;
}
