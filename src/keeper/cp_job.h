/* Has hushbox-tree do the host's end of a `cp`, with this sandbox's rules and values. See proto/cp_messages.h. */
#pragma once

#include "backend/guest.h"
#include "proto/job.h"

/* Starts a job for a CONTROL_CP request. Its answer is the body of a tree_result. */
int cp_job_start(struct job *job, struct guest *guest, const struct message *request, struct reader *body,
                 struct error *error);
