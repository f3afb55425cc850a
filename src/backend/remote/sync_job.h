/*
 * Runs a backend's sync() as a job (proto/job.h), since a copy and a pod's save take long. The job has the connection
 * to itself, so a remote backend's attend() must not be called meanwhile.
 *
 * Of what the job changes in memory, only the guest's notes, its lists for git and the connection's progress come back.
 * So that nothing else is lost unnoticed, a job that changes any other part of the guest or its `state` fails, unless
 * it is the last.
 */
#pragma once

#include "backend/keeper.h"
#include "proto/job.h"

struct sync_job {
    struct guest *guest;
    const struct backend_keeper *backend;
    enum sync_moment moment;
    bool explains_loss; /* the backend's explain_loss() is to come first */

    struct job job;
    int result;
    struct error error;
    bool has_new_git_lists;   /* which the guest is to be given */
    struct error explanation; /* of the loss; or empty */
};

/* If no job is running when this returns, `result` is already set. */
void sync_job_start(struct sync_job *sync);
/* Collects the job's result. Call this once the job's descriptor is readable. */
void sync_job_finish(struct sync_job *sync);
