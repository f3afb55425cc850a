/*
 * What a sandbox is. A spec is filled in three stages:
 *
 *   options  spec_set() checks each by itself, and keeps it as text. So options can be merged, sent and stored with no
 *            second description. option_list.h declares them.
 *   fields   spec_compile() checks the options together and fills the typed fields, in each process that needs them.
 *   values   The library alone reads the secrets and the variables, and passes each to the processes that need it.
 */
#pragma once

#include "base/path.h"
#include "policy/policy.h"
#include "spec/options.h"
#include "spec/proxy.h"
#include "spec/secret_kind.h"

#define SPEC_MAX_SECRETS 256
#define SPEC_DEFAULT_PIDS 4096
#define SPEC_NAME_MAX_BYTES 63
#define SPEC_MAX_PORTS 64
/* Where distributions keep the public roots. */
#define SPEC_TRUST_BUNDLES \
    "/etc/ssl/certs/ca-certificates.crt /etc/pki/tls/certs/ca-bundle.crt /etc/ssl/ca-bundle.pem /etc/ssl/cert.pem"
/* The caller's variables that the guest gets too, in upper or lower case, with any credentials taken out. */
#define SPEC_REGISTRY_VARIABLES "NPM_CONFIG_REGISTRY PIP_INDEX_URL PIP_EXTRA_INDEX_URL"

/* Where a placeholder is swapped, besides credential headers. */
enum {
    PLACE_QUERY = 1 << 0,
    PLACE_PATH = 1 << 1,
    PLACE_BODY = 1 << 2,
    PLACE_WEBSOCKET = 1 << 3,
};

enum misuse_action {
    MISUSE_PASS,
    MISUSE_BLOCK,
    MISUSE_STOP,
};

enum source_kind {
    SOURCE_DEFAULT, /* an env file, else the caller's variable of the same name */
    SOURCE_ENV,
    SOURCE_FILE,
    SOURCE_FD,
    SOURCE_COMMAND,
};

/* One secret piece of a value, and what the guest has in its place. */
struct secret_part {
    char *name;
    struct secret *value;
    char *placeholder;
};

struct spec_secret {
    char *name;
    enum secret_kind kind;
    enum source_kind source;
    char *source_detail;
    size_t *targets, target_count; /* indexes of the policy's rules */
    unsigned places;
    struct strv headers; /* more headers in which to swap the placeholder */
    uint64_t refresh_ms; /* or 0 */

    struct secret *value;
    char *placeholder;
    struct secret_part *parts; /* with the facts, as in secret_value.h */
    size_t part_count;
    struct strv facts;       /* NAME=TEXT */
    uint64_t refresh_due_ms; /* used by the keeper alone */
};

/* Whether the value must be kept from the guest. */
static inline bool secret_stays_outside(const struct spec_secret *secret)
{
    return secret_traits[secret->kind].holder != HELD_BY_GUEST;
}

/* Whether the value is a token that takes its placeholder's place in a request. */
static inline bool secret_is_swapped(const struct spec_secret *secret)
{
    return secret_traits[secret->kind].holder == HELD_BY_GATEWAY;
}

struct spec_mount {
    char *source; /* an absolute path, or a volume's name */
    char *target;
    bool read_only;
    bool is_direct; /* as it is, and not through the file view */
};

struct spec_port {
    struct endpoint host; /* with port 0, any that is free */
    uint16_t guest;
};

enum workspace_mode {
    WORKSPACE_WRITABLE,
    WORKSPACE_READ_ONLY,
    WORKSPACE_COW,
};

/* What the store has for a sandbox. Folders are named as in store/folder.h. */
struct spec_storage {
    bool is_named;
    bool has_root;      /* the layers are the guest's root, and not merely its home */
    struct strv layers; /* the lowest first */
    struct strv image;  /* the fields of the image or snapshot: see store/store.h */
    char folder[16];    /* where the sandbox writes; empty if it keeps nothing on disk */
};

/* A host file, and what the guest reads in its place. */
struct spec_stand_in {
    char *path;
    struct buf content;
};

/* A member for each LIMIT row of option_list.h. Zero means not given. */
struct spec_limits {
    uint64_t memory_bytes;
    uint64_t millicpus;
    uint64_t pids;
    uint64_t disk_bytes;
    uint64_t timeout_ms, ttl_ms, idle_ms;
};

enum {
    PROXY_FOR_TLS,
    PROXY_FOR_HTTP,
    PROXY_COUNT
};

struct spec {
    struct strv options[OPTION_COUNT];
    struct strv command;
    struct strv caller; /* NAME=VALUE: PWD, and those of the caller's variables that set-up depends on */

    struct policy policy;
    struct spec_secret *secrets;
    size_t secret_count;
    enum misuse_action on_misuse;
    char workspace[PATH_MAX]; /* empty for none */
    enum workspace_mode workspace_mode;
    bool workspace_is_direct;
    struct spec_mount *mounts;
    size_t mount_count;
    struct spec_port *ports;
    size_t port_count;
    struct spec_limits limits;

    struct spec_storage storage;
    bool backend_needs_environment; /* the keeper must be sent `source_environment` */
    bool is_told_to_trust;          /* on the other machine of --host, which does not know the rules */

    struct strv variables;          /* NAME=VALUE for the guest */
    struct strv inherited;          /* NAME=VALUE, from the caller's terminal and locale; `variables` win */
    struct strv source_environment; /* the caller's, without values: for cmd: sources, credential helpers, kubectl */
    struct spec_stand_in *stand_ins;
    size_t stand_in_count;
    struct proxy proxies[PROXY_COUNT];
    struct strv warnings; /* about the values, for the user */
};

#define AUTO_SPEC AUTO(spec_free)

/* A zeroed spec is empty. */
void spec_free(struct spec *spec);

/* Checks one argument of an option, and keeps the argument as text. Relative paths are taken from `base`. */
int spec_set(struct spec *spec, enum option_id id, struct span value, const char *base, struct error *error);
/* A scalar's value, or NULL. */
const char *spec_get(const struct spec *spec, enum option_id id);
bool spec_is_on(const struct spec *spec, enum option_id id);
/* Never NULL: an unset variable is empty. */
const char *spec_caller(const struct spec *spec, const char *name);
/* The caller's NO_PROXY. */
struct span spec_no_proxy(const struct spec *spec);

/* Checks the options together and fills the typed fields. Does no I/O. */
int spec_compile(struct spec *spec, struct error *error);
/* For secret_declare(): adds a list of rules, with commas between them. With ROLE_SECRET they are the targets. */
int spec_add_secret_rules(struct spec *spec, struct spec_secret *secret, struct span list, enum rule_role role,
                          struct error *error);
int spec_set_source(struct spec_secret *secret, enum source_kind source, struct span detail, struct error *error);
/* Adds protected ranges to a compiled spec, as --protect would have. */
int spec_protect(struct spec *spec, const struct strv *networks, struct error *error);
/* The part of spec_compile() that chooses the workspace. */
void spec_choose_workspace(struct spec *spec);
/* Refuses any option that the command `use`, a HUSHBOX_OPTION_ flag, does not take. */
int spec_check_use(const struct spec *spec, unsigned use, struct error *error);
/* Folders that are never the workspace by default, and whose owner a guest never becomes. */
bool spec_is_system_folder(const char *path);
struct spec_secret *spec_find_secret(const struct spec *spec, struct span name);
/* The member for a LIMIT option, or 0 for any other option. */
uint64_t spec_limit(const struct spec_limits *limits, enum option_id id);
/* Whether any secret is read again. */
bool spec_refreshes(const struct spec *spec);
/* Whether the spec has --image or --from. */
bool spec_has_base(const struct spec *spec);
/* Who runs commands in an image, as USER[:GROUP]; empty for root. */
const char *spec_user(const struct spec *spec);
/* Whether the guest needs CA certificates beyond the host's, now or after an update. */
bool spec_needs_trust_files(const struct spec *spec);
/* Letters, digits and "_", not starting with a digit; "." and "-" too after the first. */
bool env_name_is_valid(struct span name);
/* Whether `name` may name a volume, a snapshot or a sandbox. */
bool spec_name_is_valid(struct span name);
int spec_check_name(struct span name, struct error *error);

/* Wipes the values that only the gateway needs. */
void spec_forget_brokered(struct spec *spec);
/* Wipes the values that only the guest needs. */
void spec_forget_guest_values(struct spec *spec);
