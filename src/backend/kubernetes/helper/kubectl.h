/*
 * Runs the caller's kubectl. Objects go to kubectl on its stdin. A kubeconfig can name programs for kubectl to run, and
 * files for kubectl to send, so no guest may have chosen either.
 */
#pragma once

#include "backend/kubernetes/helper/state.h"

struct kubectl_call {
    struct process process;
    int fd;       /* kubectl's stdin and stdout */
    int error_fd; /* kubectl's stderr */
    struct buf out, complaint;
};

#define KUBECTL_CALL_INIT \
    { \
        .fd = -1, .error_fd = -1 \
    }
#define WORDS(...) ((const char *const[]){ __VA_ARGS__, NULL })

/* Finds kubectl, and checks its kubeconfigs. */
int kubectl_find(struct kubernetes *kubernetes, struct error *error);
int kubectl_call_start(const struct kubernetes *kubernetes, struct kubectl_call *call, const char *const *words,
                       struct error *error);
/* Takes what is ready, without waiting. Returns 1 once both outputs have ended. */
int kubectl_call_read(struct kubectl_call *call, struct error *error);
/* Sends `input`, which may be NULL, and waits for the end. -EPERM for a refusal, and -ENOENT for a missing object. */
int kubectl_call_finish(struct kubectl_call *call, const json_t *input, struct error *error);
void kubectl_call_free(struct kubectl_call *call);
/* A call from start to finish. `out`, unless NULL, gets kubectl's output, which must be JSON. */
int kubectl(const struct kubernetes *kubernetes, const char *const *words, const json_t *input, json_t **out,
            struct error *error);
/* Takes over `objects`, which may be the NULL of a failure to make them. */
int kubectl_create(const struct kubernetes *kubernetes, json_t *objects, struct error *error);
/* Asks what the cluster would admit as the pod `asked`, and makes nothing. `out`, unless NULL, gets that pod. */
int kubectl_ask_admission(const struct kubernetes *kubernetes, json_t **out, struct error *error);
/* Puts what matters of kubectl's stderr on one line. */
void kubectl_quote(struct span complaint, struct error *out);
/* The failure that kubectl's stderr tells of, as kubectl_call_finish() returns it. */
int kubectl_explain(struct span complaint, struct error *error);
