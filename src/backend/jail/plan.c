#include "backend/jail/plan.h"

#include "backend/jail/guest_files.h"
#include "backend/jail/ids.h"
#include "backend/jail/outputs.h"
#include "backend/jail/toolchains.h"
#include "backend/spare_ids.h"
#include "backend/spec_rules.h"
#include "base/fd.h"
#include "base/landlock.h"
#include "base/listing.h"
#include "base/text.h"
#include "credential/redact.h"
#include "proto/channel.h"
#include "store/state.h"
#include "workspace/git/git.h"

#define SOCKET_LIST_MAX_BYTES (64 * MIB)
#define SETTINGS_MAX_BYTES MIB
#define NOTICE_MAX_PATHS 8

static const char system_folders[] = "/usr /etc /opt /bin /sbin /lib /lib32 /lib64 /libx32 /nix/store /gnu/store /snap";
static const char devices[] = "/dev/null /dev/zero /dev/full /dev/random /dev/urandom /dev/tty";

/* These are readable only through a group, and an ordinary caller cannot leave its groups behind. */
static const char system_credentials[] = "/etc/shadow /etc/gshadow /etc/shadow- /etc/gshadow- /etc/ssl/private "
                                         "/etc/apt/auth.conf /etc/apt/auth.conf.d /etc/kubernetes /etc/rancher";
static const char system_settings[] = "/etc/gitconfig /etc/npmrc /etc/pip.conf /etc/environment";

static void plan_system_folders(struct plan *plan)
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
    struct layout *layout = &plan->layout;
    char path[PATH_MAX], real[PATH_MAX];

    if (layout->has_root)
        layout_add(layout, ENTRY_FRAME, "/dev", "755");
    for (size_t i = 0; i < COUNT(fixed); i++)
        if (!layout->has_root || (!path_within(fixed[i].path, "/tmp") && !path_within(fixed[i].path, "/var")))
            layout_add(layout, fixed[i].kind, fixed[i].path, fixed[i].source);
    FOR_EACH_PART (device, span_of(devices), ' ')
        if (path_join(path, "/", device))
            layout_add(layout, ENTRY_DEVICE, path, path);
    FOR_EACH_PART (folder, span_of(system_folders), ' ')
        if (!layout->has_root && path_join(path, "/", folder) && layout_add_links(layout, path, real) == 0 &&
            !layout_shows(layout, real))
            layout_add(layout, ENTRY_SYSTEM, real, real);
}

void plan_free(struct plan *plan)
{
    layout_free(&plan->layout);
    strv_free(&plan->hidden);
    strv_free(&plan->toolchain_credentials);
}

/*
 * Whether the file view serves a host path that the caller shares. It serves no system folder, and none of the
 * kernel's. Root's guest must not own the rest of the system's files either, as it would in the view.
 */
static bool is_for_view(const char *source)
{
    mode_t type = path_type(source);

    return (S_ISDIR(type) || S_ISREG(type)) && !path_is_special(source) && !path_within(source, "/sys") &&
           strcmp(source, "/") != 0 && !span_among(span_of(source), system_folders) &&
           !(spare_ids_get().guest && spec_is_system_folder(source) && !path_within(source, "/dev/shm"));
}

/* Adds an ENTRY_GRANT. Only the flags of `mode` are used. */
static void grant(struct plan *plan, const char *path, const char *source, struct layout_entry mode)
{
    layout_make_room(&plan->layout, path);

    struct layout_entry *entry = layout_add(&plan->layout, ENTRY_GRANT, path, source);
    if (entry) {
        entry->writable = mode.writable;
        entry->named = mode.named;
        entry->layered = mode.layered;
        entry->is_volume = mode.is_volume;
        entry->direct = mode.direct && !mode.is_volume;
        entry->served = !mode.direct && !mode.is_volume && is_for_view(source);
    }
}

static int check_target(const char *path, struct error *error)
{
    if (path_within(path, GUEST_FILES_PATH) || path_within(GUEST_FILES_PATH, path) || path_within(path, "/proc") ||
        strcmp(path, "/dev") == 0)
        return error_refuse(error, "%s belongs to the sandbox itself; share the folder at another path", path);
    return 0;
}

static int plan_home_volume(struct plan *plan, const char *path, struct error *error)
{
    const char *volume = spec_get(plan->spec, OPTION_HOME);
    char source[PATH_MAX];
    int r = volume ? state_volume(plan->spec, volume, plan->for_real, source, error) : 0;

    if (volume && r == 0 && (r = check_target(path, error)) == 0)
        grant(plan, path, source, (struct layout_entry){ .writable = true, .is_volume = true });
    return r;
}

static int plan_home(struct plan *plan, struct error *error)
{
    const struct spec_storage *storage = &plan->spec->storage;
    const char *home = spec_caller(plan->spec, "HOME");
    char real[PATH_MAX];
    int r = home[0] == '/' ? layout_add_links(&plan->layout, home, real) : -EINVAL;

    if (spec_get(plan->spec, OPTION_USER))
        return error_refuse(error, "-u names a user of an image; add --image, or leave -u out");
    if (spec_get(plan->spec, OPTION_HOME) && storage->layers.count)
        return error_refuse(error, "--home would cover the home folder that the snapshot has; leave one out");
    if ((r < 0 && r != -ENOENT) || spec_is_system_folder(real) || check_target(real, NULL) < 0) {
        home = "/home/guest";
        span_copy(span_of(home), real, sizeof(real));
    }
    plan->guest->uid = geteuid();
    plan->guest->gid = getegid();
    span_copy(span_of(home), plan->guest->home, sizeof(plan->guest->home));
    span_copy(span_of(real), plan->guest->folder, sizeof(plan->guest->folder));
    layout_make_room(&plan->layout, real);

    struct layout_entry *entry = layout_add(&plan->layout, ENTRY_SCRATCH, real, "700");
    if (entry)
        entry->layered = storage->is_named || storage->layers.count;
    return plan_home_volume(plan, real, error);
}

/* The root cannot be mounted over, so its folders are shared one by one. */
static void grant_root(struct plan *plan)
{
    AUTO_LISTING struct listing listing = { 0 };
    char path[PATH_MAX];

    plan->layout.failed |= errno_is_scarcity(-listing_read(AT_FDCWD, "/", 0, 0, &listing));
    for (size_t i = 0; i < listing.count; i++)
        if (listing.items[i].type == DT_DIR && !span_among(span_of(listing.items[i].name), "proc sys dev run tmp") &&
            path_join(path, "/", span_of(listing.items[i].name)))
            grant(plan, path, path,
                  (struct layout_entry){ .writable = plan->spec->workspace_mode == WORKSPACE_WRITABLE,
                                         .direct = plan->spec->workspace_is_direct });
}

static int plan_workspace(struct plan *plan, struct error *error)
{
    const struct spec *spec = plan->spec;
    char real[PATH_MAX];
    int r = spec_rules_find_workspace(plan->guest, plan->workspace, error);

    if (r < 0 || !plan->workspace[0])
        return r;
    layout_add_links(&plan->layout, spec->workspace, real);

    bool is_cow = spec->workspace_mode == WORKSPACE_COW;
    if (strcmp(plan->workspace, "/") == 0 && !is_cow && !plan->layout.has_root)
        grant_root(plan);
    else if ((r = check_target(plan->workspace, error)) < 0)
        return r;
    else
        grant(plan, plan->workspace, plan->workspace,
              (struct layout_entry){ .writable = spec->workspace_mode != WORKSPACE_READ_ONLY,
                                     .layered = is_cow,
                                     .direct = spec->workspace_is_direct });
    if (is_cow && !spec->storage.is_named && spec->limits.disk_bytes)
        strv_printf(&plan->guest->notices, "with --disk, changes to the workspace end with this run; to review and "
                                           "keep them, add --name NAME");

    const char *current = spec_caller(spec, "PWD");
    span_copy(span_of(path_within(current, plan->workspace) ? current : plan->workspace), plan->guest->folder,
              PATH_MAX);
    return 0;
}

/* A linked work tree's repository lies outside it. */
static void plan_repository(struct plan *plan)
{
    struct repository repository;
    char entry[PATH_MAX];

    if (!plan->workspace[0] || !path_join(entry, plan->workspace, SPAN(".git")))
        return;

    bool leads_out = git_open(entry, &repository) && !layout_shows(&plan->layout, repository.common);
    bool is_ours = leads_out && !path_within(repository.dir, plan->workspace) && git_is_linked_back(&repository);
    plan->layout.failed |= repository.shortage < 0;
    if (is_ours)
        grant(plan, repository.common, repository.common,
              (struct layout_entry){ .writable = plan->spec->workspace_mode == WORKSPACE_WRITABLE,
                                     .direct = plan->spec->workspace_is_direct });
    else if (leads_out)
        strv_printf(&plan->guest->notices,
                    ".git leads out of the workspace, so git will not work; if that is yours, add -v %s:%s",
                    repository.common, repository.common);
}

static int plan_volume(struct plan *plan, const struct spec_mount *mount, struct error *error)
{
    char source[PATH_MAX], target[PATH_MAX], resolved[PATH_MAX];
    int r = mount->source[0] == '/'
                ? spec_rules_resolve(plan->spec, plan->workspace, "-v", mount->source, source, error)
                : state_volume(plan->spec, mount->source, plan->for_real, source, error);

    if (r < 0)
        return r;
    /* The guest has some of the host's links, such as /lib and /var/run. */
    span_copy(span_of(mount->target), target, sizeof(target));
    const struct layout_entry *around = layout_entry_at(&plan->layout, target);
    if (around && around->kind == ENTRY_LINK && !plan->layout.has_root &&
        ((r = path_walk(target, resolved, NULL, NULL)) == 0 || r == -ENOENT))
        span_copy(span_of(resolved), target, sizeof(target));
    if ((r = check_target(target, error)) < 0)
        return r;
    if (mount->source[0] != '/' && path_exists_in(spec_caller(plan->spec, "PWD"), mount->source))
        strv_printf(&plan->guest->notices, "-v %s is a named volume; for the folder here, write ./%s", mount->source,
                    mount->source);
    grant(plan, target, source,
          (struct layout_entry){ .named = true,
                                 .writable = !mount->read_only,
                                 .is_volume = mount->source[0] != '/',
                                 .direct = mount->is_direct });
    return 0;
}

static int plan_shown(struct plan *plan, const char *path, struct error *error)
{
    char real[PATH_MAX];
    int r = spec_rules_resolve(plan->spec, plan->workspace, "--show", path, real, error);

    if (r < 0)
        return r;
    strv_add(&plan->layout.shown, span_of(real));
    layout_add_links(&plan->layout, path, real);
    if (layout_shows(&plan->layout, real))
        return 0;
    if ((r = check_target(real, error)) == 0)
        grant(plan, real, real, (struct layout_entry){ .named = true });
    return r;
}

/* These hold everyone's home folders, and cannot be served. */
static int check_plain_grants(const struct layout *layout, struct error *error)
{
    FOR_EACH (const struct layout_entry, entry, layout->entries, layout->entry_count)
        if (entry->kind == ENTRY_GRANT && !entry->served && !entry->direct &&
            span_among(span_of(entry->source), "/ /home"))
            return error_refuse(error,
                                "secrets cannot be kept from a guest that has all of %s; share less, or add :direct "
                                "to share it as it is",
                                entry->source);
    return 0;
}

/* The agent writes a --login file at its path, which it could not on the bare root. */
static void plan_login_folders(struct plan *plan)
{
    char folder[PATH_MAX];

    FOR_EACH (const struct spec_secret, secret, plan->spec->secrets, plan->spec->secret_count)
        if (secret->kind == SECRET_KIND_login && path_parent(folder, secret->source_detail) &&
            !path_has_dot_dot(folder) && check_target(folder, NULL) == 0 && !layout_entry_at(&plan->layout, folder))
            layout_add(&plan->layout, ENTRY_SCRATCH, folder, "700");
}

static int plan_entries(struct plan *plan, struct error *error)
{
    const struct spec *spec = plan->spec;
    int r;

    plan->layout.has_root = spec->storage.has_root;
    plan_system_folders(plan);
    if (!plan->layout.has_root)
        r = plan_home(plan, error);
    else if ((r = guest_files_find_user(plan, error)) == 0)
        r = plan_home_volume(plan, plan->guest->home, error);
    if (r < 0 || (r = plan_workspace(plan, error)) < 0)
        return r;
    for (size_t i = 0; i < spec->mount_count; i++)
        if ((r = plan_volume(plan, &spec->mounts[i], error)) < 0)
            return r;
    plan_repository(plan);
    if (!plan->layout.has_root)
        toolchains_plan(plan);
    for (size_t i = 0; i < spec->options[OPTION_SHOW].count; i++)
        if ((r = plan_shown(plan, spec->options[OPTION_SHOW].items[i], error)) < 0)
            return r;
    if (!plan->layout.has_root)
        plan_login_folders(plan);
    if (spec_get(spec, OPTION_WORKDIR) &&
        !path_join(plan->guest->folder, plan->guest->folder, span_of(spec_get(spec, OPTION_WORKDIR))))
        return error_set(error, -ENAMETOOLONG, "use -w");
    if (spec_needs_trust_files(spec))
        guest_files_plan_shared_home(plan);
    return check_plain_grants(&plan->layout, error);
}

static const struct layout_entry *find_direct(const struct layout *layout, const char *real)
{
    FOR_EACH (const struct layout_entry, entry, layout->entries, layout->entry_count)
        if (entry->direct && path_within(real, entry->source))
            return entry;
    return NULL;
}

static const struct layout_entry *find_plain_grant(const struct layout *layout, const char *real)
{
    FOR_EACH (const struct layout_entry, entry, layout->entries, layout->entry_count)
        if (entry->kind == ENTRY_GRANT && !entry->served && !entry->is_volume && path_within(real, entry->source))
            return entry;
    return NULL;
}

static int freeze_component(void *layout, const char *component, const struct stat *status)
{
    (void)status;
    /* Nothing in these is ever replaced. */
    return path_within(component, "/nix/store") || path_within(component, "/gnu/store")
               ? 0
               : layout_freeze_around(layout, component);
}

/* A mount on a secret's source comes off when the host replaces that, or a folder or a link on the way to it. */
static int freeze_sources(struct plan *plan, struct error *error)
{
    const struct spec *spec = plan->spec;
    char real[PATH_MAX];

    for (size_t i = 0; i < spec->secret_count + spec->stand_in_count; i++) {
        const char *path = i >= spec->secret_count                  ? spec->stand_ins[i - spec->secret_count].path
                           : spec->secrets[i].source == SOURCE_FILE ? spec->secrets[i].source_detail
                                                                    : NULL;

        if (path && path_walk(path, real, freeze_component, &plan->layout) == -E2BIG)
            return error_refuse(error,
                                "%s has a secret, and cannot be hidden among more than %d other files that the guest "
                                "sees; move it out of the system's folders",
                                path, LAYOUT_FROZEN_MAX_ENTRIES);
    }
    return 0;
}

static void note_hidden(struct plan *plan, const char *real, bool is_guarded)
{
    if (is_guarded || spec_rules_find_share(&plan->guest->rules, real))
        strv_add(&plan->hidden, span_of(real));
}

static bool has_brokered_secret(const struct spec *spec)
{
    FOR_EACH (const struct spec_secret, secret, spec->secrets, spec->secret_count)
        if (secret_stays_outside(secret))
            return true;
    return false;
}

static bool is_env_file(const struct spec *spec, const char *real)
{
    const struct strv *files = &spec->options[OPTION_ENV_FILE];
    char other[PATH_MAX];

    for (size_t i = 0; i < files->count; i++)
        if (realpath(files->items[i], other) && strcmp(other, real) == 0)
            return true;
    return false;
}

/* A mount on the file would not do in a :direct folder: it goes when the host saves the file again. */
static int guard_source(struct plan *plan, const struct spec_stand_in *source, struct error *error)
{
    const struct layout_entry *direct = find_direct(&plan->layout, source->path);
    const struct layout_entry *plain = find_plain_grant(&plan->layout, source->path);
    bool has_content = buf_len(&source->content);
    char real[PATH_MAX];

    if (!path_find_file_or_pipe(source->path, real))
        return 0;
    if (direct && !has_brokered_secret(plan->spec) && is_env_file(plan->spec, real))
        return 0;
    if (direct)
        return error_refuse(error,
                            "%s has a secret, and nothing is hidden in %s, which is :direct; move the file, or leave "
                            ":direct out",
                            real, direct->source);
    if (plain && ids_guest_can_read(real))
        return error_refuse(error, "%s has a secret, which cannot be hidden in %s; move the file, or share less", real,
                            plain->source);
    note_hidden(plan, real, layout_replace(&plan->layout, real, has_content ? &source->content : NULL, true));
    return 0;
}

static int guard_hidden(struct plan *plan, const char *real, struct error *error)
{
    const struct layout_entry *direct = find_direct(&plan->layout, real);

    if (direct)
        return error_refuse(error, "--hide %s cannot hold in %s, which is :direct; leave one of the two out", real,
                            direct->source);
    note_hidden(plan, real, layout_replace(&plan->layout, real, NULL, true));
    /* Even if the hidden folder is not shared, a toolchain inside it may be. */
    for (size_t i = 0; i < plan->layout.entry_count; i++)
        if (plan->layout.entries[i].kind == ENTRY_SYSTEM && path_within(plan->layout.entries[i].source, real))
            layout_replace(&plan->layout, plan->layout.entries[i].source, NULL, true);
    return 0;
}

/* Carries the rules over to the entries that are plain mounts. */
static int plan_guards(struct plan *plan, struct error *error)
{
    const struct spec *spec = plan->spec;
    const struct path_rules *rules = &plan->guest->rules;
    char path[PATH_MAX], real[PATH_MAX];
    int r = 0;

    /* Only a state folder that exists can be covered, and another command may make one while this guest runs. */
    if (plan->for_real && state_locate(spec, path) && path_walk(path, real, NULL, NULL) == -ENOENT &&
        layout_contains(&plan->layout, real))
        state_folder(spec, "", true, path, NULL);
    for (size_t i = 0; i < spec->options[OPTION_HIDE].count && r == 0; i++)
        if ((r = spec_rules_find_hidden(spec, plan->workspace, i, path, real, error)) == 0)
            r = guard_hidden(plan, real, error);
    for (size_t i = 0; i < rules->source_count && r == 0; i++)
        r = guard_source(plan, &rules->sources[i], error);
    for (size_t i = 0; i < rules->hidden.count; i++)
        layout_replace(&plan->layout, rules->hidden.items[i], NULL, true);
    for (size_t i = 0; i < rules->read_only.count; i++)
        layout_protect(&plan->layout, rules->read_only.items[i]);
    for (size_t i = 0; i < rules->controls.count; i++)
        layout_protect(&plan->layout, rules->controls.items[i]);
    return r;
}

/* Has the guest see a file of settings without its credentials. */
static void redact(struct layout *layout, const char *path)
{
    AUTO_BUF struct buf text = { 0 };
    AUTO_BUF struct buf clean = { 0 };
    int r = file_read(AT_FDCWD, path, &text, SETTINGS_MAX_BYTES);

    /* A file that cannot be checked is hidden whole. */
    if (r == -EACCES || r == -EFBIG || r == -EIO || errno_is_scarcity(-r) || span_has(buf_span(&text), '\0'))
        layout_replace(layout, path, NULL, false);
    else if (redact_settings(buf_span(&text), &clean))
        layout_replace(layout, path, &clean, false);
}

static void hide_credentials(struct plan *plan)
{
    char path[PATH_MAX];

    FOR_EACH_PART (file, span_of(system_credentials), ' ')
        if (path_join(path, "/", file) && ids_guest_can_read(path))
            layout_replace(&plan->layout, path, NULL, false);
    FOR_EACH_PART (file, span_of(system_settings), ' ')
        if (path_join(path, "/", file))
            redact(&plan->layout, path);
    plan->layout.failed |= plan->toolchain_credentials.failed;
    for (size_t i = 0; i < plan->toolchain_credentials.count; i++)
        layout_replace(&plan->layout, plan->toolchain_credentials.items[i], NULL, false);
}

/* Hides the Unix sockets that are bound now, where Landlock cannot: a read-only mount does not stop connect(). */
static void hide_bound_sockets(struct plan *plan)
{
    AUTO_BUF struct buf list = { 0 };
    char path[PATH_MAX];
    struct stat status;

    file_read(AT_FDCWD, "/proc/net/unix", &list, SOCKET_LIST_MAX_BYTES);
    FOR_EACH_PART (line, buf_span(&list), '\n')
        if (span_copy(span_skip(line, span_until(line, "/@").len), path, sizeof(path)) && path[0] == '/' &&
            layout_shows(&plan->layout, path) && !layout_entry_at(&plan->layout, path)->named &&
            lstat(path, &status) == 0 && S_ISSOCK(status.st_mode))
            layout_replace(&plan->layout, path, NULL, false);
}

static int list_shares(struct plan *plan, struct error *error)
{
    struct path_rules *rules = &plan->guest->rules;
    int r = 0;

    FOR_EACH (const struct layout_entry, entry, plan->layout.entries, plan->layout.entry_count)
        if (entry->served && r == 0)
            r = path_rules_add_share(rules, &(struct path_share){ entry->source, entry->writable, entry->layered,
                                                                  entry->kind == ENTRY_SYSTEM });
    return r < 0 ? error_memory(error) : 0;
}

static void announce_hidden(struct plan *plan)
{
    const struct strv *paths = &plan->hidden;
    AUTO_BUF struct buf line = { 0 };

    for (size_t i = 0; i < MIN(paths->count, NOTICE_MAX_PATHS); i++) {
        const char *path = paths->items[i];

        if (path_within(path, plan->workspace) && strcmp(path, plan->workspace) != 0)
            path = path_below(path, plan->workspace);
        buf_printf(&line, "%s%s", i ? ", " : "", path);
    }
    if (paths->count > NOTICE_MAX_PATHS)
        buf_printf(&line, " and %zu more", paths->count - NOTICE_MAX_PATHS);
    if (paths->count)
        strv_printf(&plan->guest->notices, "hidden from the guest: %s", buf_string(&line));
}

int plan_make(struct plan *plan, struct error *error)
{
    int r;

    if ((r = plan_entries(plan, error)) < 0 ||
        (r = spec_rules_make(plan->guest, plan->workspace, plan->for_real, error)) < 0 ||
        (r = list_shares(plan, error)) < 0 || (r = freeze_sources(plan, error)) < 0 ||
        (r = outputs_plan_folders(plan, error)) < 0 || (r = plan_guards(plan, error)) < 0)
        return r;
    guest_files_plan(plan);
    hide_credentials(plan);
    if (!(landlock_known_rights() & LANDLOCK_RIGHT_RESOLVE_UNIX))
        hide_bound_sockets(plan);
    layout_guard_guest(&plan->layout, GUARD_READ_ONLY, "/proc/sys", NULL);
    layout_guard_guest(&plan->layout, GUARD_REPLACE, "/proc/keys", NULL);
    announce_hidden(plan);
    return layout_finish(&plan->layout) < 0 || spec_rules_fit_to_shares(&plan->guest->rules) < 0 ? error_memory(error)
                                                                                                 : 0;
}

static void describe_line(struct buf *out, const char *label, const char *path, const char *source, const char *remark)
{
    buf_printf(out, "  %-11s ", label);
    text_add_plain(out, span_of(path));
    if (source && strcmp(source, path) != 0) {
        buf_add_string(out, " from ");
        text_add_plain(out, span_of(source));
    }
    buf_printf(out, "%s\n", remark);
}

static void describe_served(const struct path_rules *rules, const char *label, const char *path, struct buf *out)
{
    if (spec_rules_find_share(rules, path))
        describe_line(out, label, path, NULL, "");
}

static void describe_rules(const struct path_rules *rules, struct buf *out)
{
    for (size_t i = 0; i < rules->hidden.count; i++)
        describe_served(rules, "hidden", rules->hidden.items[i], out);
    for (size_t i = 0; i < rules->source_count; i++)
        describe_served(rules, "replaced", rules->sources[i].path, out);
    for (size_t i = 0; i < rules->read_only.count; i++)
        describe_served(rules, "protected", rules->read_only.items[i], out);
    for (size_t i = 0; i < rules->controls.count; i++)
        describe_served(rules, "held", rules->controls.items[i], out);
    for (size_t i = 0; i < rules->shown.count; i++)
        describe_served(rules, "shown", rules->shown.items[i], out);
}

void plan_describe(const struct plan *plan, struct buf *out)
{
    const char *image = spec_get(plan->spec, OPTION_IMAGE);

    buf_add_string(out, "files:\n");
    if (spec_has_base(plan->spec))
        describe_line(out, image ? "image" : "snapshot", image ? image : spec_get(plan->spec, OPTION_FROM), NULL, "");
    FOR_EACH (const struct layout_entry, entry, plan->layout.entries, plan->layout.entry_count) {
        if (layout_entry_is_host(entry))
            describe_line(out,
                          entry->layered    ? "cow"
                          : entry->writable ? "writable"
                                            : "read-only",
                          entry->path, entry->source,
                          entry->served   ? " (file view)"
                          : entry->direct ? " (direct)"
                                          : "");
        else if (entry->kind == ENTRY_SCRATCH)
            describe_line(out, entry->layered ? "kept" : "empty", entry->path, NULL, "");
    }
    FOR_EACH (const struct layout_guard, guard, plan->layout.guards, plan->layout.guard_count)
        if (guard->kind != GUARD_PIN && guard->host_path)
            describe_line(out,
                          guard->kind == GUARD_READ_ONLY ? "protected"
                          : guard->file                  ? "replaced"
                                                         : "hidden",
                          guard->path, NULL, "");
    describe_rules(&plan->guest->rules, out);
}
