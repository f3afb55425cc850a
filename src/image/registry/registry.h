/* One repository of a registry. The login is looked for only once the registry asks for one. */
#pragma once

#include "image/registry/http.h"
#include "image/registry/login.h"
#include "store/ca_roots.h"

#include <pthread.h>

struct registry {
    const struct reference *reference;
    struct roots roots;
    /* `settings` and `has_answered` are settled by the first request, which must end before another thread sends. */
    struct http_settings settings;
    bool has_answered;

    pthread_mutex_t lock; /* for the fields below */
    bool has_looked;      /* whether the login has been looked for */
    struct login login;
    struct secret *authorization; /* the header's value, or NULL */
    unsigned generation;          /* counts the renewals of `authorization` */
};

/* One thread's connections to a registry. */
struct registry_client {
    struct registry *registry;
    CURL *curl;
};

#define REGISTRY_INIT ((struct registry){ .lock = PTHREAD_MUTEX_INITIALIZER })
#define AUTO_REGISTRY AUTO(registry_close)
#define AUTO_REGISTRY_CLIENT AUTO(registry_client_close)

/* Borrows the reference and the spec. Sends nothing. */
int registry_open(struct registry *registry, const struct reference *reference, const struct spec *spec,
                  struct error *error);
void registry_close(struct registry *registry);
void registry_client_close(struct registry_client *client);

/* The two functions below verify nothing that they fetch; the caller checks the digests. */

/* `name` is a tag or a digest. `stated`, unless NULL, gets the digest that the registry states, or none. */
int registry_get_manifest(struct registry_client *client, const char *name, struct http_sink *sink,
                          struct image_digest *stated, struct error *error);
/* `url`, unless NULL, is where to look if the registry does not have the blob. */
int registry_get_blob(struct registry_client *client, const struct image_digest *digest, const char *url,
                      struct http_sink *sink, struct error *error);
