#include "serve/mcp.h"

#include "base/fd.h"
#include "base/secret.h"
#include "cli/print.h"
#include "cli/services.h"
#include "credential/foreign/setting.h"
#include "credential/git_push/patterns.h"
#include "lib/handle.h"
#include "serve/operations.h"

#include <poll.h>
#include <signal.h>
#include <sys/queue.h>
#include <sys/signalfd.h>

/* The most that a model gets of each stream, or of a file. */
#define OUTPUT_MAX_BYTES (32 * KIB)
#define JOBS_MAX 64
#define JOBS_CHECK_MS 20

#define PARSE_ERROR (-32700)
#define TOO_BUSY (-32000)
#define INVALID_REQUEST (-32600)
#define NO_SUCH_METHOD (-32601)
#define INVALID_PARAMETERS (-32602)

/* The versions of MCP that this server knows, the newest first. */
static const char *const versions[] = { "2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05" };

struct mcp_job {
    LIST_ENTRY(mcp_job) entry;
    json_t *message;
    int cancel_fds[2]; /* closing the second descriptor cancels the job */
};

static struct {
    struct tenant tenant;
    pthread_mutex_t lock, output_lock;
    LIST_HEAD(, mcp_job) jobs;
    size_t job_count;
} session = { .lock = PTHREAD_MUTEX_INITIALIZER, .output_lock = PTHREAD_MUTEX_INITIALIZER };

/* MCP's tools. tools.json says what each takes; here each becomes an operation, and its result becomes text. */

static json_t *tools_list(void)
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
    AUTO_FREE char *bytes = NULL;
    size_t len = 0, unfinished;
    bool is_cut = false;
    int r = call_get_text(call, "path", true, &path);

    if (r == 0 && (r = operate_read_file(call, path, OUTPUT_MAX_BYTES, &bytes, &len, &is_cut)) == 0)
        call->result = json_pack("{sosb}", "content", parse_text(span_make(bytes, len), is_cut ? &unfinished : NULL),
                                 "truncated", is_cut);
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

/* Checks the arguments against the tool's schema. Drops nulls, which are how some models leave an argument out. */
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

/* A tool's result, or NULL if there is no such tool. `arguments` is an object or NULL. */
static json_t *tools_call(struct tenant *tenant, const char *name, json_t *arguments, int cancel_fd)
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

/* Messages, over any transport. */

static bool is_id(const json_t *id)
{
    return json_is_string(id) || json_is_integer(id);
}

static bool is_object_or_absent(const json_t *value)
{
    return !value || json_is_object(value) || json_is_null(value);
}

bool mcp_knows_version(const char *version)
{
    for (size_t i = 0; version && i < COUNT(versions); i++)
        if (strcmp(version, versions[i]) == 0)
            return true;
    return false;
}

/* MCP has no null id: one that could not be read is left out. */
static json_t *mcp_error(json_t *id, int code, const char *message)
{
    return json_pack("{sssO*s{siss}}", "jsonrpc", "2.0", "id", is_id(id) ? id : NULL, "error", "code", code, "message",
                     message);
}

/* Takes over `result`. */
static json_t *mcp_result(json_t *id, json_t *result)
{
    return json_pack("{sssOso}", "jsonrpc", "2.0", "id", id, "result", result);
}

static void describe_option(struct buf *out, const struct hushbox_spec *grant, const char *option, const char *title)
{
    const char *item;
    size_t i;

    for (i = 0; (item = hushbox_spec_get_at(grant, option, i)); i++)
        buf_printf(out, "%s%s", i ? "; " : title, item);
    buf_add_string(out, i ? ".\n" : "");
}

static void describe_credentials(struct buf *out, const struct hushbox_spec *grant)
{
    const struct spec *spec = &grant->spec;

    describe_option(out, grant, "secret",
                    "Secrets, as NAME@HOSTS. $NAME holds a placeholder; use it as you would the real key, "
                    "which is put in on the way to those hosts: ");
    describe_option(out, grant, "mount-secret", "Secrets in files, at $NAME_FILE: ");
    describe_option(out, grant, "github", "git, gh and $GH_TOKEN work for these GitHub repositories alone: ");
    describe_option(out, grant, "ssh-agent", "ssh can log in to: ");
    if (spec_is_on(spec, OPTION_SIGN_COMMITS))
        buf_add_string(out, "git can sign commits and tags.\n");
    FOR_EACH (const struct spec_secret, secret, spec->secrets, spec->secret_count) {
        if (secret_traits[secret->kind].option != OPTION_LOGIN)
            continue;
        buf_printf(out, "A tool is logged in, by the secret %s, at", secret->name);
        for (size_t i = 0; i < secret->target_count; i++)
            buf_printf(out, "%s %s", i ? ";" : "", spec->policy.rules[secret->targets[i]].text);
        buf_add_string(out, ".\n");
    }
    if (git_push_is_limited(spec)) {
        git_push_state_rule(spec, out);
        buf_add_string(out, ".\n");
    }
    if (spec->policy.has_had_secret && foreign_is_blocked(spec))
        buf_add_string(out, "Any other credential that is sent to a secret's hosts is refused.\n");
    for (size_t i = 0; i < spec->secret_count; i++)
        buf_printf(out, "%s%s", i ? ", " : "The names for `secrets`: ", spec->secrets[i].name);
    buf_add_string(out, spec->secret_count ? ".\n" : "");
}

/* What the model needs to know of the grant. None of it is a value, or a path of the host. */
static json_t *instructions(const struct hushbox_spec *grant)
{
    AUTO_BUF struct buf out = { 0 };

    buf_add_string(&out, "Commands run in Linux sandboxes. Only the hosts below can be reached, and only the operator "
                         "can allow more.\n");
    describe_option(&out, grant, "allow", "Allowed: ");
    describe_option(&out, grant, "allow-private", "Allowed, at private addresses too: ");
    describe_option(&out, grant, "passthrough", "Allowed, with the server's own certificate: ");
    describe_option(&out, grant, "deny", "Denied: ");
    describe_credentials(&out, grant);
    describe_option(&out, grant, "image", "The image: ");
    describe_option(&out, grant, "allow-image", "Further images: ");
    describe_option(&out, grant, "timeout", "The longest that a command may run: ");
    return out.failed ? NULL : parse_text(buf_span(&out), NULL);
}

static json_t *initialize(const struct tenant *tenant, const json_t *parameters)
{
    const char *asked = json_string_value(json_object_get(parameters, "protocolVersion"));

    return json_pack("{sss{s{}}s{ssss}so}", "protocolVersion", mcp_knows_version(asked) ? asked : versions[0],
                     "capabilities", "tools", "serverInfo", "name", "hushbox", "version", hushbox_version(),
                     "instructions", instructions(tenant->service->grant));
}

static json_t *call_tool(struct tenant *tenant, json_t *id, const json_t *parameters, int cancel_fd)
{
    json_t *arguments = json_object_get(parameters, "arguments"), *result;

    if (!is_object_or_absent(arguments))
        return mcp_error(id, INVALID_PARAMETERS, "a tool's arguments are an object");
    result = tools_call(tenant, json_string_value(json_object_get(parameters, "name")),
                        json_is_null(arguments) ? NULL : arguments, cancel_fd);
    return result ? mcp_result(id, result)
                  : mcp_error(id, INVALID_PARAMETERS, "there is no such tool; tools/list names them");
}

json_t *mcp_answer(struct tenant *tenant, json_t *message, int cancel_fd)
{
    json_t *id = json_object_get(message, "id"), *parameters = json_object_get(message, "params");
    const char *method = json_string_value(json_object_get(message, "method"));
    const char *version = json_string_value(json_object_get(message, "jsonrpc"));

    /* A notification or a response takes no answer. */
    if ((method && !id) || (!method && (json_object_get(message, "result") || json_object_get(message, "error"))))
        return NULL;
    if (!version || strcmp(version, "2.0") != 0 || !method || !is_id(id) || !is_object_or_absent(parameters))
        return mcp_error(
            id, INVALID_REQUEST,
            "send one JSON-RPC 2.0 request: a method, a string or an integer as its id, and an object as its params");
    if (strcmp(method, "initialize") == 0)
        return mcp_result(id, initialize(tenant, parameters));
    if (strcmp(method, "ping") == 0)
        return mcp_result(id, json_object());
    if (strcmp(method, "tools/list") == 0)
        return mcp_result(id, json_pack("{so}", "tools", tools_list()));
    if (strcmp(method, "tools/call") == 0)
        return call_tool(tenant, id, parameters, cancel_fd);
    return mcp_error(id, NO_SUCH_METHOD, "this server has only tools");
}

/* `hushbox mcp`: one message on each line. Each request has a thread, so that a long command holds up no other. */

/* Takes over `answer`, which may be NULL. */
static void send_answer(json_t *answer)
{
    pthread_mutex_lock(&session.output_lock);
    if (answer)
        service_send_line(STDOUT_FILENO, answer);
    pthread_mutex_unlock(&session.output_lock);
    json_decref(answer);
}

/* The caller holds the session's lock. */
static void end_job(struct mcp_job *job)
{
    LIST_REMOVE(job, entry);
    session.job_count--;
    close(job->cancel_fds[0]);
    fd_close(&job->cancel_fds[1]);
    json_decref(job->message);
    free(job);
}

static void *run_job(void *context)
{
    struct mcp_job *job = context;
    json_t *answer = mcp_answer(&session.tenant, job->message, job->cancel_fds[0]);

    /* A request that was cancelled gets no answer. */
    if (fd_poll(job->cancel_fds[0], 0, 0) == 0)
        send_answer(json_incref(answer));
    json_decref(answer);
    pthread_mutex_lock(&session.lock);
    end_job(job);
    pthread_mutex_unlock(&session.lock);
    return NULL;
}

static bool start_job(json_t *message)
{
    struct mcp_job *job = calloc(1, sizeof(*job));
    pthread_t thread;

    pthread_mutex_lock(&session.lock);

    bool is_started = job && session.job_count < JOBS_MAX && pipe2(job->cancel_fds, O_CLOEXEC) == 0;
    if (is_started) {
        job->message = json_incref(message);
        LIST_INSERT_HEAD(&session.jobs, job, entry);
        session.job_count++;
        if ((is_started = pthread_create(&thread, NULL, run_job, job) == 0))
            pthread_detach(thread);
        else
            end_job(job);
    } else {
        free(job);
    }
    pthread_mutex_unlock(&session.lock);
    return is_started;
}

/* Cancels the request with that id, or with NULL every request. */
static void cancel(const json_t *id)
{
    pthread_mutex_lock(&session.lock);
    for (struct mcp_job *job = LIST_FIRST(&session.jobs); job; job = LIST_NEXT(job, entry))
        if (!id || json_equal(id, json_object_get(job->message, "id")))
            fd_close(&job->cancel_fds[1]);
    pthread_mutex_unlock(&session.lock);
}

static void take_line(const char *line, size_t len)
{
    if (len == 0 || (len == 1 && line[0] == '\r'))
        return;

    struct hushbox_error error;
    json_auto_t *message = parse_json(line, len, &error);
    const char *method = json_string_value(json_object_get(message, "method"));
    const json_t *cancelled = json_object_get(json_object_get(message, "params"), "requestId");

    if (!message)
        send_answer(mcp_error(NULL, PARSE_ERROR, error.message));
    else if (method && strcmp(method, "notifications/cancelled") == 0 && cancelled)
        cancel(cancelled);
    else if (!method || strcmp(method, "tools/call") != 0 || !json_object_get(message, "id"))
        send_answer(mcp_answer(&session.tenant, message, -1));
    else if (!start_job(message))
        send_answer(mcp_error(json_object_get(message, "id"), TOO_BUSY,
                              "too many calls are under way; wait for some to finish"));
}

/* Reads and handles messages until stdin ends, stdout's reader goes, or a signal comes. */
static void read_lines(struct pollfd *waits, size_t wait_count)
{
    static char bytes[REQUEST_MAX_BYTES];
    bool is_skipping = false;
    size_t len = 0;
    ssize_t n;

    while (poll(waits, wait_count, -1) > 0 && !waits[1].revents && !waits[2].revents &&
           (n = read(STDIN_FILENO, bytes + len, sizeof(bytes) - len)) > 0) {
        char *line = bytes, *end = bytes + len + n;

        for (char *at = bytes + len; (at = memchr(at, '\n', (size_t)(end - at))); line = ++at, is_skipping = false)
            if (!is_skipping)
                take_line(line, (size_t)(at - line));
        len = (size_t)(end - line);
        if (len == sizeof(bytes) && !is_skipping)
            send_answer(mcp_error(NULL, PARSE_ERROR, "a message is longer than 4 MiB; send less at once"));
        is_skipping |= len == sizeof(bytes);
        len = is_skipping ? 0 : len;
        memmove(bytes, line, len);
        explicit_bzero(bytes + len, (size_t)(end - bytes) - len);
    }
    take_line(bytes, len);
}

/* Requests that came before the end of the input are still answered, for as long as anyone listens. */
static void await_jobs(struct pollfd *waits, size_t wait_count)
{
    for (bool has_jobs = true; has_jobs;) {
        pthread_mutex_lock(&session.lock);
        has_jobs = session.job_count;
        pthread_mutex_unlock(&session.lock);
        if (has_jobs && poll(waits, wait_count, JOBS_CHECK_MS) > 0) {
            cancel(NULL);
            wait_count = 0;
        }
    }
}

static void remove_snapshots(struct tenant *tenant)
{
    struct tenant_call call = { .tenant = tenant };
    json_auto_t *snapshots = NULL;
    json_t *item;
    size_t i;

    tenant_list(&call, HUSHBOX_SNAPSHOT, &snapshots);
    json_array_foreach (snapshots, i, item) {
        call.name = json_string_value(json_object_get(item, "name"));
        operate_remove_snapshot(&call);
    }
}

int service_mcp(struct invocation *invocation)
{
    static struct service service;
    unsigned long long chance = 0;
    char prefix[sizeof(session.tenant.prefix)];
    sigset_t ending;
    int r = service_start(invocation, 0, &service);

    if (r == 0 && (r = random_fill(&chance, sizeof(chance))) < 0)
        service_fail(&invocation->error, r, "cannot get random bytes: %s", strerror(-r));
    if (r < 0)
        return finish(invocation, r);
    snprintf(prefix, sizeof(prefix), "mcp.%016llx.", chance);
    tenant_init(&session.tenant, &service, prefix);
    session.tenant.holds_sandboxes = true;

    sigemptyset(&ending);
    sigaddset(&ending, SIGINT);
    sigaddset(&ending, SIGTERM);
    sigaddset(&ending, SIGHUP);
    pthread_sigmask(SIG_BLOCK, &ending, NULL);

    struct pollfd waits[] = { { STDIN_FILENO, POLLIN, 0 },
                              { .fd = STDOUT_FILENO },
                              { signalfd(-1, &ending, SFD_CLOEXEC), POLLIN, 0 } };
    read_lines(waits, COUNT(waits));
    await_jobs(waits + 1, COUNT(waits) - 1);
    tenant_forget(&session.tenant, NULL);
    remove_snapshots(&session.tenant);
    return EXIT_SUCCESS;
}
