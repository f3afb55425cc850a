#include "serve/mcp.h"

#include "serve/tools.h"

#define INVALID_REQUEST (-32600)
#define NO_SUCH_METHOD (-32601)
#define INVALID_PARAMETERS (-32602)

/* The newest first. */
static const char *const versions[] = { "2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05" };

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
json_t *mcp_error(json_t *id, int code, const char *message)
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
    describe_option(&out, grant, "secret",
                    "Secrets, as NAME@HOSTS. $NAME holds a placeholder; use it as you would the real key, "
                    "which is put in on the way to those hosts: ");
    describe_option(&out, grant, "mount-secret", "Secrets in files, at $NAME_FILE: ");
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

    /* A notification, or a response. */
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
