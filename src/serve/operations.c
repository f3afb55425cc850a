#include "serve/operations.h"

#include "base/secret.h"
#include "lib/handle.h"
#include "lib/sandbox.h"
#include "serve/follow.h"

#include <inttypes.h>

#define STOP_GRACE_MS 10000
/* How much larger a listing is once it is parsed. */
#define PARSED_FACTOR 8
#define MODEL_MAX_ENTRIES 500

/* The keys of `inspect` that a tenant sees, with those that declare secrets. The others could tell of the host. */
static const char *const shown_keys[] = { "name",          "state",       "image",  "from",     "created",    "started",
                                          "stopped",       "exit_code",   "reason", "labels",   "command",    "allow",
                                          "allow-private", "passthrough", "deny",   "git-push", "on-foreign", "memory",
                                          "cpus",          "pids",        "disk",   "timeout",  "ttl",        "idle" };

struct gathering {
    struct tenant_call *call;
    FILE *bytes;
    size_t room;
    bool is_cut;
    int failure;
};

/* From a call's arguments to a spec. What a tenant may ask for is the library's to judge. */

static void hear(void *call, const struct hushbox_event *event)
{
    if (event->kind != HUSHBOX_EVENT_PROGRESS)
        call_add_notice(call, event->message);
}

static int begin_spec(struct tenant_call *call, unsigned grant_flags, struct hushbox_spec **out)
{
    int r = hushbox_spec_new(out, &call->error);

    if (r < 0)
        return r;
    hushbox_spec_set_listener(*out, hear, call);
    return hushbox_spec_set_grant(*out, call->tenant->service->grant, grant_flags, &call->error);
}

int call_get_text(struct tenant_call *call, const char *key, bool is_required, const char **out)
{
    const json_t *value = json_object_get(call->arguments, key);

    *out = json_string_value(value);
    if (!*out && (is_required || (value && !json_is_null(value))))
        return call_fail(call, -EINVAL, "'%s' takes text%s", key, is_required ? ", and is required" : "");
    return 0;
}

static int give_all(struct tenant_call *call, json_t *values, struct hushbox_spec *spec)
{
    const char *name;
    json_t *value;
    int r = 0;

    json_object_foreach (values, name, value)
        if (r == 0)
            r = json_is_string(value) ? hushbox_spec_give(spec, name, json_string_value(value), &call->error)
                                      : call_fail(call, -EINVAL, "each value is text; put it in quotes");
    return r;
}

/* The values go through hushbox_spec_give(), and only the names into the options, so no value is ever stored. */
static int give_variables(struct tenant_call *call, json_t *variables, struct hushbox_spec *spec)
{
    const char *name;
    json_t *value;
    int r = !variables || json_is_object(variables)
                ? give_all(call, variables, spec)
                : call_fail(call, -EINVAL, "'env' is an object of names and values");

    json_object_foreach (variables, name, value)
        if (r == 0)
            r = hushbox_spec_set(spec, "env", name, &call->error);
    return r;
}

/* Takes out of "secrets" what a config file cannot say: the operator's by name alone, and values. */
static int sort_secrets(struct tenant_call *call, json_t *keys, json_t *values, struct hushbox_spec *spec)
{
    json_t *secrets = json_object_get(keys, "secrets"), *secret;
    const char *name;
    void *next;
    int r = 0;

    for (size_t i = json_array_size(secrets); i-- && r == 0;)
        if ((name = json_string_value(json_array_get(secrets, i))) && !strchr(name, '@') &&
            (r = hushbox_spec_take_secret(spec, name, &call->error)) == 0)
            json_array_remove(secrets, i);
    json_object_foreach_safe (secrets, next, name, secret) {
        json_t *value = json_object_get(secret, "value");
        bool is_mounted = json_is_true(json_object_get(secret, "mount"));

        if (r == 0 && value && json_object_set(values, name, value) < 0)
            r = call_no_memory(call);
        json_object_del(secret, "value");
        json_object_del(secret, "mount");
        if (r < 0 || !(json_is_null(secret) || (json_is_object(secret) && json_object_size(secret) == 0)))
            continue;
        r = is_mounted ? hushbox_spec_set(spec, "mount-secret", name, &call->error)
            : value    ? call_fail(call, -EINVAL, "a secret with a value needs its hosts; add \"for\": [HOST]")
                       : hushbox_spec_take_secret(spec, name, &call->error);
        json_object_del(secrets, name);
    }
    return r;
}

static int load_keys(struct tenant_call *call, const json_t *keys, struct hushbox_spec *spec)
{
    char *text = json_dumps(keys, JSON_ENSURE_ASCII | JSON_REAL_PRECISION(12));
    int r = text ? handle_load(spec, text, false, inner(&call->error)) : call_no_memory(call);

    wipe_and_free(text);
    return r;
}

/*
 * Makes a spec from `keys`, which are as in a config file. `values` gets the secrets and variables that are given. The
 * caller may set "name" and "from" afterwards.
 */
static int spec_for_sandbox(struct tenant_call *call, json_t *keys, json_t *values, struct hushbox_spec **out)
{
    unsigned flags = (json_object_get(keys, "allow") ? 0 : HUSHBOX_ALL_RULES) |
                     (json_object_get(keys, "secrets") ? 0 : HUSHBOX_ALL_SECRETS);
    json_t *variables = call->is_model ? json_object_get(keys, "env") : NULL;
    struct stored_name snapshot;
    int r;

    if ((r = begin_spec(call, call->is_model ? flags : 0, out)) < 0 ||
        (r = sort_secrets(call, keys, values, *out)) < 0 || (r = give_all(call, values, *out)) < 0 ||
        (r = give_variables(call, variables, *out)) < 0)
        return r;
    if (variables) {
        json_object_update(values, variables);
        json_object_del(keys, "env");
    }
    /* Read "from" out of the spec and not out of the JSON, where a key can be spelt in several ways. */
    if ((r = load_keys(call, keys, *out)) < 0 || !hushbox_spec_get(*out, "from") ||
        (r = tenant_name(call, hushbox_spec_get(*out, "from"), &snapshot)) < 0)
        return r;
    return hushbox_spec_set(*out, "from", snapshot.text, &call->error);
}

static int set_command(struct tenant_call *call, json_t *argv, struct hushbox_spec *spec)
{
    size_t count = json_array_size(argv), at = 0;
    const char **words = calloc(count + 1, sizeof(*words));

    while (words && at < count && (words[at] = json_string_value(json_array_get(argv, at))))
        at++;

    int r = count && at == count
                ? hushbox_spec_set_command(spec, words, &call->error)
                : call_fail(call, -EINVAL, "'argv' is a list of words, as in [\"sh\", \"-c\", \"echo hello\"]");
    free(words);
    return r;
}

/* Makes an exec's spec from argv, env, workdir, user, timeout and detach. `stdin` and `stream` are passed over. */
static int spec_for_exec(struct tenant_call *call, struct hushbox_spec **out)
{
    json_auto_t *keys = json_copy(call->arguments);
    int r;

    json_object_del(keys, "argv");
    json_object_del(keys, "env");
    json_object_del(keys, "stdin");
    json_object_del(keys, "stream");
    if ((r = begin_spec(call, 0, out)) < 0 ||
        (r = set_command(call, json_object_get(call->arguments, "argv"), *out)) < 0 ||
        (r = give_variables(call, json_object_get(call->arguments, "env"), *out)) < 0)
        return r;
    return keys && json_object_size(keys) == 0 ? 0 : load_keys(call, keys, *out);
}

static int spec_for_start(struct tenant_call *call, json_t *values, struct hushbox_spec **out)
{
    json_t *secrets = json_object_get(call->arguments, "secrets"), *secret;
    const char *name;
    int r = json_object_size(call->arguments) == json_is_object(secrets) ? 0 : -EINVAL;

    json_object_foreach (secrets, name, secret)
        r = json_object_set(values, name, json_object_get(secret, "value")) < 0 ? -EINVAL : r;
    if (r < 0)
        return call_fail(call, r, "a start takes only values, as in {\"secrets\": {\"NAME\": {\"value\": \"...\"}}}");
    /* The values are kept, and add up from start to start. */
    if (json_object_size(values) > JSON_MAX_VALUES || json_dumpb(values, NULL, 0, JSON_COMPACT) > REQUEST_MAX_BYTES)
        return call_fail(call, -E2BIG, "the sandbox has been given too many values; make a new one");
    return (r = begin_spec(call, 0, out)) < 0 ? r : give_all(call, values, *out);
}

/* The operations. */

int operate_open(struct tenant_call *call, struct hushbox_sandbox **out)
{
    struct stored_name name;
    int r = tenant_name(call, call->name, &name);

    if (r == 0 && (r = hushbox_sandbox_open(name.text, out, &call->error)) == 0)
        return hushbox_sandbox_set_grant(*out, call->tenant->service->grant, &call->error);
    return r == -ENOENT ? call_fail(call, r, "there is no sandbox '%s'", call->name) : r;
}

static int take_room(struct tenant_call *call, size_t bytes)
{
    if (call->take_room && !call->take_room(call, bytes))
        return call_fail(call, -ENOBUFS, "your requests and replies hold too much memory; wait for some to finish");
    return 0;
}

static int describe(struct tenant_call *call, struct hushbox_sandbox *sandbox)
{
    AUTO_FREE char *text = NULL;
    int r = hushbox_sandbox_inspect(sandbox, HUSHBOX_JSON, &text, &call->error);
    json_auto_t *facts = r < 0 ? NULL : json_loads(text, 0, NULL);

    json_decref(call->result);
    call->result = NULL;
    if (!facts || !(call->result = json_object()))
        return r < 0 ? r : call_no_memory(call);
    for (size_t i = 0; i < COUNT(shown_keys); i++)
        json_object_set(call->result, shown_keys[i], json_object_get(facts, shown_keys[i]));
    for (enum secret_kind kind = 0; kind < SECRET_KIND_COUNT; kind++) {
        const char *key = secret_kind_option_name(kind);

        json_object_set(call->result, key, json_object_get(facts, key));
    }
    tenant_shorten(call->tenant, call->result, "name");
    tenant_shorten(call->tenant, call->result, "from");
    return json_object_set(call->result, "notices", call->notices) < 0 ? call_no_memory(call) : 0;
}

int operate_run(struct tenant_call *call)
{
    AUTO(tenant_release) struct tenant_reservation reservation = { 0 };
    json_auto_t *keys = json_deep_copy(call->arguments);
    json_auto_t *values = json_object();
    AUTO_HANDLE struct hushbox_spec *spec = NULL;
    json_t *argv = json_object_get(call->arguments, "argv");
    struct hushbox_process *process;
    const char *input;
    int r;

    json_object_del(keys, "argv");
    json_object_del(keys, "stdin");
    if ((r = tenant_reserve(call, HUSHBOX_SANDBOX, &reservation)) < 0 ||
        (r = call_get_text(call, "stdin", false, &input)) < 0 ||
        (r = spec_for_sandbox(call, keys, values, &spec)) < 0 || (r = set_command(call, argv, spec)) < 0)
        return r;
    if (hushbox_spec_get(spec, "name") || hushbox_spec_get(spec, "detach"))
        return call_fail(call, -EINVAL, "a run leaves nothing behind; for 'name' or 'detach', create a sandbox");
    return (r = hushbox_run(spec, NULL, &process, &call->error)) < 0 ? r : follow_gather(call, process);
}

/* `source` is the stored name of the sandbox to fork, or NULL. */
static int create(struct tenant_call *call, const char *source)
{
    json_auto_t *values = json_object();
    AUTO_HANDLE struct hushbox_spec *spec = NULL;
    struct hushbox_sandbox *sandbox;
    struct stored_name name;
    char invented[TENANT_NAME_MAX_BYTES + 1];
    uint64_t chance = 0;
    int r = spec_for_sandbox(call, call->arguments, values, &spec);

    if (r == 0 && (r = random_fill(&chance, sizeof(chance))) < 0)
        return call_fail(call, r, "cannot get random bytes: %s", strerror(-r));
    snprintf(invented, sizeof(invented), "box-%012" PRIx64, chance >> 16);

    const char *chosen = r == 0 ? hushbox_spec_get(spec, "name") : NULL;
    if (r < 0 || (r = tenant_name(call, chosen ? chosen : invented, &name)) < 0 ||
        (r = hushbox_spec_set(spec, "name", name.text, &call->error)) < 0 ||
        (source && (r = hushbox_spec_set(spec, "fork", source, &call->error)) < 0) ||
        (r = hushbox_spec_set(spec, "detach", call->tenant->holds_sandboxes ? "false" : "true", &call->error)) < 0 ||
        (r = hushbox_create(spec, 0, &sandbox, &call->error)) < 0)
        return r;
    hushbox_sandbox_set_listener(sandbox, NULL, NULL);
    r = describe(call, sandbox);
    tenant_keep(call->tenant, sandbox, values);
    return r;
}

int operate_create(struct tenant_call *call)
{
    AUTO(tenant_release) struct tenant_reservation reservation = { 0 };
    int r = tenant_reserve(call, HUSHBOX_SANDBOX, &reservation);

    return r < 0 ? r : create(call, NULL);
}

int operate_fork(struct tenant_call *call)
{
    AUTO(tenant_release) struct tenant_reservation reservation = { 0 };
    AUTO(sandbox_drop) struct hushbox_sandbox *source = NULL;
    int r;

    if ((r = tenant_reserve(call, HUSHBOX_SANDBOX, &reservation)) < 0 || (r = operate_open(call, &source)) < 0)
        return r;
    return create(call, hushbox_sandbox_name(source));
}

int operate_snapshot(struct tenant_call *call)
{
    AUTO(tenant_release) struct tenant_reservation reservation = { 0 };
    AUTO(sandbox_drop) struct hushbox_sandbox *sandbox = NULL;
    struct stored_name stored;
    const char *name;
    int r;

    if ((r = tenant_reserve(call, HUSHBOX_SNAPSHOT, &reservation)) < 0 ||
        (r = call_get_text(call, "name", true, &name)) < 0 || (r = operate_open(call, &sandbox)) < 0 ||
        (r = tenant_name(call, name, &stored)) < 0 ||
        (r = hushbox_sandbox_snapshot(sandbox, stored.text, &call->error)) < 0)
        return r;
    call->result = json_pack("{ss}", "name", name);
    return 0;
}

int operate_begin_exec(struct tenant_call *call, struct hushbox_process **out)
{
    AUTO(sandbox_drop) struct hushbox_sandbox *sandbox = NULL;
    AUTO_HANDLE struct hushbox_spec *spec = NULL;
    const char *input;
    int r;

    if ((r = operate_open(call, &sandbox)) < 0 || (r = call_get_text(call, "stdin", false, &input)) < 0 ||
        (r = spec_for_exec(call, &spec)) < 0)
        return r;
    return hushbox_sandbox_exec(sandbox, spec, NULL, out, &call->error);
}

int operate_exec(struct tenant_call *call)
{
    struct hushbox_process *process;
    int r = operate_begin_exec(call, &process);

    return r < 0 ? r : follow_gather(call, process);
}

static int list(struct tenant_call *call, enum hushbox_kind kind, const char *key)
{
    json_t *items = NULL;
    int r = tenant_list(call, kind, &items);

    call->result = r < 0 ? NULL : json_pack("{so}", key, items);
    return r;
}

int operate_list(struct tenant_call *call)
{
    return list(call, HUSHBOX_SANDBOX, "sandboxes");
}

int operate_list_snapshots(struct tenant_call *call)
{
    return list(call, HUSHBOX_SNAPSHOT, "snapshots");
}

int operate_inspect(struct tenant_call *call)
{
    AUTO(sandbox_drop) struct hushbox_sandbox *sandbox = NULL;
    int r = operate_open(call, &sandbox);

    return r < 0 ? r : describe(call, sandbox);
}

int operate_stop(struct tenant_call *call)
{
    AUTO(sandbox_drop) struct hushbox_sandbox *sandbox = NULL;
    int r;

    if ((r = operate_open(call, &sandbox)) < 0 || (r = hushbox_sandbox_stop(sandbox, STOP_GRACE_MS, &call->error)) < 0)
        return r;
    /* A sandbox that was made with "rm" has gone by now. */
    return (r = describe(call, sandbox)) == -ENOENT ? 0 : r;
}

int operate_start(struct tenant_call *call)
{
    AUTO(sandbox_drop) struct hushbox_sandbox *sandbox = NULL;
    AUTO_HANDLE struct hushbox_spec *spec = NULL;
    int r;

    if ((r = operate_open(call, &sandbox)) < 0 || (r = describe(call, sandbox)) < 0)
        return r;

    json_auto_t *values = tenant_values(call->tenant, hushbox_sandbox_name(sandbox));
    bool was_stopped = !json_is_null(json_object_get(call->result, "exit_code"));
    if ((r = spec_for_start(call, values, &spec)) < 0 ||
        (r = hushbox_sandbox_start(sandbox, spec, 0, &call->error)) < 0)
        return r;
    /* A sandbox that was running already has neither taken nor checked the new values. */
    if (was_stopped)
        tenant_set_values(call->tenant, hushbox_sandbox_name(sandbox), values);
    return describe(call, sandbox);
}

int operate_remove(struct tenant_call *call)
{
    AUTO(sandbox_drop) struct hushbox_sandbox *sandbox = NULL;
    unsigned flags =
        HUSHBOX_FORCE | (json_is_true(json_object_get(call->arguments, "discard")) ? 0 : HUSHBOX_KEEP_WORK);
    int r;

    if ((r = operate_open(call, &sandbox)) < 0 || (r = hushbox_sandbox_remove(sandbox, flags, &call->error)) < 0)
        return r;
    tenant_forget(call->tenant, hushbox_sandbox_name(sandbox));
    return 0;
}

int operate_remove_snapshot(struct tenant_call *call)
{
    struct stored_name name;
    int r = tenant_name(call, call->name, &name);

    if (r < 0 || (r = hushbox_remove(HUSHBOX_SNAPSHOT, name.text, &call->error)) != -ENOENT)
        return r;
    return call_fail(call, r, "there is no snapshot '%s'", call->name);
}

/* Parses no more of the array than is kept, as a guest decides how long the array is. */
static json_t *first_entries(const char *array)
{
    json_t *entries = json_array();
    const char *rest = array + strlen("[");
    size_t len = strlen(rest);
    json_error_t end;

    while (*rest == '{' && json_array_size(entries) < MODEL_MAX_ENTRIES) {
        if (json_array_append_new(entries, json_loadb(rest, len, JSON_DISABLE_EOF_CHECK, &end)) < 0) {
            json_decref(entries);
            return NULL;
        }

        size_t used = (size_t)end.position + strspn(rest + end.position, ", ");
        rest += used;
        len -= used;
    }
    return json_pack("{sosb}", "entries", entries, "truncated", *rest == '{');
}

int operate_list_files(struct tenant_call *call)
{
    AUTO(sandbox_drop) struct hushbox_sandbox *sandbox = NULL;
    const char *path;
    AUTO_FREE char *text = NULL;
    int r;

    if ((r = operate_open(call, &sandbox)) < 0 || (r = call_get_text(call, "path", false, &path)) < 0 ||
        (r = hushbox_sandbox_list_files(sandbox, path ? path : ".", HUSHBOX_JSON, &text, &call->error)) < 0)
        return r;
    if (call->is_model)
        call->result = first_entries(text);
    else if ((r = take_room(call, PARSED_FACTOR * strlen(text))) == 0)
        call->result = json_pack("{so}", "entries", json_loads(text, 0, NULL));
    return r < 0 || call->result ? r : call_no_memory(call);
}

static int gather(void *context, int stream, const void *bytes, size_t len)
{
    struct gathering *gathering = context;
    size_t wanted = MIN(len, gathering->room);

    (void)stream;
    if ((gathering->failure = take_room(gathering->call, wanted)) < 0)
        return gathering->failure;

    size_t taken = fwrite(bytes, 1, wanted, gathering->bytes);
    gathering->room -= taken;
    return gathering->is_cut = taken < len;
}

int operate_read_file(struct tenant_call *call, const char *path, size_t max, char **bytes, size_t *len, bool *is_cut)
{
    AUTO(sandbox_drop) struct hushbox_sandbox *sandbox = NULL;
    struct gathering gathering = { call, open_memstream(bytes, len), max };
    int r = gathering.bytes ? operate_open(call, &sandbox) : -ENOMEM;

    if (r == 0)
        r = hushbox_sandbox_read_file(sandbox, path, gather, &gathering, &call->error);
    if (!gathering.bytes || fclose(gathering.bytes) != 0)
        r = call_no_memory(call);
    *is_cut = gathering.is_cut;
    return r < 0 ? r : gathering.failure;
}

int operate_write_file(struct tenant_call *call, const char *path, const void *bytes, size_t len)
{
    AUTO(sandbox_drop) struct hushbox_sandbox *sandbox = NULL;
    int r = operate_open(call, &sandbox);

    return r < 0 ? r : hushbox_sandbox_write_file(sandbox, path, bytes, len, &call->error);
}
