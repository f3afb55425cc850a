/* To and from hushbox-kubernetes (proto/helper.h). */
#pragma once

#include "base/wire.h"
#include "proto/message.h"
#include "spec/spec.h"

#define KUBERNETES_HELPER "hushbox-kubernetes"
/* The backend's `mark`, from a sandbox's first start: its context, namespace and volume claim, a line each. */
#define KUBERNETES_MARK "cluster"

/* Each request has a kubernetes_request, and is answered by KUBERNETES_DONE. */
enum kubernetes_type {
    KUBERNETES_START = 1, /* fds: the streams, and a named sandbox's folder. Answered with kubernetes_started */
    KUBERNETES_DESCRIBE,  /* answered with the manifests, as text */
    KUBERNETES_CHECK,     /* answered with a series of kubernetes_check records */
    KUBERNETES_REMOVE,    /* removes what the sandbox's KUBERNETES_MARK names; fds: its folder */

    KUBERNETES_NOTICE, /* a text, ahead of the answer */
    KUBERNETES_DONE,
};

/* In this file, the spans that a get function fills in point into the message. */
struct kubernetes_request {
    struct span image;
    struct span digest;    /* of the image on which the guest's files were saved; or empty */
    struct span workspace; /* its path in the guest; or empty */
    bool has_claim;        /* the workspace's copy is to outlast the pod */
};

void kubernetes_put_request(struct buf *out, const struct spec *spec, const struct kubernetes_request *request);
/* Fills and compiles the zeroed `spec`. */
int kubernetes_get_request(struct reader *reader, struct spec *spec, struct kubernetes_request *out,
                           struct error *error);

/* The descriptor of the named sandbox's folder, which the message keeps; or -1 if the request came without one. */
int kubernetes_get_folder(const struct message *request);

struct kubernetes_started {
    struct span pod, image, digest;
    bool is_locked;     /* the pod has locked its own network */
    struct strv ranges; /* the cluster's own */
};

void kubernetes_put_started(struct buf *out, const struct kubernetes_started *started);
/* The caller frees `ranges`, after a failure too. */
bool kubernetes_get_started(struct reader *reader, struct kubernetes_started *out);

struct kubernetes_check {
    char name[16], detail[ERROR_MAX_BYTES];
    bool works;
};

void kubernetes_put_check(struct buf *out, const char *name, bool works, const char *detail);
/* Returns false when no check is left. */
bool kubernetes_get_check(struct reader *reader, struct kubernetes_check *out);
