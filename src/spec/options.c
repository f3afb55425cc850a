#include "spec/options.h"

#include "base/text.h"

#define LIST HUSHBOX_OPTION_LIST
#define SENSITIVE HUSHBOX_OPTION_SENSITIVE
#define POLICY HUSHBOX_OPTION_POLICY
#define RUN HUSHBOX_OPTION_RUN
#define EXEC HUSHBOX_OPTION_EXEC
#define START HUSHBOX_OPTION_START
#define UPDATE HUSHBOX_OPTION_UPDATE
#define PULL HUSHBOX_OPTION_PULL
#define VM HUSHBOX_OPTION_VM_SETUP
#define PATH OPTION_IS_PATH
#define TRUST OPTION_NEEDS_TRUST
#define ONCE OPTION_NOT_STORED
#define GRANT HUSHBOX_OPTION_GRANT
#define ASK OPTION_REQUESTABLE

#define VALUES "Secrets and variables"
#define NETWORK "Network"
#define IMAGES "Images"
#define FILES "Files"
#define LIMITS "Limits"
#define NAMED "Named sandboxes"
#define WHERE "Where it runs"
#define GENERAL "General"

/* clang-format off */
const struct hushbox_option option_table[OPTION_COUNT] = {
    [OPTION_SECRET] = { "secret", 0, "NAME@TARGET", VALUES,
        "NAME holds a placeholder, swapped in HTTPS to TARGET", RUN | UPDATE | LIST | POLICY | TRUST | GRANT | ASK },
    [OPTION_SECRET_FROM] = { "secret-from", 0, "NAME=SOURCE", VALUES,
        "read it from env:VAR, file:PATH, fd:N or cmd:COMMAND", RUN | START | UPDATE | LIST | TRUST | GRANT },
    [OPTION_SECRET_REFRESH] = { "secret-refresh", 0, "NAME=TIME", VALUES,
        "read its file or command again this often", RUN | UPDATE | LIST | TRUST | GRANT },
    [OPTION_SECRET_IN] = { "secret-in", 0, "NAME=PLACE", VALUES,
        "also swap in query, path, body, websocket or header:NAME", RUN | UPDATE | LIST | TRUST | GRANT | ASK },
    [OPTION_REVOKE] = { "revoke", 0, "NAME", VALUES,
        "take a secret away, and the hosts that only it allowed", UPDATE | LIST | ONCE | OPTION_FLAG_ONLY },
    [OPTION_ON_MISUSE] = { "on-misuse", 0, "ACTION", VALUES,
        "pass, block or stop when the gateway sees a placeholder go elsewhere", RUN | UPDATE | GRANT | ASK },
    [OPTION_MOUNT_SECRET] = { "mount-secret", 0, "NAME", VALUES,
        "give the guest the real value, in the file $NAME_FILE", RUN | UPDATE | LIST | TRUST | GRANT | ASK },
    [OPTION_ENV] = { "env", 'e', "NAME[=VALUE]", VALUES,
        "a plain variable; {{SECRET}} becomes a placeholder", RUN | EXEC | START | LIST | SENSITIVE | GRANT | ASK },
    [OPTION_ENV_FILE] = { "env-file", 0, "FILE", VALUES,
        "variables and secrets from a dotenv file", RUN | EXEC | START | LIST | PATH | TRUST | GRANT },

    [OPTION_ALLOW] = { "allow", 0, "RULE", NETWORK,
        "a name, *.name, address, network, host:PORT or 'public'", RUN | UPDATE | LIST | POLICY | GRANT | ASK },
    [OPTION_ALLOW_PRIVATE] = { "allow-private", 0, "RULE", NETWORK,
        "a name that may resolve to a private address", RUN | UPDATE | LIST | POLICY | GRANT | ASK },
    [OPTION_PASSTHROUGH] = { "passthrough", 0, "RULE", NETWORK,
        "allow it unread, for a pinned client or a client certificate",
        RUN | UPDATE | LIST | POLICY | TRUST | GRANT | ASK },
    [OPTION_DENY] = { "deny", 0, "RULE", NETWORK,
        "wins over every other rule", RUN | UPDATE | LIST | POLICY | GRANT | ASK },
    [OPTION_PROTECT] = { "protect", 0, "CIDR", NETWORK,
        "a range that no rule opens", RUN | LIST | POLICY | GRANT },
    [OPTION_PROTECT_REPLACE] = { "protect-replace", 0, NULL, NETWORK,
        "--protect replaces the default cluster ranges", RUN | POLICY | TRUST | GRANT },
    [OPTION_UPSTREAM_PROXY] = { "upstream-proxy", 0, "URL", NETWORK,
        "the company proxy, or 'none' (default: $HTTPS_PROXY)", RUN | START | PULL | SENSITIVE | TRUST | GRANT },
    [OPTION_UPSTREAM_CA] = { "upstream-ca", 0, "FILE", NETWORK,
        "more CA certificates to trust, in PEM", RUN | PULL | LIST | PATH | TRUST | GRANT },
    [OPTION_AUDIT] = { "audit", 0, "FILE", NETWORK,
        "append each decision as a line of JSON", RUN | PATH | TRUST | GRANT },
    [OPTION_LEARN] = { "learn", 0, "FILE", NETWORK,
        "allow public hosts, and write the config that suffices", RUN | PATH | TRUST },
    [OPTION_PUBLISH] = { "publish", 'p', "[ADDRESS:]HOST:GUEST", NETWORK,
        "reach a port of the guest from the host's loopback", RUN | LIST | TRUST },

    [OPTION_IMAGE] = { "image", 0, "REF", IMAGES,
        "run in an OCI image, which is pulled if it is missing", RUN | GRANT | ASK },
    [OPTION_ALLOW_IMAGE] = { "allow-image", 0, "PATTERN", IMAGES,
        "further images that may be asked for; '*' stands for text in a name or a tag", GRANT | LIST | ONCE },
    [OPTION_FROM] = { "from", 0, "SNAPSHOT", IMAGES,
        "start with a snapshot's files", RUN | TRUST | ASK },
    [OPTION_FORK] = { "fork", 0, "SANDBOX", IMAGES,
        "start with its files, backend, host, limits and user", RUN | ONCE | OPTION_FLAG_ONLY | ASK },
    [OPTION_ENTRYPOINT] = { "entrypoint", 0, "PROGRAM", IMAGES,
        "in place of the image's; '' for none", RUN | GRANT | ASK },
    [OPTION_USER] = { "user", 'u', "USER[:GROUP]", IMAGES,
        "who runs the command in an image", RUN | EXEC | GRANT | ASK },

    [OPTION_WORKSPACE] = { "workspace", 0, "DIR[:ro|:cow]", FILES,
        "the shared folder (default: the current one); :cow keeps changes apart", RUN | PATH | TRUST | GRANT },
    [OPTION_NO_WORKSPACE] = { "no-workspace", 0, NULL, FILES,
        "share no folder", RUN | GRANT | ASK },
    [OPTION_VOLUME] = { "volume", 'v', "SOURCE:PATH[:ro]", FILES,
        "share a host path or a named volume", RUN | LIST | TRUST | GRANT },
    [OPTION_HOME] = { "home", 0, "VOLUME", FILES,
        "a home folder that lasts between runs", RUN | TRUST | GRANT },
    [OPTION_HIDE] = { "hide", 0, "PATH", FILES,
        "make a file or folder read as empty", RUN | LIST | PATH | GRANT },
    [OPTION_SHOW] = { "show", 0, "PATH", FILES,
        "show one that is hidden by default", RUN | LIST | PATH | TRUST | GRANT },
    [OPTION_WORKDIR] = { "workdir", 'w', "DIR", FILES,
        "where the command starts", RUN | EXEC | GRANT | ASK },

    [OPTION_MEMORY] = { "memory", 'm', "SIZE", LIMITS,
        "such as 512m or 2g", RUN | VM | GRANT | ASK },
    [OPTION_CPUS] = { "cpus", 0, "N", LIMITS,
        "such as 2 or 0.5", RUN | VM | GRANT | ASK },
    [OPTION_PIDS] = { "pids", 0, "N", LIMITS,
        "processes and threads at once (default: 4096)", RUN | GRANT | ASK },
    [OPTION_DISK] = { "disk", 0, "SIZE", LIMITS,
        "all that it writes outside shared folders", RUN | GRANT | ASK },
    [OPTION_TIMEOUT] = { "timeout", 0, "TIME", LIMITS,
        "end the command after 90, 90s, 5m or 2h", RUN | EXEC | GRANT | ASK },
    [OPTION_TTL] = { "ttl", 0, "TIME", LIMITS,
        "stop the sandbox this long after it starts", RUN | GRANT | ASK },
    [OPTION_IDLE] = { "idle", 0, "TIME", LIMITS,
        "stop it after this long without an exec, a connection or output", RUN | GRANT | ASK },

    [OPTION_NAME] = { "name", 0, "NAME", NAMED,
        "keep the sandbox, under this name", RUN | ONCE | ASK },
    [OPTION_LABEL] = { "label", 'l', "KEY=VALUE", NAMED,
        "a label to find it by", RUN | LIST | GRANT | ASK },
    [OPTION_DETACH] = { "detach", 'd', NULL, NAMED,
        "return at once; 'hushbox logs' shows the output", RUN | EXEC | ONCE | ASK },
    [OPTION_RM] = { "rm", 0, NULL, NAMED,
        "remove it when it stops, unless it has changes to apply", RUN | GRANT | ASK },

    [OPTION_HOST] = { "host", 0, "ssh://[USER@]HOST[:PORT]", WHERE,
        "run it on that machine; secrets stay on this one", RUN | TRUST },
    [OPTION_BACKEND] = { "backend", 0, "NAME", WHERE,
        "what confines it: jail (the default), vm or kubernetes", RUN | GRANT },
    [OPTION_VM_ACCEL] = { "vm-accel", 0, "kvm|tcg", WHERE,
        "tcg emulates the VM, where KVM does not work (default: kvm)", RUN | VM | TRUST | GRANT },
    [OPTION_KUBE_CONTEXT] = { "kube-context", 0, "NAME", WHERE,
        "the cluster (default: kubectl's current context)", RUN | TRUST | GRANT },
    [OPTION_KUBE_NAMESPACE] = { "kube-namespace", 0, "NAME", WHERE,
        "the pod's namespace (default: the context's)", RUN | TRUST | GRANT },
    [OPTION_RUNTIME_CLASS] = { "runtime-class", 0, "NAME", WHERE,
        "the pod's RuntimeClass, such as gvisor or kata", RUN | TRUST | GRANT },
    [OPTION_KUBE_DIRECT] = { "kube-direct", 0, NULL, WHERE,
        "let address rules go straight out of the pod, unaudited", RUN | TRUST | GRANT },
    [OPTION_KUBE_WAIT] = { "kube-wait", 0, "TIME", WHERE,
        "how long a pod may be held up, as for want of a node (default: 30s)", RUN | GRANT },
    [OPTION_KUBE_CLAIM_SIZE] = { "kube-claim-size", 0, "SIZE", WHERE,
        "of each volume claim that is made (default: 10g)", RUN | TRUST | GRANT },

    [OPTION_CONFIG] = { "config", 0, "FILE", GENERAL,
        "these options, as keys in YAML or JSON", RUN | PATH | POLICY | OPTION_FLAG_ONLY | GRANT },
    [OPTION_TRUST_CONFIG] = { "trust-config", 0, NULL, GENERAL,
        "let a config in the workspace name secrets and host paths", RUN | POLICY | ONCE | OPTION_FLAG_ONLY | GRANT },
    [OPTION_STATUS_FILE] = { "status-file", 0, "FILE", GENERAL,
        "write how it ended, as JSON", RUN | EXEC | PATH | TRUST },
    [OPTION_DRY_RUN] = { "dry-run", 0, NULL, GENERAL,
        "print what would be set up, and start nothing", RUN | ONCE },
    [OPTION_INTERACTIVE] = { "interactive", 'i', NULL, GENERAL,
        "keep stdin open when detached; otherwise it always is", RUN | EXEC },
    [OPTION_TTY] = { "tty", 't', NULL, GENERAL,
        "give the command a terminal (default: if there is one)", RUN | EXEC },
    [OPTION_NO_TTY] = { "no-tty", 'T', NULL, GENERAL,
        "give it none", RUN | EXEC | ONCE },
    [OPTION_RAW_TERMINAL] = { "raw-terminal", 0, NULL, GENERAL,
        "pass every escape sequence to your terminal, as for the clipboard", RUN | EXEC | ONCE | TRUST },
    [OPTION_QUIET] = { "quiet", 'q', NULL, GENERAL,
        "print only warnings and errors",
        RUN | EXEC | START | UPDATE | PULL | VM | HUSHBOX_OPTION_TRANSFER | ONCE | GRANT },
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
