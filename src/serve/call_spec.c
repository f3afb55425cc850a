#include "serve/call_spec.h"

#include "lib/handle.h"

static void hear(void *call, const struct hushbox_event *event)
{
    if (event->kind != HUSHBOX_EVENT_PROGRESS)
        call_add_notice(call, event->message);
}

static int begin(struct tenant_call *call, unsigned grant_flags, struct hushbox_spec **out)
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

static int load(struct tenant_call *call, const json_t *keys, struct hushbox_spec *spec)
{
    char *text = json_dumps(keys, JSON_ENSURE_ASCII | JSON_REAL_PRECISION(12));
    int r = text ? handle_load(spec, text, false, inner(&call->error)) : call_no_memory(call);

    wipe_and_free(text);
    return r;
}

int call_spec_for_sandbox(struct tenant_call *call, json_t *keys, json_t *values, struct hushbox_spec **out)
{
    unsigned flags = (json_object_get(keys, "allow") ? 0 : HUSHBOX_ALL_RULES) |
                     (json_object_get(keys, "secrets") ? 0 : HUSHBOX_ALL_SECRETS);
    json_t *variables = call->is_model ? json_object_get(keys, "env") : NULL;
    struct stored_name snapshot;
    int r;

    if ((r = begin(call, call->is_model ? flags : 0, out)) < 0 || (r = sort_secrets(call, keys, values, *out)) < 0 ||
        (r = give_all(call, values, *out)) < 0 || (r = give_variables(call, variables, *out)) < 0)
        return r;
    if (variables) {
        json_object_update(values, variables);
        json_object_del(keys, "env");
    }
    /* From the spec and not from the JSON, where a key can be spelt in several ways. */
    if ((r = load(call, keys, *out)) < 0 || !hushbox_spec_get(*out, "from") ||
        (r = tenant_name(call, hushbox_spec_get(*out, "from"), &snapshot)) < 0)
        return r;
    return hushbox_spec_set(*out, "from", snapshot.text, &call->error);
}

int call_spec_set_command(struct tenant_call *call, json_t *argv, struct hushbox_spec *spec)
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

int call_spec_for_exec(struct tenant_call *call, struct hushbox_spec **out)
{
    json_auto_t *keys = json_copy(call->arguments);
    int r;

    json_object_del(keys, "argv");
    json_object_del(keys, "env");
    json_object_del(keys, "stdin");
    json_object_del(keys, "stream");
    if ((r = begin(call, 0, out)) < 0 ||
        (r = call_spec_set_command(call, json_object_get(call->arguments, "argv"), *out)) < 0 ||
        (r = give_variables(call, json_object_get(call->arguments, "env"), *out)) < 0)
        return r;
    return keys && json_object_size(keys) == 0 ? 0 : load(call, keys, *out);
}

int call_spec_for_start(struct tenant_call *call, json_t *values, struct hushbox_spec **out)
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
    return (r = begin(call, 0, out)) < 0 ? r : give_all(call, values, *out);
}
