/*
 * Work that may take long, done in a fork so that the loop of a program without threads need not wait for it. The loop
 * starts a job, watches its descriptor, and then finishes, cancels or kills it.
 *
 * The fork dies with its parent. It has no secret's value (base/secret.h), and only the descriptors that it is lent.
 */
#pragma once

#include "base/poller.h"
#include "proto/helper.h"

struct job {
    struct helper child; /* from HELPER_INIT(), with what messages call the job */
    poller_slot slot;
};

/* Runs in the fork. What it adds to `answer`, or its failure, is what job_finish() returns. */
typedef int job_work(void *context, struct buf *answer, struct error *error);

/* Forks, and runs `work`. Negative entries of `lent_fds` are ignored, and no entry may be PROCESS_CONTROL_FD. */
int job_start(struct job *job, job_work *work, void *context, const int *lent_fds, size_t lent_count,
              struct error *error);
bool job_is_running(const struct job *job);
void job_watch(struct job *job, struct poller *poller);
/* For when the job's `slot` is ready. Takes the answer, and leaves no process of the job. */
int job_finish(struct job *job, struct message *answer, struct error *error);
/* Asks the work to give up, by a hang-up of its PROCESS_CONTROL_FD. The job still has to be finished. */
void job_cancel(const struct job *job);
/* Kills the job's process and all of its process group, and reaps the process. */
void job_kill(struct job *job);
