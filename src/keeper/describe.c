#include "keeper/describe.h"

#include "backend/keeper.h"
#include "base/text.h"
#include "credential/foreign/setting.h"
#include "credential/git_push/patterns.h"
#include "credential/kind.h"
#include "policy/show.h"
#include "proto/control.h"

static void add_line(struct buf *out, const char *label, const char *text)
{
    buf_add_string(out, label);
    text_add_plain(out, span_of(text));
    buf_add_char(out, '\n');
}

static void describe_command(const struct guest *guest, struct buf *out)
{
    const struct strv *command = &guest->spec->command;

    buf_add_string(out, command->count ? "command:"
                        : guest->spec->storage.has_root && !guest_has(guest, BACKEND_NEEDS_COMMAND)
                            ? "command: the image's"
                            : "command: a shell");
    for (size_t i = 0; i < command->count; i++) {
        buf_add_char(out, ' ');
        text_add_quoted(out, span_of(command->items[i]));
    }
    add_line(out, "\nfolder: ", guest->folder);
}

static void describe_values(const struct spec *spec, struct buf *out)
{
    static const char *const sources[] = {
        [SOURCE_DEFAULT] = "a variable", [SOURCE_ENV] = "a variable",    [SOURCE_FILE] = "a file",
        [SOURCE_FD] = "a descriptor",    [SOURCE_COMMAND] = "a command",
    };

    buf_add_string(out, "variables:");
    for (size_t i = 0; i < spec->inherited.count; i++)
        buf_printf(out, " %.*s", SPAN_ARG(span_until(span_of(spec->inherited.items[i]), "=")));
    for (size_t i = 0; i < spec->variables.count; i++)
        buf_printf(out, " %.*s", SPAN_ARG(span_until(span_of(spec->variables.items[i]), "=")));
    buf_add_string(out, spec->secret_count ? "\nsecrets:\n" : "\n");
    FOR_EACH (const struct spec_secret, secret, spec->secrets, spec->secret_count) {
        const struct credential_kind *kind = credential_kind_of(secret);

        buf_printf(out, "  %s, from %s%s, %s", secret->name, sources[secret->source],
                   secret->source == SOURCE_DEFAULT && kind->fallback_command ? " or a command" : "",
                   kind->description);
        if (kind->shows_items) {
            buf_add_char(out, ' ');
            strv_join(&spec->options[secret_traits[secret->kind].option], ", ", out);
            buf_add_string(out, " at");
        }
        for (size_t t = 0; t < secret->target_count; t++) {
            buf_add_string(out, t ? "; " : " ");
            text_add_plain(out, span_of(spec->policy.rules[secret->targets[t]].text));
        }
        buf_add_char(out, '\n');
    }
    if (spec->policy.has_had_secret)
        buf_printf(out, "  at their targets, the guest's own credentials %s\n",
                   foreign_is_blocked(spec) ? "are refused" : "pass");
}

static void describe_limits(const struct spec *spec, struct buf *out)
{
    buf_add_string(out, "limits:\n");
    for (enum option_id id = 0; id < OPTION_COUNT; id++) {
        if (option_traits[id].field != FIELD_LIMIT)
            continue;
        if (spec_get(spec, id))
            buf_printf(out, "  %-11s %s\n", option_table[id].name, spec_get(spec, id));
        else if (id == OPTION_PIDS && backend_has(backend_of_spec(spec), BACKEND_LIMITS_PROCESSES))
            buf_printf(out, "  %-11s %d\n", option_table[id].name, SPEC_DEFAULT_PIDS);
    }
}

int keeper_describe(int control_fd, struct spec *spec, struct error *error)
{
    const struct backend_keeper *backend = NULL;
    AUTO_BUF struct buf out = { 0 };
    struct guest guest;
    int r;

    guest_init(&guest, spec);
    guest.is_fleeting = spec_is_on(spec, OPTION_RM);
    if ((r = backend_choose(spec, &backend, error)) == 0 && (r = backend->plan(&guest, false, error)) == 0) {
        add_line(&out, "backend: ", backend_of_spec(spec)->name);
        describe_command(&guest, &out);
        describe_values(spec, &out);
        buf_add_string(&out, "network:\n");
        policy_show_rules(&spec->policy, "  ", &out);
        if (git_push_is_limited(spec)) {
            buf_add_string(&out, "  ");
            git_push_state_rule(spec, &out);
            buf_add_char(&out, '\n');
        }
        if (spec->proxies[PROXY_FOR_TLS].is_set || spec->proxies[PROXY_FOR_HTTP].is_set)
            buf_add_string(&out, "  through the company proxy\n");
        for (size_t i = 0; i < spec->port_count; i++)
            buf_printf(&out, "  publish %s:%u as the guest's port %u\n",
                       address_host_text(&spec->ports[i].host.address).text, spec->ports[i].host.port,
                       spec->ports[i].guest);
        describe_limits(spec, &out);
        backend->describe(&guest, &out);
        r = out.failed ? error_memory(error) : message_send(control_fd, CONTROL_TEXT, buf_span(&out), NULL, 0);
    }
    guest_destroy(&guest, backend);
    guest_free(&guest);
    return r;
}
