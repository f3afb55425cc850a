#include "serve/tools.h"

#include "serve/call_spec.h"
#include "serve/operations.h"

/* Of each stream, or of a file: what a model can read. */
#define OUTPUT_MAX_BYTES (32 * KIB)

json_t *tools_list(void)
{
    json_auto_t *document = json_loads(tools_json, 0, NULL);
    json_t *tools = json_object_get(document, "tools"), *shared = json_object_get(document, "properties"), *tool,
           *value;
    const char *key;
    size_t i;

    /* In a tool's schema, null stands for the shared property of the same name. */
    json_array_foreach (tools, i, tool) {
        json_t *properties = json_object_get(json_object_get(tool, "inputSchema"), "properties");

        json_object_foreach (properties, key, value)
            if (json_is_null(value))
                json_object_set(properties, key, json_object_get(shared, key));
    }
    return json_incref(tools);
}

/* Moves a member to another key, or with NULL drops it. */
static void rename_member(json_t *object, const char *from, const char *to)
{
    if (to && json_object_get(object, from))
        json_object_set(object, to, json_object_get(object, from));
    json_object_del(object, from);
}

static int take_command(struct tenant_call *call)
{
    const char *line;
    int r = call_get_text(call, "command", true, &line);

    if (r == 0)
        json_object_set_new(call->arguments, "argv", json_pack("[sss]", "sh", "-c", line));
    rename_member(call->arguments, "command", NULL);
    return r;
}

static int run(struct tenant_call *call)
{
    int r = take_command(call);

    rename_member(call->arguments, "snapshot", "from");
    /* An image's entrypoint would take the shell line for its own arguments. */
    json_object_set_new(call->arguments, "entrypoint", json_string(""));
    return r < 0 ? r : operate_run(call);
}

static int exec(struct tenant_call *call)
{
    int r = take_command(call);

    rename_member(call->arguments, "name", NULL);
    return r < 0 ? r : operate_exec(call);
}

static int read_file(struct tenant_call *call)
{
    const char *path;
    char *bytes = NULL;
    size_t len = 0, unfinished;
    bool is_cut = false;
    int r = call_get_text(call, "path", true, &path);

    if (r == 0 && (r = operate_read_file(call, path, OUTPUT_MAX_BYTES, &bytes, &len, &is_cut)) == 0)
        call->result = json_pack("{sosb}", "content", parse_text(span_make(bytes, len), is_cut ? &unfinished : NULL),
                                 "truncated", is_cut);
    free(bytes);
    return r;
}

static int write_file(struct tenant_call *call)
{
    const char *path, *content;
    int r;

    if ((r = call_get_text(call, "path", true, &path)) < 0 || (r = call_get_text(call, "content", true, &content)) < 0)
        return r;
    return operate_write_file(call, path, content, strlen(content));
}

static int snapshot(struct tenant_call *call)
{
    rename_member(call->arguments, "snapshot", "name");
    return operate_snapshot(call);
}

static int fork_snapshot(struct tenant_call *call)
{
    rename_member(call->arguments, "snapshot", "from");
    return operate_create(call);
}

static int list(struct tenant_call *call)
{
    json_t *snapshots = NULL;
    int r = operate_list(call);

    if (r == 0 && (r = tenant_list(call, HUSHBOX_SNAPSHOT, &snapshots)) == 0)
        json_object_set_new(call->result, "snapshots", snapshots);
    return r;
}

static int remove_either(struct tenant_call *call)
{
    const char *snapshot_name = json_string_value(json_object_get(call->arguments, "snapshot"));

    if (!call->name == !snapshot_name)
        return call_fail(call, -EINVAL, "give either 'name' or 'snapshot'");
    if (!snapshot_name)
        return operate_remove(call);
    call->name = snapshot_name;
    return operate_remove_snapshot(call);
}

static const struct {
    const char *name;
    operation *run;
} operations[] = {
    { "sandbox_run", run },
    { "sandbox_create", operate_create },
    { "sandbox_exec", exec },
    { "sandbox_read_file", read_file },
    { "sandbox_write_file", write_file },
    { "sandbox_list_files", operate_list_files },
    { "sandbox_snapshot", snapshot },
    { "sandbox_fork", fork_snapshot },
    { "sandbox_list", list },
    { "sandbox_remove", remove_either },
};

/* Null is how some models leave an argument out. */
static int check_arguments(struct tenant_call *call, const json_t *schema)
{
    const json_t *properties = json_object_get(schema, "properties");
    const char *key;
    json_t *value;
    void *next;
    size_t i;

    if (!call->arguments)
        return call_no_memory(call);
    json_object_foreach_safe (call->arguments, next, key, value) {
        if (!json_object_get(properties, key))
            return call_fail(call, -EINVAL,
                             "an argument is not one of this tool's; files, hosts and limits beyond those in its "
                             "schema are the operator's to set");
        if (json_is_null(value))
            json_object_del(call->arguments, key);
    }
    json_array_foreach (json_object_get(schema, "required"), i, value)
        if (!json_object_get(call->arguments, json_string_value(value)))
            return call_fail(call, -EINVAL, "'%s' is required", json_string_value(value));
    return 0;
}

static void print_text(struct buf *out, const char *title, const json_t *text)
{
    size_t len = json_string_length(text);

    if (len == 0)
        return;
    buf_add_string(out, title);
    buf_add(out, span_make(json_string_value(text), len));
    buf_add_string(out, span_ends(buf_span(out), "\n") ? "" : "\n");
}

static void print_result(struct buf *out, const json_t *result)
{
    const json_t *exit_code = json_object_get(result, "exit_code"), *content = json_object_get(result, "content"),
                 *notice;
    size_t i;

    if (json_object_get(result, "stdout")) {
        print_text(out, "", json_object_get(result, "stdout"));
        print_text(out, "[stderr]\n", json_object_get(result, "stderr"));
        json_array_foreach (json_object_get(result, "notices"), i, notice)
            print_text(out, "[hushbox] ", notice);
        buf_printf(out, "[exit status %d]", (int)json_integer_value(exit_code));
    } else if (content) {
        buf_add(out, span_make(json_string_value(content), json_string_length(content)));
        if (json_is_true(json_object_get(result, "truncated")))
            buf_printf(out, "\n[hushbox: the file was cut after %zu bytes; read the rest with a command]",
                       OUTPUT_MAX_BYTES);
    } else {
        char *text = result ? json_dumps(result, 0) : NULL;

        out->failed |= result && !text;
        buf_add_string(out, text ? text : "done");
        wipe_and_free(text);
    }
}

static json_t *result_of(const struct tenant_call *call, int r)
{
    AUTO_BUF struct buf out = { 0 };

    if (r < 0)
        buf_add_string(&out, call->error.message);
    else
        print_result(&out, call->result);

    json_t *words = out.failed ? json_string("out of memory") : parse_text(buf_span(&out), NULL);
    return json_pack("{s[{ssso}]sbsO*}", "content", "type", "text", "text", words, "isError", r < 0,
                     "structuredContent", r < 0 ? NULL : call->result);
}

json_t *tools_call(struct tenant *tenant, const char *name, json_t *arguments, int cancel_fd)
{
    json_auto_t *tools = tools_list();
    const json_t *schema = NULL, *tool;
    operation *chosen = NULL;
    size_t i;

    json_array_foreach (tools, i, tool)
        if (name && strcmp(name, json_string_value(json_object_get(tool, "name"))) == 0)
            schema = json_object_get(tool, "inputSchema");
    for (i = 0; schema && i < COUNT(operations); i++)
        if (strcmp(name, operations[i].name) == 0)
            chosen = operations[i].run;
    if (!chosen)
        return NULL;

    /* The name is borrowed from `arguments`, as an operation may delete it from the call's copy. */
    struct tenant_call call = { tenant,
                                json_string_value(json_object_get(arguments, "name")),
                                arguments ? json_deep_copy(arguments) : json_object(),
                                true,
                                OUTPUT_MAX_BYTES,
                                cancel_fd };
    int r = check_arguments(&call, schema);
    json_t *result = result_of(&call, r < 0 ? r : tenant_run(&call, chosen));
    call_free(&call);
    return result;
}
