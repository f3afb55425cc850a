#include "serve/operations.h"

#include "base/secret.h"
#include "lib/sandbox.h"
#include "serve/call_spec.h"
#include "serve/follow.h"

#include <inttypes.h>

#define STOP_GRACE_MS 10000
/* How much larger a listing is once it is parsed. */
#define PARSED_FACTOR 8
#define MODEL_MAX_ENTRIES 500

/* The keys of `inspect` that a tenant sees. The others could tell of the host. */
static const char *const shown_keys[] = { "name",    "state",        "image",         "from",        "created",
                                          "started", "stopped",      "exit_code",     "reason",      "labels",
                                          "command", "allow",        "allow-private", "passthrough", "deny",
                                          "secret",  "mount-secret", "memory",        "cpus",        "pids",
                                          "disk",    "timeout",      "ttl",           "idle" };

struct gathering {
    struct tenant_call *call;
    FILE *bytes;
    size_t room;
    bool is_cut;
    int failure;
};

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
    char *text = NULL;
    int r = hushbox_sandbox_inspect(sandbox, HUSHBOX_JSON, &text, &call->error);
    json_auto_t *facts = r < 0 ? NULL : json_loads(text, 0, NULL);

    free(text);
    json_decref(call->result);
    call->result = NULL;
    if (!facts || !(call->result = json_object()))
        return r < 0 ? r : call_no_memory(call);
    for (size_t i = 0; i < COUNT(shown_keys); i++)
        json_object_set(call->result, shown_keys[i], json_object_get(facts, shown_keys[i]));
    tenant_shorten(call->tenant, call->result, "name");
    tenant_shorten(call->tenant, call->result, "from");
    return json_object_set(call->result, "notices", call->notices) < 0 ? call_no_memory(call) : 0;
}

static int run_reserved(struct tenant_call *call)
{
    json_auto_t *keys = json_deep_copy(call->arguments);
    json_auto_t *values = json_object();
    AUTO_HANDLE struct hushbox_spec *spec = NULL;
    json_t *argv = json_object_get(call->arguments, "argv");
    struct hushbox_process *process;
    const char *input;
    int r;

    json_object_del(keys, "argv");
    json_object_del(keys, "stdin");
    if ((r = call_get_text(call, "stdin", false, &input)) < 0 ||
        (r = call_spec_for_sandbox(call, keys, values, &spec)) < 0 || (r = call_spec_set_command(call, argv, spec)) < 0)
        return r;
    if (hushbox_spec_get(spec, "name") || hushbox_spec_get(spec, "detach"))
        return call_fail(call, -EINVAL, "a run leaves nothing behind; for 'name' or 'detach', create a sandbox");
    return (r = hushbox_run(spec, NULL, &process, &call->error)) < 0 ? r : follow_gather(call, process);
}

static int with_room(struct tenant_call *call, enum hushbox_kind kind, operation *run)
{
    int r = tenant_reserve(call, kind);

    if (r < 0)
        return r;
    r = run(call);
    tenant_release(call->tenant, kind);
    return r;
}

int operate_run(struct tenant_call *call)
{
    return with_room(call, HUSHBOX_SANDBOX, run_reserved);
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
    int r = call_spec_for_sandbox(call, call->arguments, values, &spec);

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

static int create_reserved(struct tenant_call *call)
{
    return create(call, NULL);
}

int operate_create(struct tenant_call *call)
{
    return with_room(call, HUSHBOX_SANDBOX, create_reserved);
}

static int fork_reserved(struct tenant_call *call)
{
    AUTO(sandbox_drop) struct hushbox_sandbox *source = NULL;
    int r = operate_open(call, &source);

    return r < 0 ? r : create(call, hushbox_sandbox_name(source));
}

int operate_fork(struct tenant_call *call)
{
    return with_room(call, HUSHBOX_SANDBOX, fork_reserved);
}

static int snapshot_reserved(struct tenant_call *call)
{
    AUTO(sandbox_drop) struct hushbox_sandbox *sandbox = NULL;
    struct stored_name stored;
    const char *name;
    int r;

    if ((r = call_get_text(call, "name", true, &name)) < 0 || (r = operate_open(call, &sandbox)) < 0 ||
        (r = tenant_name(call, name, &stored)) < 0 ||
        (r = hushbox_sandbox_snapshot(sandbox, stored.text, &call->error)) < 0)
        return r;
    call->result = json_pack("{ss}", "name", name);
    return 0;
}

int operate_snapshot(struct tenant_call *call)
{
    return with_room(call, HUSHBOX_SNAPSHOT, snapshot_reserved);
}

int operate_begin_exec(struct tenant_call *call, struct hushbox_process **out)
{
    AUTO(sandbox_drop) struct hushbox_sandbox *sandbox = NULL;
    AUTO_HANDLE struct hushbox_spec *spec = NULL;
    const char *input;
    int r;

    if ((r = operate_open(call, &sandbox)) < 0 || (r = call_get_text(call, "stdin", false, &input)) < 0 ||
        (r = call_spec_for_exec(call, &spec)) < 0)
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
    if ((r = call_spec_for_start(call, values, &spec)) < 0 ||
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

/* Parses no more of the array than is kept: a guest decides how long it is. */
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
    char *text = NULL;
    int r;

    if ((r = operate_open(call, &sandbox)) < 0 || (r = call_get_text(call, "path", false, &path)) < 0 ||
        (r = hushbox_sandbox_list_files(sandbox, path ? path : ".", HUSHBOX_JSON, &text, &call->error)) < 0)
        return r;
    if (call->is_model)
        call->result = first_entries(text);
    else if ((r = take_room(call, PARSED_FACTOR * strlen(text))) == 0)
        call->result = json_pack("{so}", "entries", json_loads(text, 0, NULL));
    free(text);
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
