/* The part of the view that every guest has: the host's system folders, and what is hidden or replaced in them. */
#include "backend/jail/confine.h"
#include "backend/jail/ids.h"
#include "backend/jail/plan.h"
#include "base/account.h"
#include "base/fd.h"
#include "base/process.h"
#include "proto/tree_messages.h"
#include "store/state.h"

#define SOCKET_LIST_MAX_BYTES (64 * MIB)

static const char system_folders[] = "/usr /etc /opt /bin /sbin /lib /lib32 /lib64 /libx32 /nix/store /gnu/store /snap";
static const char devices[] = "/dev/null /dev/zero /dev/full /dev/random /dev/urandom /dev/tty";

/* Readable only through a group, which an ordinary caller cannot leave behind. */
static const char system_credentials[] = "/etc/shadow /etc/gshadow /etc/shadow- /etc/gshadow- /etc/ssl/private "
                                         "/etc/apt/auth.conf /etc/apt/auth.conf.d /etc/kubernetes /etc/rancher";
static const char system_settings[] = "/etc/gitconfig /etc/npmrc /etc/pip.conf /etc/environment";
static const char home_credentials[] = ".ssh .gnupg .aws .azure .kube .docker .netrc .git-credentials .npmrc .pypirc "
                                       ".config/gh .config/gcloud .cargo/credentials .cargo/credentials.toml";

/* Takes the next of a list of words as a path from `base`. */
static bool next_path(struct span *words, const char *base, char *out)
{
    return words->len && path_join(out, base, span_next(words, ' '));
}

void plan_system_folders(struct plan *plan)
{
    static const struct {
        enum entry_kind kind;
        const char *path, *source;
    } fixed[] = {
        { ENTRY_PROC, "/proc", NULL },
        { ENTRY_SYSFS, "/sys", NULL },
        { ENTRY_DEVPTS, "/dev/pts", NULL },
        { ENTRY_SCRATCH, "/tmp", "1777" },
        { ENTRY_SCRATCH, "/var/tmp", "1777" },
        { ENTRY_SCRATCH, "/dev/shm", "1777" },
        { ENTRY_LINK, "/var/run", "../run" },
        { ENTRY_LINK, "/dev/ptmx", "pts/ptmx" },
        { ENTRY_LINK, "/dev/fd", "/proc/self/fd" },
        { ENTRY_LINK, "/dev/stdin", "/proc/self/fd/0" },
        { ENTRY_LINK, "/dev/stdout", "/proc/self/fd/1" },
        { ENTRY_LINK, "/dev/stderr", "/proc/self/fd/2" },
    };
    struct view *view = &plan->view;
    char path[PATH_MAX], real[PATH_MAX];

    if (view->has_root)
        view_add(view, ENTRY_FRAME, "/dev", "755");
    for (size_t i = 0; i < COUNT(fixed); i++)
        if (!view->has_root || (!path_within(fixed[i].path, "/tmp") && !path_within(fixed[i].path, "/var")))
            view_add(view, fixed[i].kind, fixed[i].path, fixed[i].source);
    for (struct span rest = span_of(devices); next_path(&rest, "/", path);)
        view_add(view, ENTRY_DEVICE, path, path);
    for (struct span rest = span_of(system_folders); !view->has_root && next_path(&rest, "/", path);)
        if (view_add_links(view, path, real) == 0 && !view_shows(view, real))
            view_add(view, ENTRY_SYSTEM, real, real);
}

static void replace_with(struct plan *plan, const char *path, struct span content)
{
    const struct view_entry *entry = view_entry_at(&plan->view, path);
    char target[PATH_MAX];

    if (entry && entry->named)
        return;
    view_add_file(&plan->view, path_base(path), content);
    /* In a frozen folder, the host's link is an entry of its own, with no mount to guard. */
    if (entry && entry->kind == ENTRY_LINK && strcmp(entry->path, path) == 0 &&
        path_join(target, GUEST_FILES_PATH, span_of(path_base(path))))
        view_add(&plan->view, ENTRY_LINK, path, target);
    else
        view_guard_guest(&plan->view, GUARD_REPLACE, path, path_base(path));
}

/* A caller from a directory service, or with a bare number, has no line in the file; many programs need one. */
static void complete_accounts(struct plan *plan, const char *path, unsigned id, const char *rest_of_line)
{
    const char *name = spec_caller(plan->spec, "USER");
    AUTO_BUF struct buf text = { 0 };
    uint64_t number;

    if (file_read(AT_FDCWD, path, &text, ACCOUNT_FILE_MAX_BYTES) < 0)
        return;
    FOR_EACH_PART (fields, buf_span(&text), '\n') {
        span_next(&fields, ':');
        span_next(&fields, ':');
        if (span_to_number(span_next(&fields, ':'), UINT32_MAX, &number) && number == id)
            return;
    }
    buf_printf(&text, "%s%s:x:%u:%s\n", span_ends(buf_span(&text), "\n") ? "" : "\n",
               spec_name_is_valid(span_of(name)) ? name : "guest", id, rest_of_line);
    replace_with(plan, path, buf_span(&text));
}

static void plan_identity(struct plan *plan)
{
    AUTO_BUF struct buf account = { 0 };

    replace_with(plan, "/etc/resolv.conf", SPAN(JAIL_RESOLV_CONF));
    replace_with(plan, "/etc/hosts", SPAN(JAIL_HOSTS));
    buf_printf(&account, "%u::%s:/bin/sh", getegid(), plan->guest->home);
    complete_accounts(plan, "/etc/passwd", geteuid(), buf_string(&account));
    complete_accounts(plan, "/etc/group", getegid(), "");
}

static void hide_credentials(struct plan *plan)
{
    const char *home = spec_caller(plan->spec, "REAL_HOME");
    char path[PATH_MAX];

    for (struct span rest = span_of(system_credentials); next_path(&rest, "/", path);)
        if (ids_guest_can_read(path))
            view_replace(&plan->view, path, NULL, false);
    for (struct span rest = span_of(system_settings); next_path(&rest, "/", path);)
        plan_redact(plan, path);
    plan->view.failed |= plan->toolchain_credentials.failed;
    for (size_t i = 0; i < plan->toolchain_credentials.count; i++)
        view_replace(&plan->view, plan->toolchain_credentials.items[i], NULL, false);
    for (struct span rest = span_of(home_credentials); home[0] && next_path(&rest, home, path);)
        if (view_shows(&plan->view, path) && view_replace(&plan->view, path, NULL, false))
            strv_add(&plan->hidden, span_of(path));
}

/* A read-only mount does not stop connect(). Where Landlock cannot, this covers the sockets that are bound now. */
static void hide_bound_sockets(struct plan *plan)
{
    AUTO_BUF struct buf list = { 0 };
    char path[PATH_MAX];
    struct stat status;

    file_read(AT_FDCWD, "/proc/net/unix", &list, SOCKET_LIST_MAX_BYTES);
    FOR_EACH_PART (line, buf_span(&list), '\n')
        if (span_copy(span_skip(line, span_until(line, "/@").len), path, sizeof(path)) && path[0] == '/' &&
            view_shows(&plan->view, path) && !view_entry_at(&plan->view, path)->named && lstat(path, &status) == 0 &&
            S_ISSOCK(status.st_mode))
            view_replace(&plan->view, path, NULL, false);
}

static void protect_own_files(struct plan *plan)
{
    char path[PATH_MAX], real[PATH_MAX];

    /* Helpers may be started while the guest runs, and after it. */
    if (process_find_helper("hushbox-gateway", path, NULL) == 0)
        view_protect(&plan->view, path);
    if (plan->spec->storage.folder[0] && process_find_helper(TREE_HELPER, path, NULL) == 0)
        view_protect(&plan->view, path);
    if (!state_locate(plan->spec, path))
        return;
    /* Only what exists can be hidden, and another command may make it while this guest runs. */
    if (plan->for_real && path_walk(path, real, NULL, NULL) == -ENOENT && view_contains(&plan->view, real))
        state_folder(plan->spec, "", true, path, NULL);
    view_replace(&plan->view, path, NULL, true);
}

void plan_system_guards(struct plan *plan)
{
    if (plan->view.has_root) {
        plan_image_links(plan);
    } else {
        plan_identity(plan);
        if (spec_needs_trust_files(plan->spec))
            plan_trust_stores(plan);
    }
    hide_credentials(plan);
    if (!confine_can_close_sockets())
        hide_bound_sockets(plan);
    protect_own_files(plan);
    view_guard_guest(&plan->view, GUARD_READ_ONLY, "/proc/sys", NULL);
    view_guard_guest(&plan->view, GUARD_REPLACE, "/proc/keys", NULL);
}
