#include "serve/accounts.h"

#include "base/clock.h"
#include "cli/print.h"

#include <strings.h>

#define TENANTS_MAX 1000
#define TENANT_MAX_REQUESTS 128
#define TENANT_MAX_BODY_BYTES (256 * MIB) /* of all its requests and their replies at once */
#define TOKEN_ADVISED_BYTES 16
#define BURST_SECONDS 2

struct loading {
    struct api_server *server;
    struct hushbox_error *error;
    size_t entry_count, short_count;
};

static bool tokens_equal(const char *a, const char *b)
{
    volatile unsigned char difference = 0;

    for (size_t i = 0; i <= TOKEN_MAX_BYTES; i++)
        difference |= (unsigned char)(a[i] ^ b[i]);
    return difference == 0;
}

/* An entry is named by its number, since its name would be the token if the two halves were swapped. */
static int add_account(void *context, const char *name, const char *token)
{
    struct loading *loading = context;
    struct api_server *server = loading->server;
    struct api_account *account = &server->accounts[server->account_count];
    char prefix[sizeof(account->tenant.prefix)];
    size_t len = 0, number = ++loading->entry_count;

    while (token[len] > ' ' && token[len] <= '~')
        len++;
    if (server->account_count == TENANTS_MAX)
        return service_fail(loading->error, -EINVAL, "--tokens has more than %d tenants; give it fewer", TENANTS_MAX);
    if (strlen(name) > TENANT_ID_MAX_BYTES || strchr(name, '.'))
        return service_fail(loading->error, -EINVAL,
                            "--tokens, entry %zu: a tenant's name is up to %d letters, digits, '_' and '-'", number,
                            TENANT_ID_MAX_BYTES);
    if (len == 0 || len > TOKEN_MAX_BYTES || token[len])
        return service_fail(loading->error, -EINVAL,
                            "--tokens, entry %zu: a token is 1 to %d visible ASCII characters; make one with "
                            "'openssl rand -hex 32'",
                            number, TOKEN_MAX_BYTES);
    snprintf(prefix, sizeof(prefix), "serve.%s.", name);
    memcpy(account->token, token, len);
    for (const struct api_account *other = server->accounts; other < account; other++)
        if (tokens_equal(other->token, account->token) || strcmp(other->tenant.prefix, prefix) == 0)
            return service_fail(loading->error, -EINVAL,
                                "--tokens, entry %zu: its tenant or its token is there already; keep one", number);
    tenant_init(&account->tenant, &server->service, prefix);
    pthread_mutex_init(&account->lock, NULL);
    account->replays = json_object();
    loading->short_count += len < TOKEN_ADVISED_BYTES;
    server->account_count++;
    return 0;
}

int accounts_load(struct api_server *server, const char *path, struct hushbox_error *error)
{
    struct loading loading = { server, error };
    int r = (server->accounts = calloc(TENANTS_MAX, sizeof(*server->accounts)))
                ? hushbox_read_env_file(path, add_account, &loading, error)
                : service_fail(error, -ENOMEM, "out of memory");

    if (r == 0 && server->account_count == 0)
        return service_fail(error, -EINVAL, "--tokens has no tenant; add a line TENANT=TOKEN");
    if (r == 0 && loading.short_count)
        say(&(struct hushbox_event){ HUSHBOX_EVENT_WARNING,
                                     "a token is short enough to be guessed; make one with 'openssl rand -hex 32'" });
    return r;
}

struct api_account *accounts_find(const struct api_server *server, const char *authorization)
{
    char token[TOKEN_MAX_BYTES + 1] = { 0 };
    struct api_account *found = NULL;

    if (!authorization || strncasecmp(authorization, "Bearer ", strlen("Bearer ")) != 0)
        return NULL;
    authorization += strlen("Bearer");
    authorization += strspn(authorization, " ");
    memcpy(token, authorization, strnlen(authorization, sizeof(token)));
    for (size_t i = 0; i < server->account_count; i++)
        found = tokens_equal(token, server->accounts[i].token) ? &server->accounts[i] : found;
    explicit_bzero(token, sizeof(token));
    return found;
}

const char *account_admit(const struct api_server *server, struct api_account *account)
{
    const char *why = NULL;

    pthread_mutex_lock(&account->lock);

    uint64_t at_ms = clock_now_ms(), earned = (at_ms - account->spent_at_ms) * server->rate;
    account->spent_thousandths -= MIN(earned, account->spent_thousandths);
    account->spent_at_ms = at_ms;
    if (account->spent_thousandths + 1000 > server->rate * BURST_SECONDS * 1000) {
        why = "you send requests faster than the operator allows; slow down";
    } else if (account->request_count == TENANT_MAX_REQUESTS) {
        why = "too many of your requests are under way; wait for some to finish";
    } else {
        account->spent_thousandths += 1000;
        account->request_count++;
    }
    pthread_mutex_unlock(&account->lock);
    return why;
}

bool account_take_bytes(struct api_account *account, size_t bytes)
{
    pthread_mutex_lock(&account->lock);

    bool has_room = bytes <= TENANT_MAX_BODY_BYTES - account->body_bytes;
    account->body_bytes += has_room ? bytes : 0;
    pthread_mutex_unlock(&account->lock);
    return has_room;
}

void account_return_bytes(struct api_account *account, size_t bytes)
{
    pthread_mutex_lock(&account->lock);
    account->body_bytes -= bytes;
    pthread_mutex_unlock(&account->lock);
}

void account_dismiss(struct api_account *account, size_t body_bytes)
{
    pthread_mutex_lock(&account->lock);
    account->request_count--;
    account->body_bytes -= body_bytes;
    pthread_mutex_unlock(&account->lock);
}
