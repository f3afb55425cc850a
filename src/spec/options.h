/* Every option, declared once. This table drives flags, config keys and help. */
#pragma once

#include "base/error.h"
#include "base/span.h"
#include "hushbox.h"

enum option_id {
    OPTION_SECRET,
    OPTION_SECRET_FROM,
    OPTION_SECRET_REFRESH,
    OPTION_SECRET_IN,
    OPTION_REVOKE,
    OPTION_ON_MISUSE,
    OPTION_MOUNT_SECRET,
    OPTION_ENV,
    OPTION_ENV_FILE,

    OPTION_ALLOW,
    OPTION_ALLOW_PRIVATE,
    OPTION_PASSTHROUGH,
    OPTION_DENY,
    OPTION_PROTECT,
    OPTION_PROTECT_REPLACE,
    OPTION_UPSTREAM_PROXY,
    OPTION_UPSTREAM_CA,
    OPTION_AUDIT,
    OPTION_LEARN,
    OPTION_PUBLISH,

    OPTION_IMAGE,
    OPTION_ALLOW_IMAGE,
    OPTION_FROM,
    OPTION_FORK,
    OPTION_ENTRYPOINT,
    OPTION_USER,

    OPTION_WORKSPACE,
    OPTION_NO_WORKSPACE,
    OPTION_VOLUME,
    OPTION_HOME,
    OPTION_HIDE,
    OPTION_SHOW,
    OPTION_WORKDIR,

    OPTION_MEMORY,
    OPTION_CPUS,
    OPTION_PIDS,
    OPTION_DISK,
    OPTION_TIMEOUT,
    OPTION_TTL,
    OPTION_IDLE,

    OPTION_NAME,
    OPTION_LABEL,
    OPTION_DETACH,
    OPTION_RM,

    OPTION_HOST,
    OPTION_BACKEND, /* with --host, this and all before OPTION_CONFIG are for the other machine */
    OPTION_VM_ACCEL,
    OPTION_KUBE_CONTEXT,
    OPTION_KUBE_NAMESPACE,
    OPTION_RUNTIME_CLASS,
    OPTION_KUBE_DIRECT,
    OPTION_KUBE_WAIT,
    OPTION_KUBE_CLAIM_SIZE,
    OPTION_CONFIG,
    OPTION_TRUST_CONFIG,
    OPTION_STATUS_FILE,
    OPTION_DRY_RUN,
    OPTION_INTERACTIVE,
    OPTION_TTY,
    OPTION_NO_TTY,
    OPTION_RAW_TERMINAL,
    OPTION_QUIET,

    OPTION_COUNT,
    OPTION_FIRST_LIMIT = OPTION_MEMORY,
    OPTION_LAST_LIMIT = OPTION_IDLE,
    OPTION_FIRST_FOR_POD = OPTION_KUBE_CONTEXT,
    OPTION_LAST_FOR_POD = OPTION_KUBE_CLAIM_SIZE,
};

/* Beyond the public flags. */
enum {
    OPTION_IS_PATH = 1 << 16,     /* starts with a host path, which is made absolute */
    OPTION_NEEDS_TRUST = 1 << 17, /* names secrets, or things of the host */
    OPTION_FLAG_ONLY = 1 << 18,   /* makes no sense in a config file */
    OPTION_NOT_STORED = 1 << 19,  /* is about one call, and not about a named sandbox */
    OPTION_REQUESTABLE = 1 << 20, /* may be asked for under a grant */
};

extern const struct hushbox_option option_table[OPTION_COUNT];

/* Returns the id. Otherwise the error shows the name after `dashes`, and the nearest one. */
int option_find(struct span name, const char *dashes, struct error *error);

/* Whether the file of --learn has it. */
static inline bool option_is_learned(enum option_id id)
{
    return id == OPTION_ALLOW || id == OPTION_ALLOW_PRIVATE || id == OPTION_PASSTHROUGH || id == OPTION_DENY ||
           id == OPTION_PROTECT || id == OPTION_PROTECT_REPLACE;
}
