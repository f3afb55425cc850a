#include "lib/handle.h"

#include "base/account.h"
#include "credential/ssh/aliases.h"
#include "lib/config_file.h"
#include "lib/grant.h"
#include "lib/stored_spec.h"
#include "lib/values.h"
#include "policy/show.h"
#include "spec/config.h"
#include "spec/public_suffix.h"
#include "store/output.h"

#include <stdarg.h>
#include <stdio.h>

/* The caller's variables that steer set-up. None is passed on to the guest, or to any program on the host but ssh. */
static const char caller_variables[] = "HOME PATH USER HUSHBOX_HOME XDG_DATA_HOME XDG_CONFIG_HOME XDG_RUNTIME_DIR "
                                       "RUSTUP_HOME GIT_CONFIG_GLOBAL GIT_AUTHOR_NAME GIT_AUTHOR_EMAIL PIP_CONFIG_FILE "
                                       "SSL_CERT_FILE NO_PROXY no_proxy SSH_AUTH_SOCK KRB5CCNAME";

const char *hushbox_version(void)
{
    return HUSHBOX_VERSION;
}

const char *hushbox_error_code(int result)
{
    static const char *const codes[] = {
        [EINVAL] = "invalid",    [EPERM] = "forbidden", [ENOENT] = "not_found", [EEXIST] = "exists",
        [ESRCH] = "not_running", [EBUSY] = "busy",      [ENOSPC] = "no_space",
    };

    return result < 0 && result > -(int)COUNT(codes) && codes[-result] ? codes[-result] : "failed";
}

const struct hushbox_option *hushbox_option_at(size_t index)
{
    return index < OPTION_COUNT ? &option_table[index] : NULL;
}

const struct hushbox_option *hushbox_option_find(const char *name, struct hushbox_error *error)
{
    int id = option_find(span_of(name), "--", inner(error));

    return id < 0 ? NULL : &option_table[id];
}

static void note_real_path(struct strv *caller, const char *name, const char *path)
{
    char real[PATH_MAX];

    if (!path || path[0] != '/')
        return;

    bool is_found = realpath(path, real);
    caller->failed |= !is_found && errno == ENOMEM;
    strv_set(caller, span_of(name), span_of(is_found ? real : path));
}

/* Reads /etc/passwd alone: a look-up through NSS loads libraries and may ask the network. */
static int note_account(struct strv *caller)
{
    AUTO_BUF struct buf accounts = { 0 };
    char uid[16], home[PATH_MAX];
    struct account account;

    snprintf(uid, sizeof(uid), "%u", geteuid());

    int r = file_read(AT_FDCWD, "/etc/passwd", &accounts, ACCOUNT_FILE_MAX_BYTES);
    if (!account_find(span_of(uid), buf_span(&accounts), SPAN(""), &account) || !account.name.len ||
        !span_copy(account.home, home, sizeof(home)))
        return errno_is_scarcity(-r) ? r : 0;
    strv_set(caller, SPAN("USER"), account.name);
    if (!strv_get(caller, "HOME"))
        strv_set(caller, SPAN("HOME"), account.home);
    note_real_path(caller, "ACCOUNT_HOME", home);
    return 0;
}

static int note_caller(struct strv *caller)
{
    char current[PATH_MAX];

    for (char **entry = environ; entry && *entry; entry++) {
        struct span value = span_of(*entry), name = span_next(&value, '=');

        if (value.len && (span_among(name, caller_variables) || span_among_nocase(name, SPEC_REGISTRY_VARIABLES)))
            strv_set(caller, name, value);
    }

    int r = note_account(caller);
    note_real_path(caller, "REAL_HOME", strv_get(caller, "HOME"));
    if (getcwd(current, sizeof(current)))
        strv_set(caller, SPAN("PWD"), span_of(current));
    return caller->failed ? -ENOMEM : r;
}

int handle_new(struct hushbox_spec **out, struct error *error)
{
    struct hushbox_spec *handle = calloc(1, sizeof(*handle));
    int r = handle ? note_caller(&handle->spec.caller) : -ENOMEM;

    if (r < 0) {
        hushbox_spec_free(handle);
        return error_set(error, r, "look up your account");
    }
    *out = handle;
    return 0;
}

int hushbox_spec_new(struct hushbox_spec **out, struct hushbox_error *error)
{
    return handle_new(out, inner(error));
}

void hushbox_spec_free(struct hushbox_spec *spec)
{
    if (!spec)
        return;
    spec_free(&spec->spec);
    strv_free(&spec->given);
    strv_free(&spec->retired);
    strv_free(&spec->passing);
    strv_free(&spec->env_texts);
    strv_free(&spec->env_flags);
    strv_free(&spec->unbound);
    strv_free(&spec->taken);
    free(spec);
}

void handle_free(struct hushbox_spec **handle)
{
    hushbox_spec_free(TAKE(*handle));
}

int lib_open_store(struct store *out, struct error *error)
{
    AUTO_HANDLE struct hushbox_spec *caller = NULL;
    int r = handle_new(&caller, error);

    return r < 0 ? r : store_open(&caller->spec, out, error);
}

void hushbox_spec_set_listener(struct hushbox_spec *spec, hushbox_listener *listener, void *context)
{
    spec->listener = (struct handle_listener){ listener, context };
}

void handle_notify(const struct hushbox_spec *handle, enum hushbox_event_kind kind, const char *format, ...)
{
    char text[ERROR_MAX_BYTES];
    struct error plain;
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    error_format(&plain, 0, "%s", text);
    if (handle && handle->listener.hear)
        handle->listener.hear(handle->listener.context, &(struct hushbox_event){ kind, plain.message });
}

int handle_check_open(const struct hushbox_spec *handle, struct error *error)
{
    return handle->stage == SPEC_OPEN ? 0 : error_refuse(error, "this spec has been used; make a new one to change it");
}

int hushbox_spec_set(struct hushbox_spec *spec, const char *option, const char *value, struct hushbox_error *error)
{
    int r = handle_check_open(spec, inner(error)), id = r < 0 ? r : option_find(span_of(option), "--", inner(error));

    if (id < 0)
        return id;
    if (!value && !option_table[id].argument)
        value = "true";
    return spec_set(&spec->spec, (enum option_id)id, span_of(value), spec_caller(&spec->spec, "PWD"), inner(error));
}

int hushbox_spec_set_command(struct hushbox_spec *spec, const char *const *argv, struct hushbox_error *error)
{
    int r = handle_check_open(spec, inner(error));

    if (r < 0)
        return r;
    strv_free(&spec->spec.command);
    for (; argv && *argv; argv++)
        if (strv_add(&spec->spec.command, span_of(*argv)) < 0)
            return error_memory(inner(error));
    return 0;
}

int hushbox_spec_give(struct hushbox_spec *spec, const char *name, const char *value, struct hushbox_error *error)
{
    int r = handle_check_open(spec, inner(error));

    if (r == 0 && !env_name_is_valid(span_of(name)))
        return error_refuse(inner(error),
                            "a value is given under a name that no variable can have; use letters, digits and '_'");
    return r == 0 && strv_set(&spec->given, span_of(name), span_of(value)) < 0 ? error_memory(inner(error)) : r;
}

const char *hushbox_spec_get(const struct hushbox_spec *spec, const char *option)
{
    int id = option_find(span_of(option), "", NULL);

    if (id < 0 || (option_table[id].flags & (HUSHBOX_OPTION_LIST | HUSHBOX_OPTION_SENSITIVE)))
        return NULL;
    return option_table[id].argument || spec_is_on(&spec->spec, (enum option_id)id)
               ? spec_get(&spec->spec, (enum option_id)id)
               : NULL;
}

const char *hushbox_spec_get_at(const struct hushbox_spec *spec, const char *option, size_t index)
{
    int id = option_find(span_of(option), "", NULL);

    if (id < 0 || (option_table[id].flags & HUSHBOX_OPTION_SENSITIVE) || index >= spec->spec.options[id].count)
        return NULL;
    return spec->spec.options[id].items[index];
}

int handle_load(struct hushbox_spec *handle, const char *text, bool names_line, struct error *error)
{
    AUTO_SPEC struct spec config = { 0 };
    size_t line;
    int r = handle_check_open(handle, error);

    if (r < 0)
        return r;
    if (strlen(text) > CONFIG_MAX_BYTES)
        return error_refuse(error, "the options are longer than 1 MiB; give fewer");
    if (strv_add_all(&config.caller, &handle->spec.caller) < 0)
        return error_memory(error);
    r = names_line ? config_parse(span_of(text), spec_caller(&config, "PWD"), &config, error)
                   : config_parse_unlocated(span_of(text), spec_caller(&config, "PWD"), &config, &line, error);
    return r < 0 ? r : config_merge(&handle->spec, &config, error);
}

int hushbox_spec_load(struct hushbox_spec *spec, const char *text, struct hushbox_error *error)
{
    return handle_load(spec, text, true, inner(error));
}

/* The clash is not checked in spec_compile(): under a grant, "no-workspace" declines the operator's workspace. */
static int compile_merged(struct spec *spec, struct error *error)
{
    if (spec_get(spec, OPTION_WORKSPACE) && spec_is_on(spec, OPTION_NO_WORKSPACE))
        return error_refuse(error, "--workspace clashes with --no-workspace; keep one");

    int r = stored_inherit(spec, false, error);
    if (r == 0)
        r = ssh_expand_aliases(spec, error);
    return r < 0 ? r : spec_compile(spec, error);
}

static int compile(struct spec *spec, struct error *error)
{
    return spec_get(spec, OPTION_CONFIG) ? config_file_apply(spec, compile_merged, error) : compile_merged(spec, error);
}

int handle_compile(struct hushbox_spec *handle, struct error *error)
{
    if (handle->stage != SPEC_OPEN)
        return handle->stage == SPEC_BROKEN ? error_refuse(error, "this spec was refused; make a new one") : 0;

    int r = handle->grant ? grant_compile(handle, NULL, error) : compile(&handle->spec, error);
    handle->stage = r < 0 ? SPEC_BROKEN : SPEC_COMPILED;
    return r;
}

/* This is not part of compiling the rules, since a stored sandbox that fails the check must still open. */
int handle_review_targets(const struct hushbox_spec *told, const struct policy *policy, struct error *error)
{
    AUTO_BUF struct buf line = { 0 };
    int r = public_suffix_check_targets(policy, error);

    policy_describe_narrowing(policy, &line);
    if (r == 0 && buf_len(&line))
        handle_notify(told, HUSHBOX_EVENT_NOTICE, "%s", buf_string(&line));
    return r;
}

int handle_resolve(struct hushbox_spec *handle, unsigned flags, struct error *error)
{
    int r = handle_compile(handle, error);

    if (r < 0 || handle->stage == SPEC_RESOLVED)
        return r;
    if ((r = handle_review_targets(handle, &handle->spec.policy, error)) == 0)
        r = values_resolve(handle, flags, NULL, error);
    handle->stage = r < 0 ? SPEC_BROKEN : SPEC_RESOLVED;
    return r;
}

int hushbox_spec_resolve(struct hushbox_spec *spec, unsigned flags, struct hushbox_error *error)
{
    int r = handle_compile(spec, inner(error));

    if (r == 0 && (flags & HUSHBOX_NO_DEFAULT_WORKSPACE) && !spec_get(&spec->spec, OPTION_WORKSPACE) &&
        (r = spec_set(&spec->spec, OPTION_NO_WORKSPACE, SPAN("true"), "/", inner(error))) == 0)
        spec_choose_workspace(&spec->spec);
    return r < 0 ? r : handle_resolve(spec, flags & HUSHBOX_WIPE_ENVIRONMENT, inner(error));
}

int lib_give_text(struct buf *text, char **out, struct error *error)
{
    *out = buf_take_string(text);
    return *out ? 0 : error_memory(error);
}

void hushbox_spec_report_refusal(const struct hushbox_spec *spec)
{
    /* A refused spec may not have its workspace yet, and the workspace decides which links are not to be followed. */
    struct spec with_workspace = spec->spec;
    AUTO_CLOSE int fd = -1;

    /* Whoever made a request may name no path of this machine. */
    if (spec->grant || spec->is_sealed)
        return;
    spec_choose_workspace(&with_workspace);
    if (output_open(&with_workspace, OPTION_STATUS_FILE, &fd, NULL) == 0 && fd >= 0)
        output_write_status(fd, HUSHBOX_EXIT_REFUSED, HUSHBOX_REASON_REFUSED);
}
