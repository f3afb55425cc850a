#include "image/registry/registry.h"

#include "base/encoding.h"
#include "base/json.h"
#include "image/caller.h"
#include "image/limits.h"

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

void registry_client_close(struct registry_client *client)
{
    curl_easy_cleanup(TAKE(client->curl));
}

static void add_basic(struct buf *out, const struct login *login)
{
    if (!login->basic)
        return;
    buf_add_string(out, "Basic ");
    base64_encode(out, secret_expose(login->basic));
}

static int add_bearer(struct buf *out, struct span token, struct error *error)
{
    bool is_valid = token.len && token.len <= SECRET_MAX_BYTES;

    for (size_t i = 0; i < token.len; i++)
        is_valid &= token.data[i] > ' ' && token.data[i] <= '~';
    if (!is_valid)
        return error_refuse(error, "the registry's token is missing or malformed; tell whoever runs the registry");
    buf_printf(out, "Bearer %.*s", SPAN_ARG(token));
    return 0;
}

static void add_parameter(struct buf *out, const char *name, struct span value)
{
    if (value.len == 0)
        return;
    buf_printf(out, "%s%s=", buf_len(out) ? "&" : "", name);
    percent_encode(out, value);
}

/* Adds the service and the scopes. A form has all scopes in one parameter, and a query has a parameter for each. */
static void add_scopes(struct buf *out, const struct challenge *challenge, const char *repository, bool is_form)
{
    AUTO_BUF struct buf own = { 0 };

    buf_printf(&own, "repository:%s:pull", repository);
    out->failed |= own.failed;
    add_parameter(out, "service", buf_span(&challenge->service));
    for (struct span scopes = buf_span(buf_len(&challenge->scope) ? &challenge->scope : &own); scopes.len;)
        add_parameter(out, "scope", span_next(&scopes, is_form ? '\0' : ' '));
}

/* Asks for a token: with an `identity` token by OAuth's POST, and otherwise by GET. */
static int ask_token_service(struct registry_client *client, const struct challenge *challenge,
                             const struct secret *identity, struct buf *out, struct http_response *response,
                             struct error *error)
{
    const struct registry *registry = client->registry;
    AUTO_BUF struct buf url = { 0 };
    AUTO_BUF struct buf parameters = { 0 };
    AUTO_BUF struct buf basic = { 0 };
    struct http_sink sink = { .document = out, .max_bytes = LIMIT_LOGIN_BYTES };

    buf_add(&url, buf_span(&challenge->realm));
    add_scopes(&parameters, challenge, registry->reference->repository, identity);
    if (identity) {
        add_parameter(&parameters, "client_id", SPAN("hushbox"));
        add_parameter(&parameters, "grant_type", SPAN("refresh_token"));
        add_parameter(&parameters, "refresh_token", secret_expose(identity));
    } else {
        buf_printf(&url, "%c%s", span_has(buf_span(&url), '?') ? '&' : '?', buf_string(&parameters));
        add_basic(&basic, &registry->login);
    }
    if (url.failed || parameters.failed || basic.failed)
        return error_memory(error);

    struct http_request request = { .url = buf_string(&url),
                                    .authorization = buf_span(&basic),
                                    .form = identity ? buf_span(&parameters) : SPAN(""),
                                    .sink = &sink };
    return http_fetch(&client->curl, &registry->settings, &request, false, response, error);
}

/*
 * Appends the value of an Authorization header, or nothing if there is none to be had. `response` is then what the
 * token service said, if it was asked. The caller holds the registry's lock.
 */
static int answer_challenge(struct registry_client *client, const struct challenge *challenge, struct buf *out,
                            struct http_response *response, struct error *error)
{
    const struct login *login = &client->registry->login;
    AUTO_BUF struct buf text = { 0 };

    if (challenge->scheme == SCHEME_BASIC)
        add_basic(out, login);
    if (challenge->scheme != SCHEME_BEARER)
        return 0;
    if (login->token)
        return add_bearer(out, secret_expose(login->token), error);

    int r = ask_token_service(client, challenge, login->identity_token, &text, response, error);
    /* Not every token service knows OAuth, so fall back to GET. */
    if (r == 0 && login->identity_token && (response->status == 404 || response->status == 405))
        r = ask_token_service(client, challenge, NULL, &text, response, error);
    if (r < 0 || !http_is_success(response))
        return r;

    AUTO_JSON json_t *answer = json_parse(buf_span(&text));
    return add_bearer(out, json_text(answer, json_text(answer, "token").len ? "token" : "access_token"), error);
}

/* A public image needs no login, so a failure to get the login is only a notice. */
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
static int renew(struct registry_client *client, struct http_response *response, struct error *error)
{
    struct registry *registry = client->registry;
    AUTO_CHALLENGE struct challenge challenge = response->challenge;
    AUTO_BUF struct buf value = { 0 };
    int r;

    response->challenge = (struct challenge){ 0 };
    if ((r = look_for_login(registry, error)) < 0 ||
        (r = answer_challenge(client, &challenge, &value, response, error)) < 0)
        return r;
    if (value.failed || buf_len(&value) == 0)
        return value.failed ? error_memory(error) : 0;
    secret_free(TAKE(registry->authorization));
    if ((r = secret_new(buf_span(&value), &registry->authorization)) < 0)
        return error_set(error, r, "keep the login in locked memory; raise 'ulimit -l'");
    registry->generation++;
    return 1;
}

static int send_authorized(struct registry_client *client, struct http_request request, unsigned *generation,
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
    return http_fetch(&client->curl, &registry->settings, &request, false, response, error);
}

/* Only the registry's own challenge is met, and not that of a server to which it redirects. */
static bool is_challenge(const struct registry *registry, const struct http_response *response)
{
    return response->status == 401 && origin_equal(&response->from, &registry->settings.registry);
}

/* Tries HTTPS first, even on loopback. A certificate that does not verify is no reason to fall back to HTTP. */
static int send_first(struct registry_client *client, struct http_request request, const char *plain_url,
                      struct http_response *response, struct error *error)
{
    struct registry *registry = client->registry;
    bool is_local = origin_is_loopback(&registry->settings.registry);
    int r = http_fetch(&client->curl, &registry->settings, &request, is_local, response, error);
    bool is_plain = response->lacks_tls || (!strchr(registry->reference->registry, ':') && r == -ECONNREFUSED);

    registry->has_answered = true;
    if (r == 0 || !is_local || !is_plain || !origin_equal(&response->from, &registry->settings.registry))
        return r;
    request.url = plain_url;
    r = choose_scheme(registry, false, error);
    return r < 0 ? r : http_fetch(&client->curl, &registry->settings, &request, false, response, error);
}

static int get(struct registry_client *client, const char *kind, const char *name, struct http_request request,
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
    AUTO_JSON json_t *body = json_parse(buf_span(&response->error_body));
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

int registry_get_manifest(struct registry_client *client, const char *name, struct http_sink *sink,
                          struct image_digest *stated, struct error *error)
{
    AUTO_RESPONSE struct http_response response = { 0 };
    int r = get(client, "manifests", name, (struct http_request){ .accept = ACCEPTED, .sink = sink }, &response, error);

    if (stated)
        *stated = response.digest;
    return r < 0 || http_is_success(&response) ? r : explain(client->registry, &response, "the image", error);
}

int registry_get_blob(struct registry_client *client, const struct image_digest *digest, const char *url,
                      struct http_sink *sink, struct error *error)
{
    AUTO_RESPONSE struct http_response response = { 0 };
    struct http_request request = { .url = url, .sink = sink };
    int r = get(client, "blobs", digest->text, request, &response, error);

    if (r == 0 && response.status == 404 && url)
        r = http_fetch(&client->curl, &client->registry->settings, &request, false, &response, error);
    return r < 0 || http_is_success(&response) ? r : explain(client->registry, &response, "a part of the image", error);
}
