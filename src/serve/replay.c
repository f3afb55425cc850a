#include "serve/replay.h"

#include "base/clock.h"
#include "serve/routes.h"

#include <sha2.h>

#define KEY_MAX_BYTES 255
#define REPLAY_MAX_KEYS 1000
#define REPLAY_MAX_BYTES (32 * MIB)
#define REPLAY_MAX_MS (24 * 3600 * 1000)

static json_t *digest_of(const struct api_request *request)
{
    const char *parts[] = { request->route->method, request->route->path, request->name,
                            request_parameter(request, "path") };
    char text[SHA256_DIGEST_STRING_LENGTH];
    SHA2_CTX context;

    SHA256Init(&context);
    for (size_t i = 0; i < COUNT(parts) && parts[i]; i++)
        SHA256Update(&context, (const uint8_t *)parts[i], strlen(parts[i]) + 1);
    SHA256Update(&context, (const uint8_t *)request->body, request->body_len);
    return json_string(SHA256End(&context, text));
}

static json_int_t number_in(const json_t *entry, const char *key)
{
    return json_integer_value(json_object_get(entry, key));
}

/* Drops the oldest keys, which Jansson lists first. The key of a request that is under way stays. */
static void make_room(struct api_account *account)
{
    const char *key;
    json_t *entry;
    void *next;

    json_object_foreach_safe (account->replays, next, key, entry) {
        if (json_object_size(account->replays) < REPLAY_MAX_KEYS && account->replay_bytes < REPLAY_MAX_BYTES &&
            clock_now_ms() - (uint64_t)number_in(entry, "time") < REPLAY_MAX_MS)
            return;
        if (!number_in(entry, "status"))
            continue;
        account->replay_bytes -= (size_t)number_in(entry, "bytes");
        json_object_del(account->replays, key);
    }
}

/* Returns whether the request is to be run. */
static bool claim(struct api_request *request, const char *key, json_t *digest)
{
    struct api_account *account = request->account;

    make_room(account);

    const json_t *entry = json_object_get(account->replays, key);
    if (!entry && json_object_set_new(account->replays, key,
                                      json_pack("{sOsI}", "digest", digest, "time", (json_int_t)clock_now_ms())) == 0)
        return true;
    if (!entry)
        reply_error(request, MHD_HTTP_BAD_REQUEST, "invalid", "an Idempotency-Key is text, in UTF-8");
    else if (!json_equal(digest, json_object_get(entry, "digest")))
        reply_error(request, 422, "key_reused", "this Idempotency-Key came with another request; choose a new one");
    else if (!number_in(entry, "status"))
        reply_error(request, MHD_HTTP_CONFLICT, "in_progress",
                    "the request with this Idempotency-Key is still under way; try again");
    else
        request->reply =
            (struct api_reply){ (unsigned)number_in(entry, "status"), json_deep_copy(json_object_get(entry, "body")) };
    return false;
}

/* A refusal changed nothing, so the key may be used again. */
static void remember(struct api_request *request, const char *key)
{
    struct api_account *account = request->account;
    const struct api_reply *reply = &request->reply;
    json_t *entry = json_object_get(account->replays, key);
    size_t bytes = reply->json ? json_dumpb(reply->json, NULL, 0, JSON_COMPACT) : 0;

    if (reply->status >= MHD_HTTP_BAD_REQUEST ||
        json_object_update_new(entry, json_pack("{sisIso*}", "status", (int)reply->status, "bytes", (json_int_t)bytes,
                                                "body", json_deep_copy(reply->json))) < 0)
        json_object_del(account->replays, key);
    else
        account->replay_bytes += bytes;
}

void replay_run(struct api_request *request, const char *key)
{
    json_auto_t *digest = digest_of(request);

    if (!key[0] || strlen(key) > KEY_MAX_BYTES) {
        reply_error(request, MHD_HTTP_BAD_REQUEST, "invalid", "an Idempotency-Key has 1 to 255 bytes");
        return;
    }
    pthread_mutex_lock(&request->account->lock);

    bool is_new = claim(request, key, digest);
    pthread_mutex_unlock(&request->account->lock);
    if (!is_new)
        return;
    /* A client that hangs up may come back for the answer, so that cancels nothing. */
    request->call.cancel_fd = -1;
    routes_run(request);
    pthread_mutex_lock(&request->account->lock);
    remember(request, key);
    make_room(request->account);
    pthread_mutex_unlock(&request->account->lock);
}
