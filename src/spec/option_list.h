/* clang-format off */
/*
 * Every option, as one row. The ids, the flags, the config keys, help and completion all come from this list, and so
 * does every decision on where an option goes. No column has a default: a row that lacks one, has a word of another
 * column, or contradicts itself does not compile. The includer defines OPTION().
 *
 *   OPTION(id, name, letter or 0, argument or NULL for a switch, section of the help, help,
 *       parser, field, count, content, commands,
 *       config, store, remote, fork, tenant, backend)
 *
 * parser    A function in option_parse.c.
 * field     What the option becomes in struct spec:
 *             TEXT                    nothing more; its users call spec_get()
 *             LIMIT(member, default)  a member of struct spec_limits, and what applies if it is not given, or 0
 *             RULES(role), RANGES     rules of the policy, or its protected ranges
 *             CREDENTIAL              the secret that each item names, of this option's kind in secret_kind.h
 *             CREDENTIAL_DETAIL       a property of the secret that each item names
 *             MEMBER(member)          another member, which has code of its own to fill it
 * count     SINGLE, or a LIST that may be repeated.
 * content   PLAIN; POLICY if the option bears on what the guest may reach; SENSITIVE if the argument may hold a value,
 *           which keeps its text from crossing to another process.
 * commands  What the option may be given to: the HUSHBOX_OPTION_ flags of those names.
 * config    ANY_CONFIG; TRUSTED_CONFIG if the option names secrets or things of the host; FLAG_ONLY.
 * store     STORED in a named sandbox's record, or NOT_STORED if the option is about one call.
 * remote    FORWARDED to the machine that --host names, or LOCAL.
 * fork      INHERITED by a fork that does not give the option, or NOT_INHERITED.
 * tenant    What a request under a grant may do with the option: see enum option_tenant.
 * backend   ANY_BACKEND, or ONLY(name): other backends refuse the option, and a fork onto another does not inherit it.
 */
OPTION(SECRET, "secret", 0, "NAME@TARGET", VALUES, "a placeholder for an API key, AWS key or Postgres login at TARGET",
    parse_secret_targets, CREDENTIAL, LIST, POLICY, RUN | UPDATE | GRANT,
    TRUSTED_CONFIG, STORED, LOCAL, NOT_INHERITED, CAP_SECRETS, ANY_BACKEND)
OPTION(SECRET_FROM, "secret-from", 0, "NAME=SOURCE", VALUES, "read it from env:VAR, file:PATH, fd:N or cmd:COMMAND",
    parse_secret_source, CREDENTIAL_DETAIL, LIST, PLAIN, RUN | START | UPDATE | GRANT,
    TRUSTED_CONFIG, STORED, LOCAL, NOT_INHERITED, FORBIDDEN, ANY_BACKEND)
OPTION(SECRET_REFRESH, "secret-refresh", 0, "NAME=TIME", VALUES, "read its file or command again this often",
    parse_secret_refresh, CREDENTIAL_DETAIL, LIST, PLAIN, RUN | UPDATE | GRANT,
    TRUSTED_CONFIG, STORED, LOCAL, NOT_INHERITED, FORBIDDEN, ANY_BACKEND)
OPTION(SECRET_IN, "secret-in", 0, "NAME=PLACE", VALUES, "also swap in query, path, body, websocket or header:NAME",
    parse_secret_places, CREDENTIAL_DETAIL, LIST, PLAIN, RUN | UPDATE | GRANT,
    TRUSTED_CONFIG, STORED, LOCAL, NOT_INHERITED, CAP_SECRETS, ANY_BACKEND)
OPTION(LOGIN, "login", 0, "FILE@TARGET", VALUES, "a tool's JSON login file, with placeholders for its tokens",
    parse_login, CREDENTIAL, LIST, POLICY, RUN | UPDATE | GRANT,
    TRUSTED_CONFIG, STORED, LOCAL, NOT_INHERITED, CAP_SECRETS, ANY_BACKEND)
OPTION(GITHUB, "github", 0, "OWNER/REPO", VALUES, "your GitHub token, for that repository alone",
    parse_repository, CREDENTIAL, LIST, POLICY, RUN | UPDATE | GRANT,
    TRUSTED_CONFIG, STORED, LOCAL, NOT_INHERITED, CAP_SECRETS, ANY_BACKEND)
OPTION(GIT_PUSH, "git-push", 0, "PATTERN", VALUES, "the only branches that may be pushed, on any host",
    parse_ref_patterns, TEXT, LIST, POLICY, RUN | UPDATE | GRANT,
    ANY_CONFIG, STORED, LOCAL, NOT_INHERITED, CAP_PUSHES, ANY_BACKEND)
OPTION(SSH_AGENT, "ssh-agent", 0, "[USER@]HOST[:PORT]", VALUES, "let your SSH agent log in to that server alone",
    parse_ssh_server, CREDENTIAL, LIST, POLICY, RUN | UPDATE | GRANT,
    TRUSTED_CONFIG, STORED, LOCAL, NOT_INHERITED, CAP_SECRETS, ANY_BACKEND)
OPTION(SIGN_COMMITS, "sign-commits", 0, NULL, VALUES, "let your SSH agent sign commits and tags",
    parse_switch, CREDENTIAL, SINGLE, PLAIN, RUN | UPDATE | GRANT,
    TRUSTED_CONFIG, STORED, LOCAL, NOT_INHERITED, CAP_SECRETS, ANY_BACKEND)
OPTION(REVOKE, "revoke", 0, "NAME", VALUES, "take a secret away, and the hosts that only it allowed",
    parse_secret_name, TEXT, LIST, PLAIN, UPDATE,
    FLAG_ONLY, NOT_STORED, LOCAL, NOT_INHERITED, FORBIDDEN, ANY_BACKEND)
OPTION(ON_MISUSE, "on-misuse", 0, "ACTION", VALUES,
    "pass, block or stop when the gateway sees a placeholder go elsewhere",
    parse_misuse_action, MEMBER(on_misuse), SINGLE, PLAIN, RUN | UPDATE | GRANT,
    ANY_CONFIG, STORED, LOCAL, NOT_INHERITED, CAP_STRICTNESS, ANY_BACKEND)
OPTION(ON_FOREIGN, "on-foreign", 0, "ACTION", VALUES,
    "block or pass a credential of the guest's own, sent to a secret's target",
    parse_foreign_action, TEXT, SINGLE, PLAIN, RUN | UPDATE | GRANT,
    TRUSTED_CONFIG, STORED, LOCAL, NOT_INHERITED, CAP_STRICTNESS, ANY_BACKEND)
OPTION(MOUNT_SECRET, "mount-secret", 0, "NAME", VALUES, "give the guest the real value, in the file $NAME_FILE",
    parse_secret_name, CREDENTIAL, LIST, PLAIN, RUN | UPDATE | GRANT,
    TRUSTED_CONFIG, STORED, LOCAL, NOT_INHERITED, CAP_SECRETS, ANY_BACKEND)
OPTION(ENV, "env", 'e', "NAME[=VALUE]", VALUES, "a plain variable; {{SECRET}} becomes a placeholder",
    parse_variable, MEMBER(variables), LIST, SENSITIVE, RUN | EXEC | START | GRANT,
    ANY_CONFIG, STORED, LOCAL, NOT_INHERITED, FREE, ANY_BACKEND)
OPTION(ENV_FILE, "env-file", 0, "FILE", VALUES, "variables and secrets from a dotenv file",
    parse_path, MEMBER(variables), LIST, PLAIN, RUN | EXEC | START | GRANT,
    TRUSTED_CONFIG, STORED, LOCAL, NOT_INHERITED, FORBIDDEN, ANY_BACKEND)

OPTION(ALLOW, "allow", 0, "RULE", NETWORK, "a name, *.name, address, network, host:PORT or 'public'",
    parse_rules, RULES(ROLE_ALLOW), LIST, POLICY, RUN | UPDATE | GRANT,
    ANY_CONFIG, STORED, LOCAL, NOT_INHERITED, CAP_RULES, ANY_BACKEND)
OPTION(ALLOW_PRIVATE, "allow-private", 0, "RULE", NETWORK, "a name that may resolve to a private address",
    parse_rules, RULES(ROLE_ALLOW_PRIVATE), LIST, POLICY, RUN | UPDATE | GRANT,
    ANY_CONFIG, STORED, LOCAL, NOT_INHERITED, CAP_RULES, ANY_BACKEND)
OPTION(PASSTHROUGH, "passthrough", 0, "RULE", NETWORK, "allow it unread, for a pinned client or a client certificate",
    parse_rules, RULES(ROLE_PASSTHROUGH), LIST, POLICY, RUN | UPDATE | GRANT,
    TRUSTED_CONFIG, STORED, LOCAL, NOT_INHERITED, CAP_RULES, ANY_BACKEND)
OPTION(DENY, "deny", 0, "RULE", NETWORK, "wins over every other rule",
    parse_rules, RULES(ROLE_DENY), LIST, POLICY, RUN | UPDATE | GRANT,
    ANY_CONFIG, STORED, LOCAL, NOT_INHERITED, FREE, ANY_BACKEND)
OPTION(PROTECT, "protect", 0, "CIDR", NETWORK, "a range that no rule opens",
    parse_network, RANGES, LIST, POLICY, RUN | GRANT,
    ANY_CONFIG, STORED, LOCAL, NOT_INHERITED, FORBIDDEN, ANY_BACKEND)
OPTION(PROTECT_REPLACE, "protect-replace", 0, NULL, NETWORK, "--protect replaces the default cluster ranges",
    parse_switch, RANGES, SINGLE, POLICY, RUN | GRANT,
    TRUSTED_CONFIG, STORED, LOCAL, NOT_INHERITED, FORBIDDEN, ANY_BACKEND)
OPTION(UPSTREAM_PROXY, "upstream-proxy", 0, "URL", NETWORK, "the company proxy, or 'none' (default: $HTTPS_PROXY)",
    parse_proxy, MEMBER(proxies), SINGLE, SENSITIVE, RUN | START | PULL | GRANT,
    TRUSTED_CONFIG, STORED, LOCAL, NOT_INHERITED, FORBIDDEN, ANY_BACKEND)
OPTION(UPSTREAM_CA, "upstream-ca", 0, "FILE", NETWORK, "more CA certificates to trust, in PEM",
    parse_path, TEXT, LIST, PLAIN, RUN | PULL | GRANT,
    TRUSTED_CONFIG, STORED, LOCAL, NOT_INHERITED, FORBIDDEN, ANY_BACKEND)
OPTION(AUDIT, "audit", 0, "FILE", NETWORK, "append each decision as a line of JSON",
    parse_path, TEXT, SINGLE, PLAIN, RUN | GRANT,
    TRUSTED_CONFIG, STORED, LOCAL, NOT_INHERITED, FORBIDDEN, ANY_BACKEND)
OPTION(LEARN, "learn", 0, "FILE", NETWORK, "allow public hosts, and write the config that suffices",
    parse_path, TEXT, SINGLE, PLAIN, RUN,
    TRUSTED_CONFIG, STORED, LOCAL, NOT_INHERITED, FORBIDDEN, ANY_BACKEND)
OPTION(PUBLISH, "publish", 'p', "[ADDRESS:]HOST:GUEST", NETWORK, "reach a port of the guest from the host's loopback",
    parse_port, MEMBER(ports), LIST, PLAIN, RUN,
    TRUSTED_CONFIG, STORED, LOCAL, NOT_INHERITED, FORBIDDEN, ANY_BACKEND)

OPTION(IMAGE, "image", 0, "REF", IMAGES, "run in an OCI image, which is pulled if it is missing",
    parse_image, TEXT, SINGLE, PLAIN, RUN | GRANT,
    ANY_CONFIG, STORED, FORWARDED, NOT_INHERITED, CAP_IMAGES, ANY_BACKEND)
OPTION(ALLOW_IMAGE, "allow-image", 0, "PATTERN", IMAGES,
    "further images that may be asked for; '*' stands for text in a name or a tag",
    parse_text, TEXT, LIST, PLAIN, GRANT,
    ANY_CONFIG, NOT_STORED, LOCAL, NOT_INHERITED, FORBIDDEN, ANY_BACKEND)
OPTION(FROM, "from", 0, "SNAPSHOT", IMAGES, "start with a snapshot's files",
    parse_source_name, TEXT, SINGLE, PLAIN, RUN,
    TRUSTED_CONFIG, STORED, FORWARDED, NOT_INHERITED, FREE, ANY_BACKEND)
OPTION(FORK, "fork", 0, "SANDBOX", IMAGES, "start with its files, backend, host, limits and user",
    parse_source_name, TEXT, SINGLE, PLAIN, RUN,
    FLAG_ONLY, NOT_STORED, FORWARDED, NOT_INHERITED, FREE, ANY_BACKEND)
OPTION(ENTRYPOINT, "entrypoint", 0, "PROGRAM", IMAGES, "in place of the image's; '' for none",
    parse_text_or_empty, TEXT, SINGLE, PLAIN, RUN | GRANT,
    ANY_CONFIG, STORED, LOCAL, NOT_INHERITED, FREE, ANY_BACKEND)
OPTION(USER, "user", 'u', "USER[:GROUP]", IMAGES, "who runs the command in an image",
    parse_text, TEXT, SINGLE, PLAIN, RUN | EXEC | GRANT,
    ANY_CONFIG, STORED, FORWARDED, INHERITED, CAP_SAME, ANY_BACKEND)

OPTION(WORKSPACE, "workspace", 0, "DIR[:ro|:cow|:direct]", FILES,
    "the shared folder (default: the current one); :cow keeps changes apart",
    parse_workspace, MEMBER(workspace), SINGLE, PLAIN, RUN | GRANT,
    TRUSTED_CONFIG, STORED, LOCAL, NOT_INHERITED, FORBIDDEN, ANY_BACKEND)
OPTION(NO_WORKSPACE, "no-workspace", 0, NULL, FILES, "share no folder",
    parse_switch, MEMBER(workspace), SINGLE, PLAIN, RUN | GRANT,
    ANY_CONFIG, STORED, LOCAL, NOT_INHERITED, FREE, ANY_BACKEND)
OPTION(VOLUME, "volume", 'v', "SOURCE:PATH[:ro|:direct]", FILES, "share a host path or a named volume",
    parse_volume, MEMBER(mounts), LIST, PLAIN, RUN | GRANT,
    TRUSTED_CONFIG, STORED, FORWARDED, NOT_INHERITED, FORBIDDEN, ANY_BACKEND)
OPTION(HOME, "home", 0, "VOLUME", FILES, "a home folder that lasts between runs",
    parse_home_volume, TEXT, SINGLE, PLAIN, RUN | GRANT,
    TRUSTED_CONFIG, STORED, FORWARDED, NOT_INHERITED, FORBIDDEN, ANY_BACKEND)
OPTION(HIDE, "hide", 0, "PATH", FILES, "make a file or folder read as empty",
    parse_path, TEXT, LIST, PLAIN, RUN | GRANT,
    ANY_CONFIG, STORED, LOCAL, NOT_INHERITED, FORBIDDEN, ANY_BACKEND)
OPTION(SHOW, "show", 0, "PATH", FILES, "show one that is hidden by default",
    parse_path, TEXT, LIST, PLAIN, RUN | GRANT,
    TRUSTED_CONFIG, STORED, LOCAL, NOT_INHERITED, FORBIDDEN, ANY_BACKEND)
OPTION(WORKDIR, "workdir", 'w', "DIR", FILES, "where the command starts",
    parse_text, TEXT, SINGLE, PLAIN, RUN | EXEC | GRANT,
    ANY_CONFIG, STORED, LOCAL, NOT_INHERITED, FREE, ANY_BACKEND)

OPTION(MEMORY, "memory", 'm', "SIZE", LIMITS, "such as 512m or 2g",
    parse_memory_size, LIMIT(memory_bytes, 0), SINGLE, PLAIN, RUN | VM_SETUP | GRANT,
    ANY_CONFIG, STORED, FORWARDED, INHERITED, CAP_LIMIT, ANY_BACKEND)
OPTION(CPUS, "cpus", 0, "N", LIMITS, "such as 2 or 0.5",
    parse_cpu_count, LIMIT(millicpus, 0), SINGLE, PLAIN, RUN | VM_SETUP | GRANT,
    ANY_CONFIG, STORED, FORWARDED, INHERITED, CAP_LIMIT, ANY_BACKEND)
OPTION(PIDS, "pids", 0, "N", LIMITS, "processes and threads at once (default: 4096)",
    parse_pid_count, LIMIT(pids, SPEC_DEFAULT_PIDS), SINGLE, PLAIN, RUN | GRANT,
    ANY_CONFIG, STORED, FORWARDED, INHERITED, CAP_LIMIT, ANY_BACKEND)
OPTION(DISK, "disk", 0, "SIZE", LIMITS, "all that it writes outside shared folders",
    parse_disk_size, LIMIT(disk_bytes, 0), SINGLE, PLAIN, RUN | GRANT,
    ANY_CONFIG, STORED, FORWARDED, INHERITED, CAP_LIMIT, ANY_BACKEND)
/* The three times are LOCAL because the keeper on this machine enforces them, wherever the guest runs. */
OPTION(TIMEOUT, "timeout", 0, "TIME", LIMITS, "end the command after 90, 90s, 5m or 2h",
    parse_time, LIMIT(timeout_ms, 0), SINGLE, PLAIN, RUN | EXEC | GRANT,
    ANY_CONFIG, STORED, LOCAL, INHERITED, CAP_LIMIT, ANY_BACKEND)
OPTION(TTL, "ttl", 0, "TIME", LIMITS, "stop the sandbox this long after it starts",
    parse_time, LIMIT(ttl_ms, 0), SINGLE, PLAIN, RUN | GRANT,
    ANY_CONFIG, STORED, LOCAL, INHERITED, CAP_LIMIT, ANY_BACKEND)
OPTION(IDLE, "idle", 0, "TIME", LIMITS, "stop it after this long without an exec, a connection or output",
    parse_time, LIMIT(idle_ms, 0), SINGLE, PLAIN, RUN | GRANT,
    ANY_CONFIG, STORED, LOCAL, INHERITED, CAP_LIMIT, ANY_BACKEND)

OPTION(NAME, "name", 0, "NAME", NAMED, "keep the sandbox, under this name",
    parse_new_name, TEXT, SINGLE, PLAIN, RUN,
    ANY_CONFIG, NOT_STORED, LOCAL, NOT_INHERITED, FREE, ANY_BACKEND)
OPTION(LABEL, "label", 'l', "KEY=VALUE", NAMED, "a label to find it by",
    parse_label, TEXT, LIST, PLAIN, RUN | GRANT,
    ANY_CONFIG, STORED, LOCAL, NOT_INHERITED, FREE, ANY_BACKEND)
OPTION(DETACH, "detach", 'd', NULL, NAMED, "return at once; 'hushbox logs' shows the output",
    parse_switch, TEXT, SINGLE, PLAIN, RUN | EXEC,
    ANY_CONFIG, NOT_STORED, LOCAL, NOT_INHERITED, FREE, ANY_BACKEND)
OPTION(RM, "rm", 0, NULL, NAMED, "remove it when it stops, unless it has changes to apply",
    parse_switch, TEXT, SINGLE, PLAIN, RUN | GRANT,
    ANY_CONFIG, STORED, LOCAL, NOT_INHERITED, CAP_STRICTNESS, ANY_BACKEND)

OPTION(HOST, "host", 0, "ssh://[USER@]HOST[:PORT]", WHERE, "run it on that machine; secrets stay on this one",
    parse_by_backend, TEXT, SINGLE, PLAIN, RUN,
    TRUSTED_CONFIG, STORED, LOCAL, INHERITED, FORBIDDEN, ANY_BACKEND)
OPTION(BACKEND, "backend", 0, "NAME", WHERE, "what confines it: jail (the default), vm or kubernetes",
    parse_backend, TEXT, SINGLE, PLAIN, RUN | GRANT,
    ANY_CONFIG, STORED, FORWARDED, INHERITED, FORBIDDEN, ANY_BACKEND)
OPTION(VM_ACCEL, "vm-accel", 0, "kvm|tcg", WHERE, "tcg emulates the VM, where KVM does not work (default: kvm)",
    parse_by_backend, TEXT, SINGLE, PLAIN, RUN | VM_SETUP | GRANT,
    TRUSTED_CONFIG, STORED, FORWARDED, INHERITED, FORBIDDEN, ONLY("vm"))
OPTION(KUBE_CONTEXT, "kube-context", 0, "NAME", WHERE, "the cluster (default: kubectl's current context)",
    parse_by_backend, TEXT, SINGLE, PLAIN, RUN | GRANT,
    TRUSTED_CONFIG, STORED, FORWARDED, INHERITED, FORBIDDEN, ONLY("kubernetes"))
OPTION(KUBE_NAMESPACE, "kube-namespace", 0, "NAME", WHERE, "the pod's namespace (default: the context's)",
    parse_by_backend, TEXT, SINGLE, PLAIN, RUN | GRANT,
    TRUSTED_CONFIG, STORED, FORWARDED, INHERITED, FORBIDDEN, ONLY("kubernetes"))
OPTION(RUNTIME_CLASS, "runtime-class", 0, "NAME", WHERE, "the pod's RuntimeClass, such as gvisor or kata",
    parse_by_backend, TEXT, SINGLE, PLAIN, RUN | GRANT,
    TRUSTED_CONFIG, STORED, FORWARDED, INHERITED, FORBIDDEN, ONLY("kubernetes"))
/* Not inherited: --kube-direct loosens rules, and a fork inherits no rules. */
OPTION(KUBE_DIRECT, "kube-direct", 0, NULL, WHERE, "let address rules go straight out of the pod, unaudited",
    parse_switch, TEXT, SINGLE, PLAIN, RUN | GRANT,
    TRUSTED_CONFIG, STORED, FORWARDED, NOT_INHERITED, FORBIDDEN, ONLY("kubernetes"))
OPTION(KUBE_WAIT, "kube-wait", 0, "TIME", WHERE, "how long a pod may be held up, as for want of a node (default: 30s)",
    parse_by_backend, TEXT, SINGLE, PLAIN, RUN | GRANT,
    ANY_CONFIG, STORED, FORWARDED, INHERITED, FORBIDDEN, ONLY("kubernetes"))
OPTION(KUBE_CLAIM_SIZE, "kube-claim-size", 0, "SIZE", WHERE, "of each volume claim that is made (default: 10g)",
    parse_disk_size, TEXT, SINGLE, PLAIN, RUN | GRANT,
    TRUSTED_CONFIG, STORED, FORWARDED, INHERITED, FORBIDDEN, ONLY("kubernetes"))

OPTION(CONFIG, "config", 0, "FILE", GENERAL, "these options, as keys in YAML or JSON",
    parse_path, TEXT, SINGLE, POLICY, RUN | GRANT,
    FLAG_ONLY, STORED, LOCAL, NOT_INHERITED, FORBIDDEN, ANY_BACKEND)
OPTION(TRUST_CONFIG, "trust-config", 0, NULL, GENERAL, "let a config in the workspace name secrets and host paths",
    parse_switch, TEXT, SINGLE, POLICY, RUN | GRANT,
    FLAG_ONLY, NOT_STORED, LOCAL, NOT_INHERITED, FORBIDDEN, ANY_BACKEND)
OPTION(STATUS_FILE, "status-file", 0, "FILE", GENERAL, "write how it ended, as JSON",
    parse_path, TEXT, SINGLE, PLAIN, RUN | EXEC,
    TRUSTED_CONFIG, STORED, LOCAL, NOT_INHERITED, FORBIDDEN, ANY_BACKEND)
OPTION(DRY_RUN, "dry-run", 0, NULL, GENERAL, "print what would be set up, and start nothing",
    parse_switch, TEXT, SINGLE, PLAIN, RUN,
    ANY_CONFIG, NOT_STORED, LOCAL, NOT_INHERITED, FORBIDDEN, ANY_BACKEND)
OPTION(INTERACTIVE, "interactive", 'i', NULL, GENERAL, "keep stdin open when detached; otherwise it always is",
    parse_switch, TEXT, SINGLE, PLAIN, RUN | EXEC,
    ANY_CONFIG, STORED, LOCAL, NOT_INHERITED, FORBIDDEN, ANY_BACKEND)
OPTION(TTY, "tty", 't', NULL, GENERAL, "give the command a terminal (default: if there is one)",
    parse_switch, TEXT, SINGLE, PLAIN, RUN | EXEC,
    ANY_CONFIG, STORED, LOCAL, NOT_INHERITED, FORBIDDEN, ANY_BACKEND)
OPTION(NO_TTY, "no-tty", 'T', NULL, GENERAL, "give it none",
    parse_switch, TEXT, SINGLE, PLAIN, RUN | EXEC,
    ANY_CONFIG, NOT_STORED, LOCAL, NOT_INHERITED, FORBIDDEN, ANY_BACKEND)
OPTION(RAW_TERMINAL, "raw-terminal", 0, NULL, GENERAL,
    "pass every escape sequence to your terminal, as for the clipboard",
    parse_switch, TEXT, SINGLE, PLAIN, RUN | EXEC,
    TRUSTED_CONFIG, NOT_STORED, LOCAL, NOT_INHERITED, FORBIDDEN, ANY_BACKEND)
OPTION(QUIET, "quiet", 'q', NULL, GENERAL, "print only warnings and errors",
    parse_switch, TEXT, SINGLE, PLAIN, RUN | EXEC | START | UPDATE | PULL | VM_SETUP | TRANSFER | GRANT,
    ANY_CONFIG, NOT_STORED, LOCAL, NOT_INHERITED, FORBIDDEN, ANY_BACKEND)
