/* What a tenant can do. */
#include "serve/service.h"

#include <errno.h>
#include <string.h>
#include <sys/random.h>

#define STOP_GRACE_MS 10000
/* How much larger a listing is once it is parsed. */
#define PARSED_FACTOR 8
#define MODEL_MAX_ENTRIES 500

/* Of what `inspect` has, these say nothing of the host. */
static const char *const shown_keys[] = { "name",    "state",        "image",         "from",        "created",
                                          "started", "stopped",      "exit_code",     "reason",      "labels",
                                          "command", "allow",        "allow-private", "passthrough", "deny",
                                          "secret",  "mount-secret", "memory",        "cpus",        "pids",
                                          "disk",    "timeout",      "ttl",           "idle" };

struct gathering {
    struct call *call;
    FILE *bytes;
    size_t room;
    bool is_cut;
    int failure;
};

static void invent_name(const char *start, char *out, size_t size)
{
    unsigned long long chance = now_ms();

    if (getrandom(&chance, sizeof(chance), 0) < 0)
        chance ^= (uintptr_t)out;
    snprintf(out, size, "%s-%012llx", start, chance & 0xffffffffffff);
}

int operate_open(struct call *call, struct hushbox_sandbox **out)
{
    struct stored_name name;
    int r = tenant_name(call, call->name, &name);

    if (r == 0 && (r = hushbox_sandbox_open(name.text, out, &call->error)) == 0)
        return hushbox_sandbox_set_grant(*out, call->tenant->service->grant, &call->error);
    return r == -ENOENT ? fail(&call->error, r, "there is no sandbox '%s'", call->name) : r;
}

static int take_room(struct call *call, size_t bytes)
{
    if (call->take_room && !call->take_room(call, bytes))
        return fail(&call->error, -ENOBUFS, "your requests and replies hold too much memory; wait for some to finish");
    return 0;
}

static int describe(struct call *call, struct hushbox_sandbox *sandbox)
{
    char *text = NULL;
    int r = hushbox_sandbox_inspect(sandbox, HUSHBOX_JSON, &text, &call->error);
    AUTO_JSON *facts = r < 0 ? NULL : json_loads(text, 0, NULL);

    free(text);
    json_decref(call->result);
    call->result = NULL;
    if (!facts || !(call->result = json_object()))
        return r < 0 ? r : fail(&call->error, -ENOMEM, "out of memory");
    for (size_t i = 0; i < COUNT(shown_keys); i++)
        json_object_set(call->result, shown_keys[i], json_object_get(facts, shown_keys[i]));
    tenant_shorten(call->tenant, call->result, "name");
    tenant_shorten(call->tenant, call->result, "from");
    return json_object_set(call->result, "notices", call->notices) < 0 ? fail(&call->error, -ENOMEM, "out of memory")
                                                                       : 0;
}

static int run_reserved(struct call *call)
{
    AUTO_JSON *keys = json_deep_copy(call->arguments);
    AUTO_JSON *values = json_object();
    AUTO_SPEC struct hushbox_spec *spec = NULL;
    json_t *argv = json_object_get(call->arguments, "argv");
    struct hushbox_process *process;
    const char *input;
    int r;

    json_object_del(keys, "argv");
    json_object_del(keys, "stdin");
    if ((r = request_text(call, "stdin", false, &input)) < 0 || (r = request_sandbox(call, keys, values, &spec)) < 0 ||
        (r = request_set_command(call, argv, spec)) < 0)
        return r;
    if (hushbox_spec_get(spec, "name") || hushbox_spec_get(spec, "detach"))
        return fail(&call->error, -EINVAL, "a run leaves nothing behind; for 'name' or 'detach', create a sandbox");
    return (r = hushbox_run(spec, NULL, &process, &call->error)) < 0 ? r : output_gather(call, process);
}

static int with_room(struct call *call, enum hushbox_kind kind, operation *run)
{
    int r = tenant_reserve(call, kind);

    if (r < 0)
        return r;
    r = run(call);
    tenant_release(call->tenant, kind);
    return r;
}

int operate_run(struct call *call)
{
    return with_room(call, HUSHBOX_SANDBOX, run_reserved);
}

/* `source` is the stored name of the sandbox to fork, or NULL. */
static int create(struct call *call, const char *source)
{
    AUTO_JSON *values = json_object();
    AUTO_SPEC struct hushbox_spec *spec = NULL;
    struct hushbox_sandbox *sandbox;
    struct stored_name name;
    char invented[NAME_MAX_BYTES + 1];
    int r = request_sandbox(call, call->arguments, values, &spec);

    invent_name("box", invented, sizeof(invented));
    if (r < 0 ||
        (r = tenant_name(call, hushbox_spec_get(spec, "name") ? hushbox_spec_get(spec, "name") : invented, &name)) <
            0 ||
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

static int create_reserved(struct call *call)
{
    return create(call, NULL);
}

int operate_create(struct call *call)
{
    return with_room(call, HUSHBOX_SANDBOX, create_reserved);
}

static int fork_reserved(struct call *call)
{
    AUTO_SANDBOX struct hushbox_sandbox *source = NULL;
    int r = operate_open(call, &source);

    return r < 0 ? r : create(call, hushbox_sandbox_name(source));
}

int operate_fork(struct call *call)
{
    return with_room(call, HUSHBOX_SANDBOX, fork_reserved);
}

static int snapshot_reserved(struct call *call)
{
    AUTO_SANDBOX struct hushbox_sandbox *sandbox = NULL;
    struct stored_name stored;
    const char *name;
    int r;

    if ((r = request_text(call, "name", true, &name)) < 0 || (r = operate_open(call, &sandbox)) < 0 ||
        (r = tenant_name(call, name, &stored)) < 0 ||
        (r = hushbox_sandbox_snapshot(sandbox, stored.text, &call->error)) < 0)
        return r;
    call->result = json_pack("{ss}", "name", name);
    return 0;
}

int operate_snapshot(struct call *call)
{
    return with_room(call, HUSHBOX_SNAPSHOT, snapshot_reserved);
}

int operate_begin_exec(struct call *call, struct hushbox_process **out)
{
    AUTO_SANDBOX struct hushbox_sandbox *sandbox = NULL;
    AUTO_SPEC struct hushbox_spec *spec = NULL;
    const char *input;
    int r;

    if ((r = operate_open(call, &sandbox)) < 0 || (r = request_text(call, "stdin", false, &input)) < 0 ||
        (r = request_exec(call, &spec)) < 0)
        return r;
    return hushbox_sandbox_exec(sandbox, spec, NULL, out, &call->error);
}

int operate_exec(struct call *call)
{
    struct hushbox_process *process;
    int r = operate_begin_exec(call, &process);

    return r < 0 ? r : output_gather(call, process);
}

static int list(struct call *call, enum hushbox_kind kind, const char *key)
{
    json_t *items = NULL;
    int r = tenant_list(call, kind, &items);

    call->result = r < 0 ? NULL : json_pack("{so}", key, items);
    return r;
}

int operate_list(struct call *call)
{
    return list(call, HUSHBOX_SANDBOX, "sandboxes");
}

int operate_list_snapshots(struct call *call)
{
    return list(call, HUSHBOX_SNAPSHOT, "snapshots");
}

int operate_inspect(struct call *call)
{
    AUTO_SANDBOX struct hushbox_sandbox *sandbox = NULL;
    int r = operate_open(call, &sandbox);

    return r < 0 ? r : describe(call, sandbox);
}

int operate_stop(struct call *call)
{
    AUTO_SANDBOX struct hushbox_sandbox *sandbox = NULL;
    int r;

    if ((r = operate_open(call, &sandbox)) < 0 || (r = hushbox_sandbox_stop(sandbox, STOP_GRACE_MS, &call->error)) < 0)
        return r;
    /* One with "rm" has gone by now. */
    return (r = describe(call, sandbox)) == -ENOENT ? 0 : r;
}

int operate_start(struct call *call)
{
    AUTO_SANDBOX struct hushbox_sandbox *sandbox = NULL;
    AUTO_SPEC struct hushbox_spec *spec = NULL;
    int r;

    if ((r = operate_open(call, &sandbox)) < 0 || (r = describe(call, sandbox)) < 0)
        return r;

    AUTO_JSON *values = tenant_values(call->tenant, hushbox_sandbox_name(sandbox));
    bool was_stopped = !json_is_null(json_object_get(call->result, "exit_code"));
    if ((r = request_start(call, values, &spec)) < 0 || (r = hushbox_sandbox_start(sandbox, spec, 0, &call->error)) < 0)
        return r;
    /* One that runs has not taken them, nor checked them. */
    if (was_stopped)
        tenant_set_values(call->tenant, hushbox_sandbox_name(sandbox), values);
    return describe(call, sandbox);
}

int operate_remove(struct call *call)
{
    AUTO_SANDBOX struct hushbox_sandbox *sandbox = NULL;
    unsigned flags =
        HUSHBOX_FORCE | (json_is_true(json_object_get(call->arguments, "discard")) ? 0 : HUSHBOX_KEEP_WORK);
    int r;

    if ((r = operate_open(call, &sandbox)) < 0 || (r = hushbox_sandbox_remove(sandbox, flags, &call->error)) < 0)
        return r;
    tenant_forget(call->tenant, hushbox_sandbox_name(sandbox));
    return 0;
}

int operate_remove_snapshot(struct call *call)
{
    struct stored_name name;
    int r = tenant_name(call, call->name, &name);

    if (r < 0 || (r = hushbox_remove(HUSHBOX_SNAPSHOT, name.text, &call->error)) != -ENOENT)
        return r;
    return fail(&call->error, r, "there is no snapshot '%s'", call->name);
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

int operate_list_files(struct call *call)
{
    AUTO_SANDBOX struct hushbox_sandbox *sandbox = NULL;
    const char *path;
    char *text = NULL;
    int r;

    if ((r = operate_open(call, &sandbox)) < 0 || (r = request_text(call, "path", false, &path)) < 0 ||
        (r = hushbox_sandbox_list_files(sandbox, path ? path : ".", HUSHBOX_JSON, &text, &call->error)) < 0)
        return r;
    if (call->is_model)
        call->result = first_entries(text);
    else if ((r = take_room(call, PARSED_FACTOR * strlen(text))) == 0)
        call->result = json_pack("{so}", "entries", json_loads(text, 0, NULL));
    free(text);
    return r < 0 || call->result ? r : fail(&call->error, -ENOMEM, "out of memory");
}

static int gather(void *context, int stream, const void *bytes, size_t len)
{
    struct gathering *gathering = context;
    size_t wanted = len < gathering->room ? len : gathering->room;

    (void)stream;
    if ((gathering->failure = take_room(gathering->call, wanted)) < 0)
        return gathering->failure;

    size_t taken = fwrite(bytes, 1, wanted, gathering->bytes);
    gathering->room -= taken;
    return gathering->is_cut = taken < len;
}

int operate_read_file(struct call *call, const char *path, size_t max, char **bytes, size_t *len, bool *is_cut)
{
    AUTO_SANDBOX struct hushbox_sandbox *sandbox = NULL;
    struct gathering gathering = { call, open_memstream(bytes, len), max };
    int r = gathering.bytes ? operate_open(call, &sandbox) : -ENOMEM;

    if (r == 0)
        r = hushbox_sandbox_read_file(sandbox, path, gather, &gathering, &call->error);
    if (!gathering.bytes || fclose(gathering.bytes) != 0)
        r = fail(&call->error, -ENOMEM, "out of memory");
    *is_cut = gathering.is_cut;
    return r < 0 ? r : gathering.failure;
}

int operate_write_file(struct call *call, const char *path, const void *bytes, size_t len)
{
    AUTO_SANDBOX struct hushbox_sandbox *sandbox = NULL;
    int r = operate_open(call, &sandbox);

    return r < 0 ? r : hushbox_sandbox_write_file(sandbox, path, bytes, len, &call->error);
}
