/* One repository of a registry. The login is looked for only once the registry asks for one. */
#pragma once

#include "store/ca_roots.h"
#include "image/registry/http.h"
#include "image/registry/login.h"

#include <pthread.h>

struct registry {
    const struct reference *reference;
    struct roots roots;
    /* These two are settled by the first request, which must end before a second thread makes one. */
    struct http_settings settings;
    bool has_answered;

    pthread_mutex_t lock; /* for the rest */
    bool has_looked;      /* for a login */
    struct login login;
    struct secret *authorization; /* the header's value, or NULL */
    unsigned generation;          /* of that */
};

/* One thread's connections to it. */
struct client {
    struct registry *registry;
    CURL *curl;
};

#define REGISTRY_INIT \
    { \
        .lock = PTHREAD_MUTEX_INITIALIZER \
    }
#define AUTO_REGISTRY AUTO(registry_close)
#define AUTO_CLIENT AUTO(client_close)

/* Borrows the reference and the spec. Sends nothing. */
int registry_open(struct registry *registry, const struct reference *reference, const struct spec *spec,
                  struct error *error);
void registry_close(struct registry *registry);
void client_close(struct client *client);

/* Neither verifies what it gets. */

/* By its tag or its digest. `stated`, unless NULL, gets the digest that the registry gives it, or none. */
int registry_get_manifest(struct client *client, const char *name, struct sink *sink, struct digest *stated,
                          struct error *error);
/* `url`, unless NULL, is where to look if the registry does not have it. */
int registry_get_blob(struct client *client, const struct digest *digest, const char *url, struct sink *sink,
                      struct error *error);
