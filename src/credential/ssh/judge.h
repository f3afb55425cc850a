/* Decides what the caller's agent may sign for a guest. Does no I/O, and keeps nothing, so it can be asked again. */
#pragma once

#include "credential/ssh/signature.h"
#include "spec/spec.h"
#include "spec/ssh_server.h"

struct ssh_question {
    const struct spec *spec;
    struct span binding; /* the first binding message of the guest's connection, whatever became of it; or empty */
    uint64_t now_seconds;
};

struct ssh_verdict {
    const char *secret_name;  /* of the kind that the request is for; NULL if it is for neither */
    struct ssh_server server; /* that has proved who it is; zeroed if none has */
    char user[SSH_USER_MAX_BYTES + 1];
    struct ssh_fingerprint key;
    struct error refusal;
};

/* Whether a server of --ssh-agent has signed the binding. */
bool ssh_judge_binding(const struct ssh_question *question);
/* Whether a request for a signature may go to the agent. Fills `out` either way. */
bool ssh_judge_request(const struct ssh_question *question, struct span message, struct ssh_verdict *out);
/* Whether the guest is shown one of the agent's keys. */
bool ssh_judge_listed_key(const struct spec *spec, struct span key);
