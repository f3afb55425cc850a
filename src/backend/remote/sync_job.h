/*
 * Runs a remote backend's sync() as a job (proto/job.h), since a search of the workspace, a copy and a pod's save all
 * take long. The job has the connection to itself, so the backend's attend() must not be called meanwhile. Of what the
 * job changes in memory, the guest's notes and the `struct remote_guest` come back, and nothing else.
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
    struct error explanation; /* of the loss; or empty */
};

/* If no job is running when this returns, `result` is already set. */
void sync_job_start(struct sync_job *sync);
/* Collects the job's result. Call this once the job's descriptor is readable. */
void sync_job_finish(struct sync_job *sync);
