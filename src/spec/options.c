#include "spec/options.h"

#include "base/text.h"

#define LIST HUSHBOX_OPTION_LIST
#define SENSITIVE HUSHBOX_OPTION_SENSITIVE
#define POLICY HUSHBOX_OPTION_POLICY
#define PATH OPTION_IS_PATH
#define TRUST OPTION_NEEDS_TRUST

#define VALUES "Secrets and variables"
#define NETWORK "Network"
#define FILES "Files"
#define LIMITS "Limits"
#define GENERAL "General"

/* clang-format off */
const struct hushbox_option option_table[OPTION_COUNT] = {
    [OPTION_SECRET] = { "secret", 0, "NAME@TARGET", VALUES,
        "NAME holds a placeholder, swapped in HTTPS to TARGET", LIST | POLICY | TRUST },
    [OPTION_SECRET_FROM] = { "secret-from", 0, "NAME=SOURCE", VALUES,
        "read it from env:VAR, file:PATH, fd:N or cmd:COMMAND", LIST | TRUST },
    [OPTION_SECRET_IN] = { "secret-in", 0, "NAME=PLACE", VALUES,
        "also swap in query, path, body, websocket or header:NAME", LIST | TRUST },
    [OPTION_ON_MISUSE] = { "on-misuse", 0, "ACTION", VALUES,
        "pass, block or stop for a placeholder sent elsewhere", 0 },
    [OPTION_MOUNT_SECRET] = { "mount-secret", 0, "NAME", VALUES,
        "give the guest the real value, in the file $NAME_FILE", LIST | TRUST },
    [OPTION_ENV] = { "env", 'e', "NAME[=VALUE]", VALUES,
        "a plain variable; {{SECRET}} becomes a placeholder", LIST | SENSITIVE },
    [OPTION_ENV_FILE] = { "env-file", 0, "FILE", VALUES,
        "variables and secrets from a dotenv file", LIST | PATH | TRUST },

    [OPTION_ALLOW] = { "allow", 0, "RULE", NETWORK,
        "a name, *.name, address, network, host:PORT or 'public'", LIST | POLICY },
    [OPTION_ALLOW_PRIVATE] = { "allow-private", 0, "RULE", NETWORK,
        "a name that may resolve to a private address", LIST | POLICY },
    [OPTION_DENY] = { "deny", 0, "RULE", NETWORK,
        "wins over every other rule", LIST | POLICY },
    [OPTION_PROTECT] = { "protect", 0, "CIDR", NETWORK,
        "a range that no rule opens", LIST | POLICY },
    [OPTION_PROTECT_REPLACE] = { "protect-replace", 0, NULL, NETWORK,
        "--protect replaces the default cluster ranges", POLICY | TRUST },
    [OPTION_UPSTREAM_PROXY] = { "upstream-proxy", 0, "URL", NETWORK,
        "the company proxy, or 'none' (default: $HTTPS_PROXY)", SENSITIVE | TRUST },
    [OPTION_UPSTREAM_CA] = { "upstream-ca", 0, "FILE", NETWORK,
        "more CA certificates to trust, in PEM", LIST | PATH | TRUST },
    [OPTION_AUDIT] = { "audit", 0, "FILE", NETWORK,
        "append each decision as a line of JSON", PATH | TRUST },
    [OPTION_LEARN] = { "learn", 0, "FILE", NETWORK,
        "allow public hosts, and write the config that suffices", PATH | TRUST },

    [OPTION_WORKSPACE] = { "workspace", 0, "DIR[:ro]", FILES,
        "the shared folder (default: the current one)", PATH | TRUST },
    [OPTION_NO_WORKSPACE] = { "no-workspace", 0, NULL, FILES,
        "share no folder", 0 },
    [OPTION_VOLUME] = { "volume", 'v', "SOURCE:PATH[:ro]", FILES,
        "share a host path or a named volume", LIST | TRUST },
    [OPTION_HOME] = { "home", 0, "VOLUME", FILES,
        "a home folder that lasts between runs", TRUST },
    [OPTION_HIDE] = { "hide", 0, "PATH", FILES,
        "make a file or folder read as empty", LIST | PATH },
    [OPTION_SHOW] = { "show", 0, "PATH", FILES,
        "show one that is hidden by default", LIST | PATH | TRUST },
    [OPTION_WORKDIR] = { "workdir", 'w', "DIR", FILES,
        "where the command starts", 0 },

    [OPTION_MEMORY] = { "memory", 'm', "SIZE", LIMITS,
        "such as 512m or 2g", 0 },
    [OPTION_CPUS] = { "cpus", 0, "N", LIMITS,
        "such as 2 or 0.5", 0 },
    [OPTION_PIDS] = { "pids", 0, "N", LIMITS,
        "processes and threads at once (default: 4096)", 0 },
    [OPTION_TIMEOUT] = { "timeout", 0, "TIME", LIMITS,
        "end the command after 90, 90s, 5m or 2h", 0 },

    [OPTION_BACKEND] = { "backend", 0, "NAME", GENERAL,
        "what confines it (default: jail)", 0 },
    [OPTION_CONFIG] = { "config", 0, "FILE", GENERAL,
        "these options, as keys in YAML or JSON", PATH | POLICY | OPTION_FLAG_ONLY },
    [OPTION_TRUST_CONFIG] = { "trust-config", 0, NULL, GENERAL,
        "let a config in the workspace name secrets and host paths", POLICY | OPTION_FLAG_ONLY },
    [OPTION_STATUS_FILE] = { "status-file", 0, "FILE", GENERAL,
        "write how it ended, as JSON", PATH | TRUST },
    [OPTION_DRY_RUN] = { "dry-run", 0, NULL, GENERAL,
        "print what would be set up, and start nothing", 0 },
    [OPTION_INTERACTIVE] = { "interactive", 'i', NULL, GENERAL,
        "accepted from habit: stdin is always connected", 0 },
    [OPTION_TTY] = { "tty", 't', NULL, GENERAL,
        "give the command a terminal (default: if there is one)", 0 },
    [OPTION_NO_TTY] = { "no-tty", 'T', NULL, GENERAL,
        "give it none", 0 },
    [OPTION_QUIET] = { "quiet", 'q', NULL, GENERAL,
        "print only warnings and errors", 0 },
};
/* clang-format on */

#define SUGGEST_MAX_DISTANCE 2
#define ECHO_MAX_BYTES 24

int option_find(struct span name, const char *dashes, struct error *error)
{
    const char *nearest = NULL, *kind = *dashes ? "option" : "key";
    size_t best = SUGGEST_MAX_DISTANCE + 1;

    for (int id = 0; id < OPTION_COUNT; id++)
        if (span_is(name, option_table[id].name))
            return id;
    /* Something this long is no slip of the finger, and may be a value in the wrong place. */
    if (name.len > ECHO_MAX_BYTES)
        return error_refuse(error, "unknown %s; 'hushbox run --help' lists them", kind);
    for (int id = 0; id < OPTION_COUNT; id++) {
        size_t distance = text_distance(name, span_of(option_table[id].name));

        if (distance < best) {
            best = distance;
            nearest = option_table[id].name;
        }
    }
    if (nearest)
        return error_refuse(error, "unknown %s %s%.*s; did you mean %s%s?", kind, dashes, SPAN_ARG(name), dashes,
                            nearest);
    return error_refuse(error, "unknown %s %s%.*s; 'hushbox run --help' lists them", kind, dashes, SPAN_ARG(name));
}
