#include "image/registry/registry.h"

#include "base/json.h"
#include "image/caller.h"
#include "image/limits.h"
#include "image/registry/fetch.h"
#include "image/registry/token.h"

#include <stdio.h>

#define HUB_HOST "registry-1.docker.io"
#define ACCEPTED MEDIA_INDEX ", " MEDIA_MANIFEST ", " MEDIA_DOCKER_INDEX ", " MEDIA_DOCKER_MANIFEST
#define URL_BYTES (2 * REFERENCE_MAX_BYTES)

static void make_url(const struct registry *registry, bool is_tls, const char *kind, const char *name, char *out)
{
    const struct reference *reference = registry->reference;
    bool is_hub = strcmp(reference->registry, REFERENCE_DEFAULT_REGISTRY) == 0;

    snprintf(out, URL_BYTES, "%s://%s/v2/%s/%s/%s", is_tls ? "https" : "http", is_hub ? HUB_HOST : reference->registry,
             reference->repository, kind, name);
}

static int choose_scheme(struct registry *registry, bool is_tls, struct error *error)
{
    char url[URL_BYTES];

    make_url(registry, is_tls, "tags", "list", url);
    if (!origin_parse(url, &registry->settings.registry))
        return error_refuse(error, "%s is not a registry's address; write HOST[:PORT]", registry->reference->registry);
    return 0;
}

int registry_open(struct registry *registry, const struct reference *reference, const struct spec *spec,
                  struct error *error)
{
    int r;

    if (curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK)
        return error_refuse(error, "cannot start libcurl; check OpenSSL's configuration");
    if ((r = roots_read(spec, &registry->roots, error)) < 0)
        return r;
    registry->reference = reference;
    registry->settings = (struct http_settings){ .spec = spec, .roots = buf_span(&registry->roots.all) };
    return choose_scheme(registry, true, error);
}

void registry_close(struct registry *registry)
{
    roots_free(&registry->roots);
    login_free(&registry->login);
    secret_free(TAKE(registry->authorization));
}

void client_close(struct client *client)
{
    curl_easy_cleanup(TAKE(client->curl));
}

/* A public image needs no login, so one that cannot be had is only remarked on. */
static int look_for_login(struct registry *registry, struct error *error)
{
    struct error why;

    if (registry->has_looked)
        return 0;
    registry->has_looked = true;
    if (login_find(registry->settings.spec, registry->reference->registry, &registry->login, &why) == 0)
        return 0;
    login_free(&registry->login);
    error_format_before(&why, "going on without a login");
    caller_notice(&why);
    return caller_check(error);
}

/* Returns 1 if there is a new authorization. The caller holds the lock. */
static int renew(struct client *client, struct http_response *response, struct error *error)
{
    struct registry *registry = client->registry;
    AUTO_CHALLENGE struct challenge challenge = response->challenge;
    AUTO_BUF struct buf value = { 0 };
    int r;

    response->challenge = (struct challenge){ 0 };
    if ((r = look_for_login(registry, error)) < 0 ||
        (r = token_answer(client, &challenge, &value, response, error)) < 0)
        return r;
    if (value.failed || buf_len(&value) == 0)
        return value.failed ? error_memory(error) : 0;
    secret_free(TAKE(registry->authorization));
    if ((r = secret_new(buf_span(&value), &registry->authorization)) < 0)
        return error_set(error, r, "keep the login in locked memory; raise 'ulimit -l'");
    registry->generation++;
    return 1;
}

static int send_authorized(struct client *client, struct http_request request, unsigned *generation,
                           struct http_response *response, struct error *error)
{
    struct registry *registry = client->registry;
    AUTO_BUF struct buf value = { 0 };

    pthread_mutex_lock(&registry->lock);
    if (registry->authorization)
        buf_add(&value, secret_expose(registry->authorization));
    *generation = registry->generation;
    pthread_mutex_unlock(&registry->lock);
    if (value.failed)
        return error_memory(error);
    request.authorization = buf_span(&value);
    return fetch(&client->curl, &registry->settings, &request, false, response, error);
}

/* Only the registry's own challenge is met, and not that of a server to which it redirects. */
static bool is_challenge(const struct registry *registry, const struct http_response *response)
{
    return response->status == 401 && origin_equal(&response->from, &registry->settings.registry);
}

/* HTTPS comes first on loopback too, and a certificate that does not verify is no reason to do without. */
static int send_first(struct client *client, struct http_request request, const char *plain_url,
                      struct http_response *response, struct error *error)
{
    struct registry *registry = client->registry;
    bool is_local = origin_is_loopback(&registry->settings.registry);
    int r = fetch(&client->curl, &registry->settings, &request, is_local, response, error);
    bool is_plain = response->lacks_tls || (!strchr(registry->reference->registry, ':') && r == -ECONNREFUSED);

    registry->has_answered = true;
    if (r == 0 || !is_local || !is_plain || !origin_equal(&response->from, &registry->settings.registry))
        return r;
    request.url = plain_url;
    r = choose_scheme(registry, false, error);
    return r < 0 ? r : fetch(&client->curl, &registry->settings, &request, false, response, error);
}

static int get(struct client *client, const char *kind, const char *name, struct http_request request,
               struct http_response *response, struct error *error)
{
    struct registry *registry = client->registry;
    char secure_url[URL_BYTES], plain_url[URL_BYTES];
    unsigned generation = 0;
    uint64_t taken;
    int r;

    make_url(registry, true, kind, name, secure_url);
    make_url(registry, false, kind, name, plain_url);
    request.url = registry->settings.registry.is_tls ? secure_url : plain_url;
    r = registry->has_answered ? send_authorized(client, request, &generation, response, error)
                               : send_first(client, request, plain_url, response, error);
    request.url = registry->settings.registry.is_tls ? secure_url : plain_url;

    /* A token may expire more than once during a long download. */
    do {
        if (r < 0 || !is_challenge(registry, response))
            return r;
        pthread_mutex_lock(&registry->lock);
        r = generation == registry->generation ? renew(client, response, error) : 1;
        pthread_mutex_unlock(&registry->lock);
        if (r <= 0)
            return r;
        taken = request.sink->taken;
        r = send_authorized(client, request, &generation, response, error);
    } while (request.sink->taken - taken >= LIMIT_HEADWAY_BYTES);
    return r;
}

static bool echoes_login(const struct registry *registry, struct span text)
{
    struct span token = registry->authorization ? secret_expose(registry->authorization) : SPAN("");

    span_next(&token, ' ');
    return login_shows_in(&registry->login, text) || (token.len && span_contains(text, token));
}

static int explain(struct registry *registry, const struct http_response *response, const char *what,
                   struct error *error)
{
    AUTO_JSON json_t *body = json_parse(buf_span(&response->complaint));
    struct span said = json_text(json_array_get(json_object_get(body, "errors"), 0), "message");
    const char *host = registry->reference->registry;
    char answer[512];

    pthread_mutex_lock(&registry->lock);
    bool has_login = login_exists(&registry->login), quotes = said.len && !echoes_login(registry, said);
    pthread_mutex_unlock(&registry->lock);

    snprintf(answer, sizeof(answer), "%s answers %ld%s%.200s%s", origin_text(&response->from.at).text, response->status,
             quotes ? ", \"" : "", quotes ? said.data : "", quotes ? "\"" : "");
    switch (response->status) {
    case 401:
    case 403:
        return error_report(error, -EACCES, "%s (%s); check the name, or run 'docker login %s'",
                            has_login ? "the login is refused, or the image does not exist"
                                      : "the image needs a login, or does not exist",
                            answer, host);
    case 404:
        return error_report(error, -ENOENT, "%s is not found (%s); check the name and the tag", what, answer);
    case 429:
        return error_report(error, -EBUSY, "too many pulls (%s); try again later, or run 'docker login %s'", answer,
                            host);
    default:
        return error_report(error, -EIO, "cannot fetch %s (%s); try again later", what, answer);
    }
}

int registry_get_manifest(struct client *client, const char *name, struct sink *sink, struct digest *stated,
                          struct error *error)
{
    AUTO_RESPONSE struct http_response response = { 0 };
    int r = get(client, "manifests", name, (struct http_request){ .accept = ACCEPTED, .sink = sink }, &response, error);

    if (stated)
        *stated = response.digest;
    return r < 0 || http_is_success(&response) ? r : explain(client->registry, &response, "the image", error);
}

int registry_get_blob(struct client *client, const struct digest *digest, const char *url, struct sink *sink,
                      struct error *error)
{
    AUTO_RESPONSE struct http_response response = { 0 };
    struct http_request request = { .url = url, .sink = sink };
    int r = get(client, "blobs", digest->text, request, &response, error);

    if (r == 0 && response.status == 404 && url)
        r = fetch(&client->curl, &client->registry->settings, &request, false, &response, error);
    return r < 0 || http_is_success(&response) ? r : explain(client->registry, &response, "a part of the image", error);
}
