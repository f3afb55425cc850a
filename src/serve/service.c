#include "serve/service.h"

#include "cli/services.h"
#include "lib/handle.h"

#include <malloc.h>
#include <signal.h>
#include <stdarg.h>

#define DEFAULT_MAX_SANDBOXES 100
#define NUMBER_MAX 1000000

#define CALL_MAX_NOTICES 100

struct held_sandbox {
    struct held_sandbox *next;
    struct hushbox_sandbox *sandbox;
};

int service_enter(char **argv)
{
    (void)argv;
    return 0;
}

int service_fail(struct hushbox_error *error, int code, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(error->message, sizeof(error->message), format, arguments);
    va_end(arguments);
    return code < 0 ? code : -EIO;
}

void wipe_and_free(void *memory)
{
    if (memory)
        explicit_bzero(memory, malloc_usable_size(memory));
    free(memory);
}

bool service_send_line(int fd, const json_t *value)
{
    char *text = json_dumps(value, JSON_COMPACT);
    size_t len = text ? strlen(text) : 0;

    if (text)
        text[len] = '\n';

    bool is_sent = text && fd_write_all(fd, span_make(text, len + 1)) == 0;
    wipe_and_free(text);
    return is_sent;
}

int service_number(struct invocation *invocation, const char *flag, unsigned long *out)
{
    const char *text = argument_of(invocation, flag);
    char *end = NULL;

    if (text && ((*out = strtoul(text, &end, 10)) == 0 || *out > NUMBER_MAX || *end))
        return service_fail(&invocation->error, -EINVAL, "--%s takes a whole number from 1 to %d", flag, NUMBER_MAX);
    return 0;
}

/* Tries the grant in a dry run, so that a grant that can never work is refused now, and not at every request. */
static int try_grant(struct invocation *invocation)
{
    AUTO_HANDLE struct hushbox_spec *trial = NULL;
    char *plan = NULL;
    int r;

    if ((r = hushbox_spec_new(&trial, &invocation->error)) == 0 &&
        (r = hushbox_spec_set_grant(trial, invocation->spec, HUSHBOX_ALL_RULES, &invocation->error)) == 0)
        r = hushbox_spec_describe(trial, &plan, &invocation->error);
    free(plan);
    return r;
}

int service_start(struct invocation *invocation, unsigned resolve_flags, struct service *out)
{
    int r;

    *out = (struct service){ invocation->spec, DEFAULT_MAX_SANDBOXES };
    json_set_alloc_funcs(malloc, wipe_and_free);
    json_object_seed(0);
    signal(SIGPIPE, SIG_IGN);
    fd_raise_limit();
    if ((r = service_number(invocation, "max-sandboxes", &out->max_sandboxes)) < 0 ||
        (r = hushbox_spec_resolve(invocation->spec, HUSHBOX_WIPE_ENVIRONMENT | resolve_flags, &invocation->error)) < 0)
        return r;
    return try_grant(invocation);
}

/* Tenants. */

void tenant_init(struct tenant *tenant, const struct service *service, const char *prefix)
{
    *tenant = (struct tenant){ .service = service, .values = json_object() };
    snprintf(tenant->prefix, sizeof(tenant->prefix), "%s", prefix);
    pthread_mutex_init(&tenant->lock, NULL);
}

int tenant_run(struct tenant_call *call, operation *run)
{
    size_t len = strlen(call->tenant->prefix);
    int r = call->notices || (call->notices = json_array()) ? run(call) : call_no_memory(call);

    for (char *at; (at = strstr(call->error.message, call->tenant->prefix));)
        memmove(at, at + len, strlen(at + len) + 1);
    return r;
}

void call_add_notice(struct tenant_call *call, const char *message)
{
    if (json_array_size(call->notices) < CALL_MAX_NOTICES)
        json_array_append_new(call->notices, parse_text(span_of(message), NULL));
}

void call_free(struct tenant_call *call)
{
    json_decref(call->arguments);
    json_decref(call->result);
    json_decref(call->notices);
}

int tenant_name(struct tenant_call *call, const char *name, struct stored_name *out)
{
    size_t len = span_word(span_of(name), "_.-").len;

    if (len == 0 || len > TENANT_NAME_MAX_BYTES || name[len] || strchr("_.-", name[0]))
        return call_fail(call, -EINVAL,
                         "a name is up to %d letters, digits and '_.-', and starts with a letter or a digit",
                         TENANT_NAME_MAX_BYTES);
    snprintf(out->text, sizeof(out->text), "%s%.*s", call->tenant->prefix, (int)len, name);
    return 0;
}

static const char *own_name(const struct tenant *tenant, const json_t *stored)
{
    const char *name = json_string_value(stored);

    return name && strncmp(name, tenant->prefix, strlen(tenant->prefix)) == 0 ? name + strlen(tenant->prefix) : NULL;
}

void tenant_shorten(const struct tenant *tenant, json_t *object, const char *key)
{
    json_object_set_new(object, key, json_pack("s?", own_name(tenant, json_object_get(object, key))));
}

int tenant_list(struct tenant_call *call, enum hushbox_kind kind, json_t **out)
{
    AUTO_FREE char *text = NULL;
    int r = hushbox_list(kind, NULL, HUSHBOX_JSON, &text, &call->error);
    json_auto_t *all = r < 0 ? NULL : json_loads(text, 0, NULL);
    json_t *item;
    size_t i;

    if (!all || !(*out = json_array()))
        return r < 0 ? r : call_no_memory(call);
    json_array_foreach (all, i, item) {
        if (!own_name(call->tenant, json_object_get(item, "name")))
            continue;
        tenant_shorten(call->tenant, item, "name");
        if (kind == HUSHBOX_SANDBOX)
            tenant_shorten(call->tenant, item, "from");
        json_object_del(item, kind == HUSHBOX_SANDBOX ? "ports" : "digest");
        json_array_append(*out, item);
    }
    return 0;
}

/* The caller holds the tenant's lock. `stored_name` may be the key that is deleted. */
static void forget(struct tenant *tenant, const char *stored_name)
{
    for (struct held_sandbox **link = &tenant->held, *held; (held = *link);) {
        if (stored_name && strcmp(hushbox_sandbox_name(held->sandbox), stored_name) != 0) {
            link = &held->next;
            continue;
        }
        *link = held->next;
        hushbox_sandbox_free(held->sandbox);
        free(held);
    }
    if (stored_name)
        json_object_del(tenant->values, stored_name);
}

/* Drops the values and the handle of each sandbox that has removed itself. */
static void forget_stale(struct tenant *tenant, const json_t *sandboxes)
{
    const char *name;
    json_t *values, *item;
    void *next;
    size_t i;

    json_object_foreach_safe (tenant->values, next, name, values) {
        bool is_there = false;

        json_array_foreach (sandboxes, i, item)
            is_there |= strcmp(json_string_value(json_object_get(item, "name")), name + strlen(tenant->prefix)) == 0;
        if (!is_there)
            forget(tenant, name);
    }
}

int tenant_reserve(struct tenant_call *call, enum hushbox_kind kind, struct tenant_reservation *out)
{
    struct tenant *tenant = call->tenant;
    size_t *pending = &tenant->pending[kind == HUSHBOX_SNAPSHOT];
    json_auto_t *present = NULL;

    pthread_mutex_lock(&tenant->lock);

    int r = tenant_list(call, kind, &present);
    if (r == 0 && kind == HUSHBOX_SANDBOX)
        forget_stale(tenant, present);
    if (r == 0 && json_array_size(present) + *pending >= tenant->service->max_sandboxes)
        r = call_fail(call, -EDQUOT, "you have %lu %s, which is the operator's limit; remove one",
                      tenant->service->max_sandboxes, kind == HUSHBOX_SANDBOX ? "sandboxes" : "snapshots");
    if (r == 0) {
        ++*pending;
        *out = (struct tenant_reservation){ tenant, pending };
    }
    pthread_mutex_unlock(&tenant->lock);
    return r;
}

void tenant_release(struct tenant_reservation *reservation)
{
    if (!reservation->tenant)
        return;
    pthread_mutex_lock(&reservation->tenant->lock);
    --*reservation->pending;
    pthread_mutex_unlock(&reservation->tenant->lock);
}

void tenant_keep(struct tenant *tenant, struct hushbox_sandbox *sandbox, json_t *values)
{
    struct held_sandbox *held = tenant->holds_sandboxes ? malloc(sizeof(*held)) : NULL;

    pthread_mutex_lock(&tenant->lock);
    json_object_set(tenant->values, hushbox_sandbox_name(sandbox), values);
    if (held) {
        *held = (struct held_sandbox){ tenant->held, sandbox };
        tenant->held = held;
    }
    pthread_mutex_unlock(&tenant->lock);
    if (!held)
        hushbox_sandbox_free(sandbox);
}

void tenant_set_values(struct tenant *tenant, const char *stored_name, json_t *values)
{
    pthread_mutex_lock(&tenant->lock);
    json_object_set(tenant->values, stored_name, values);
    pthread_mutex_unlock(&tenant->lock);
}

void tenant_forget(struct tenant *tenant, const char *stored_name)
{
    pthread_mutex_lock(&tenant->lock);
    forget(tenant, stored_name);
    pthread_mutex_unlock(&tenant->lock);
}

json_t *tenant_values(struct tenant *tenant, const char *stored_name)
{
    pthread_mutex_lock(&tenant->lock);

    json_t *values = json_deep_copy(json_object_get(tenant->values, stored_name));
    pthread_mutex_unlock(&tenant->lock);
    return values ? values : json_object();
}
