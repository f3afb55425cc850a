/* The order of a plan, and the parts of it that the caller asks for by name. */
#include "backend/jail/plan.h"

#include "backend/jail/outputs.h"
#include "base/fd.h"
#include "base/listing.h"
#include "base/text.h"
#include "credential/redact.h"
#include "proto/channel.h"
#include "store/output.h"
#include "store/state.h"
#include "workspace/git/git.h"

#define SETTINGS_MAX_BYTES MIB

void plan_free(struct plan *plan)
{
    view_free(&plan->view);
    strv_free(&plan->hidden);
    strv_free(&plan->redacted);
    strv_free(&plan->toolchain_credentials);
    strv_free(&plan->git_controls);
}

bool plan_redact(struct plan *plan, const char *path)
{
    AUTO_BUF struct buf text = { 0 };
    AUTO_BUF struct buf clean = { 0 };
    int r = file_read(AT_FDCWD, path, &text, SETTINGS_MAX_BYTES);

    /* What cannot be checked is hidden whole: the guest could make a file of its own readable again. */
    if (r == -EACCES || r == -EFBIG || r == -EIO || errno_is_scarcity(-r) || span_has(buf_span(&text), '\0'))
        return view_replace(&plan->view, path, NULL, false);
    bool had = (strcmp(path_base(path), ".netrc") == 0 ? redact_netrc : redact_settings)(buf_span(&text), &clean);
    return had && view_replace(&plan->view, path, &clean, false);
}

enum {
    GRANT_WRITABLE = 1 << 0,
    GRANT_NAMED = 1 << 1,
    GRANT_LAYERED = 1 << 2,
    GRANT_VOLUME = 1 << 3,
};

static void grant(struct plan *plan, const char *path, const char *source, unsigned flags)
{
    view_make_room(&plan->view, path);

    struct view_entry *entry = view_add(&plan->view, ENTRY_GRANT, path, source);
    if (entry) {
        entry->writable = flags & GRANT_WRITABLE;
        entry->named = flags & GRANT_NAMED;
        entry->layered = flags & GRANT_LAYERED;
        entry->is_volume = flags & GRANT_VOLUME;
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
        grant(plan, path, source, GRANT_WRITABLE | GRANT_VOLUME);
    return r;
}

static int plan_home(struct plan *plan, struct error *error)
{
    const struct spec_storage *storage = &plan->spec->storage;
    const char *home = spec_caller(plan->spec, "HOME");
    char real[PATH_MAX];
    int r = home[0] == '/' ? view_add_links(&plan->view, home, real) : -EINVAL;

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
    view_make_room(&plan->view, real);

    struct view_entry *entry = view_add(&plan->view, ENTRY_SCRATCH, real, "700");
    if (entry)
        entry->layered = storage->is_named || storage->layers.count;
    return plan_home_volume(plan, real, error);
}

/* The root cannot be mounted over, so its folders are shared one by one. */
static void grant_root(struct plan *plan)
{
    AUTO_LISTING struct listing listing = { 0 };
    char path[PATH_MAX];

    plan->view.failed |= errno_is_scarcity(-listing_read(AT_FDCWD, "/", 0, 0, &listing));
    for (size_t i = 0; i < listing.count; i++)
        if (listing.items[i].type == DT_DIR && !span_among(span_of(listing.items[i].name), "proc sys dev run tmp") &&
            path_join(path, "/", span_of(listing.items[i].name)))
            grant(plan, path, path, plan->spec->workspace_mode == WORKSPACE_WRITABLE ? GRANT_WRITABLE : 0);
}

static int plan_workspace(struct plan *plan, struct error *error)
{
    const struct spec *spec = plan->spec;
    struct stat status;

    if (!spec->workspace[0]) {
        if (!spec_is_on(spec, OPTION_NO_WORKSPACE) && !spec_has_base(spec) &&
            strcmp(spec_caller(spec, "PWD"), "/") != 0)
            strv_printf(&plan->guest->notices,
                        "%s is not shared, as it holds more than a project, so nothing that is written there is kept; "
                        "to share it anyway, "
                        "add --workspace .",
                        spec_caller(spec, "PWD"));
        return 0;
    }
    int r = view_add_links(&plan->view, spec->workspace, plan->workspace);
    if (r == 0 && (stat(plan->workspace, &status) < 0 || !S_ISDIR(status.st_mode)))
        r = -ENOTDIR;
    if (r < 0)
        return error_set(error, r, "share the workspace %s; name a folder that exists, as DIR, DIR:ro or DIR:cow",
                         spec->workspace);
    bool is_cow = spec->workspace_mode == WORKSPACE_COW;
    if (strcmp(plan->workspace, "/") == 0 && !is_cow && !plan->view.has_root)
        grant_root(plan);
    else if ((r = check_target(plan->workspace, error)) < 0)
        return r;
    else
        grant(plan, plan->workspace, plan->workspace,
              (spec->workspace_mode != WORKSPACE_READ_ONLY ? GRANT_WRITABLE : 0) | (is_cow ? GRANT_LAYERED : 0));
    if (is_cow && !spec->storage.is_named)
        strv_printf(&plan->guest->notices, "changes to the workspace end with this run; to review and keep them, add "
                                           "--name NAME");

    const char *current = spec_caller(spec, "PWD");
    span_copy(span_of(path_within(current, plan->workspace) ? current : plan->workspace), plan->guest->folder,
              PATH_MAX);
    return 0;
}

/* Resolves a path that the caller named, unless a link that a guest could have made leads out of what it had. */
static int resolve_named(const struct plan *plan, const char *flag, const char *path, char *real, struct error *error)
{
    char link[PATH_MAX];

    if (!realpath(path, real))
        return error_set(error, -errno, "use %s %s; name a path that exists", flag, path);
    if (output_resolve(plan->spec, path, link) == -EXDEV && !path_within(real, plan->workspace))
        return error_refuse(error,
                            "%s %s leads through the link %s, which a guest may have made; if you mean %s, name "
                            "that",
                            flag, path, link, real);
    return 0;
}

static int plan_volume(struct plan *plan, const struct spec_mount *mount, struct error *error)
{
    char source[PATH_MAX], target[PATH_MAX], resolved[PATH_MAX];
    int r = mount->source[0] == '/' ? resolve_named(plan, "-v", mount->source, source, error)
                                    : state_volume(plan->spec, mount->source, plan->for_real, source, error);

    if (r < 0)
        return r;
    /* The guest has some of the host's links, such as /lib and /var/run. */
    span_copy(span_of(mount->target), target, sizeof(target));
    const struct view_entry *around = view_entry_at(&plan->view, target);
    if (around && around->kind == ENTRY_LINK && !plan->view.has_root &&
        ((r = path_walk(target, resolved, NULL, NULL)) == 0 || r == -ENOENT))
        span_copy(span_of(resolved), target, sizeof(target));
    if ((r = check_target(target, error)) < 0)
        return r;
    if (mount->source[0] != '/' && path_exists_in(spec_caller(plan->spec, "PWD"), mount->source))
        strv_printf(&plan->guest->notices, "-v %s is a named volume; for the folder here, write ./%s", mount->source,
                    mount->source);
    grant(plan, target, source,
          GRANT_NAMED | (mount->read_only ? 0 : GRANT_WRITABLE) | (mount->source[0] == '/' ? 0 : GRANT_VOLUME));
    return 0;
}

static int plan_shown(struct plan *plan, const char *path, struct error *error)
{
    char real[PATH_MAX];
    int r = resolve_named(plan, "--show", path, real, error);

    if (r < 0)
        return r;
    strv_add(&plan->view.shown, span_of(real));
    view_add_links(&plan->view, path, real);
    if (view_shows(&plan->view, real))
        return 0;
    if ((r = check_target(real, error)) == 0)
        grant(plan, real, real, GRANT_NAMED);
    return r;
}

static int plan_entries(struct plan *plan, struct error *error)
{
    const struct spec *spec = plan->spec;
    int r;

    plan->view.has_root = spec->storage.has_root;
    plan_system_folders(plan);
    if (!plan->view.has_root)
        r = plan_home(plan, error);
    else if ((r = plan_image_user(plan, error)) == 0)
        r = plan_home_volume(plan, plan->guest->home, error);
    if (r < 0 || (r = plan_workspace(plan, error)) < 0)
        return r;
    for (size_t i = 0; i < spec->mount_count; i++)
        if ((r = plan_volume(plan, &spec->mounts[i], error)) < 0)
            return r;
    plan_linked_repository(plan);
    if (!plan->view.has_root)
        plan_toolchains(plan);
    for (size_t i = 0; i < spec->options[OPTION_SHOW].count; i++)
        if ((r = plan_shown(plan, spec->options[OPTION_SHOW].items[i], error)) < 0)
            return r;
    if (spec_get(spec, OPTION_WORKDIR) &&
        !path_join(plan->guest->folder, plan->guest->folder, span_of(spec_get(spec, OPTION_WORKDIR))))
        return error_set(error, -ENAMETOOLONG, "use -w");
    if (spec_needs_trust_files(spec))
        plan_trust_in_shared_home(plan);
    return outputs_plan_folders(plan, error);
}

static void note_hidden(struct plan *plan, const char *real)
{
    strv_add(&plan->hidden, span_of(real));
    if (view_writes(&plan->view, real) && git_tracks(plan->spec, real, false) > 0)
        strv_printf(&plan->guest->warnings,
                    "git tracks %s, so 'git add' in the guest would stage what stands in for it; "
                    "untrack it, or check the guest's commits",
                    real);
}

/* For what must not be read whatever else was asked. A device has nothing to hide. */
static int hide_source(struct plan *plan, const char *path, const struct buf *content, struct error *error)
{
    char real[PATH_MAX];
    struct stat status;

    if (!realpath(path, real) || stat(real, &status) < 0 || !(S_ISREG(status.st_mode) || S_ISFIFO(status.st_mode)))
        return 0;
    if (strv_has(&plan->view.shown, real))
        return error_refuse(error, "--show %s would hand the guest a secret that is kept from it; leave it out", path);
    if (view_replace(&plan->view, path, content, true))
        note_hidden(plan, real);
    return 0;
}

static int plan_hidden(struct plan *plan, const char *path, struct error *error)
{
    const struct view_entry *around = view_entry_at(&plan->view, path);
    char real[PATH_MAX], translated[PATH_MAX];

    /* A path in a volume may be given as the guest sees it. */
    if (around && around->named && path_join(translated, around->source, span_of(path_below(path, around->path))))
        path = translated;
    if (!realpath(path, real))
        return error_set(error, -errno, "hide %s; name a path that exists", path);
    if (view_replace(&plan->view, path, NULL, true))
        note_hidden(plan, real);
    /* A folder above a toolchain does not show, though what is in it does. */
    for (size_t i = 0; i < plan->view.entry_count; i++)
        if (plan->view.entries[i].kind == ENTRY_SYSTEM && path_within(plan->view.entries[i].source, real))
            view_replace(&plan->view, plan->view.entries[i].source, NULL, true);
    return 0;
}

static int plan_named_guards(struct plan *plan, struct error *error)
{
    static const enum option_id kept[] = { OPTION_CONFIG,      OPTION_AUDIT,    OPTION_LEARN,
                                           OPTION_STATUS_FILE, OPTION_ENV_FILE, OPTION_UPSTREAM_CA };
    const struct spec *spec = plan->spec;
    int r = 0;

    for (size_t i = 0; i < spec->options[OPTION_HIDE].count && r == 0; i++)
        r = plan_hidden(plan, spec->options[OPTION_HIDE].items[i], error);
    for (size_t i = 0; i < spec->secret_count && r == 0; i++)
        if (spec->secrets[i].source == SOURCE_FILE)
            r = hide_source(plan, spec->secrets[i].source_detail, NULL, error);
    for (size_t i = 0; i < spec->stand_in_count && r == 0; i++)
        r = hide_source(plan, spec->stand_ins[i].path, &spec->stand_ins[i].content, error);
    for (size_t k = 0; k < COUNT(kept); k++)
        for (size_t i = 0; i < spec->options[kept[k]].count; i++)
            view_protect(&plan->view, spec->options[kept[k]].items[i]);
    for (size_t i = 0; i < spec->mount_count; i++)
        if (spec->mounts[i].source[0] == '/')
            view_pin(&plan->view, spec->mounts[i].source);
    return r;
}

int plan_make(struct plan *plan, struct error *error)
{
    int r;

    if ((r = plan_entries(plan, error)) < 0 || (r = plan_named_guards(plan, error)) < 0 ||
        (r = outputs_plan_guards(plan, error)) < 0 || (r = plan_workspace_guards(plan, error)) < 0)
        return r;
    plan_system_guards(plan);
    plan_announce_hidden(plan);
    return view_finish(&plan->view) < 0 ? error_memory(error) : 0;
}

static void describe_line(struct buf *out, const char *label, const char *path, const char *source)
{
    buf_printf(out, "  %-11s ", label);
    text_add_plain(out, span_of(path));
    if (source && strcmp(source, path) != 0) {
        buf_add_string(out, " from ");
        text_add_plain(out, span_of(source));
    }
    buf_add_char(out, '\n');
}

void plan_describe(const struct plan *plan, struct buf *out)
{
    buf_add_string(out, "files:\n");
    if (spec_has_base(plan->spec))
        describe_line(out, spec_get(plan->spec, OPTION_IMAGE) ? "image" : "snapshot",
                      spec_get(plan->spec, spec_get(plan->spec, OPTION_IMAGE) ? OPTION_IMAGE : OPTION_FROM), NULL);
    FOR_EACH (const struct view_entry, entry, plan->view.entries, plan->view.entry_count) {
        if (view_entry_is_host(entry))
            describe_line(out,
                          entry->layered    ? "cow"
                          : entry->writable ? "writable"
                                            : "read-only",
                          entry->path, entry->source);
        else if (entry->kind == ENTRY_SCRATCH)
            describe_line(out, entry->layered ? "kept" : "empty", entry->path, NULL);
    }
    FOR_EACH (const struct view_guard, guard, plan->view.guards, plan->view.guard_count)
        if (guard->kind != GUARD_PIN && guard->host_path)
            describe_line(out,
                          guard->kind == GUARD_READ_ONLY ? "protected"
                          : guard->file                  ? "replaced"
                                                         : "hidden",
                          guard->path, NULL);
}
