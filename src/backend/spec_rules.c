#include "backend/spec_rules.h"

#include "base/process.h"
#include "credential/login/tokens.h"
#include "proto/tree_messages.h"
#include "proto/view_messages.h"
#include "store/guest_writable.h"
#include "store/output.h"
#include "store/state.h"
#include "workspace/git/git.h"
#include "workspace/paths/match.h"

/* How many status files of a sandbox's latest execs stay hidden. */
#define MAX_STATUS_FILES 1024

static int refuse_guests_link(const struct spec *spec, const char *real, struct error *error)
{
    AUTO_GUEST_WRITABLE struct guest_writable shares = GUEST_WRITABLE_INIT;
    int r = guest_writable_open(spec, &shares, error);

    if (r == 0 && guest_writable_link(&shares, spec->workspace))
        return error_refuse(error,
                            "--workspace %s leads through a link that a guest may have made; if you mean %s, name that",
                            spec->workspace, real);
    return r;
}

int spec_rules_find_workspace(struct guest *guest, char *real, struct error *error)
{
    const struct spec *spec = guest->spec;
    const char *current = spec_caller(spec, "PWD");

    real[0] = '\0';
    if (!spec->workspace[0]) {
        if (!spec_is_on(spec, OPTION_NO_WORKSPACE) && !spec_has_base(spec) && strcmp(current, "/") != 0)
            strv_printf(&guest->notices,
                        "%s is not shared, as it holds more than a project, so nothing that is written there is kept; "
                        "to share it anyway, add --workspace .",
                        current);
        return 0;
    }

    int r = path_walk(spec->workspace, real, NULL, NULL);
    if (r == 0 && !S_ISDIR(path_type(real)))
        r = -ENOTDIR;
    if (r < 0)
        return error_set(error, r,
                         "share the workspace %s; name a folder that exists, as DIR, DIR:ro, DIR:cow or DIR:direct",
                         spec->workspace);
    return strcmp(real, spec->workspace) == 0 ? 0 : refuse_guests_link(spec, real, error);
}

int spec_rules_resolve(const struct spec *spec, const char *workspace, const char *flag, const char *path, char *real,
                       struct error *error)
{
    char link[PATH_MAX];

    if (!realpath(path, real))
        return error_set(error, -errno, "use %s %s; name a path that exists", flag, path);
    if (output_resolve(spec, path, link) == -EXDEV && !path_within(real, workspace))
        return error_refuse(error,
                            "%s %s leads through the link %s, which a guest may have made; if you mean %s, name "
                            "that",
                            flag, path, link, real);
    return 0;
}

static int hold_link(void *rules, const char *component, const struct stat *status)
{
    return S_ISLNK(status->st_mode) ? strv_add_once(&((struct path_rules *)rules)->controls, component) : 0;
}

/*
 * Finds where a file is or would be. The links on the way become control files, as they choose what hushbox reads the
 * next time. Paths such as /dev/stdout are skipped: they mean other files in the keeper.
 */
static bool locate(struct path_rules *rules, const char *path, char *real)
{
    int r = path && !path_is_special(path) ? path_walk(path, real, hold_link, rules) : -EINVAL;

    rules->controls.failed |= r == -ENOMEM;
    return (r == 0 || r == -ENOENT) && !path_is_special(real);
}

static void add_path(struct path_rules *rules, struct strv *list, const char *path)
{
    char real[PATH_MAX];

    if (locate(rules, path, real))
        strv_add_once(list, real);
}

static int check_memory(const struct path_rules *rules, struct error *error)
{
    return rules->caller.failed || rules->hidden.failed || rules->audit_files.failed || rules->read_only.failed ||
                   rules->controls.failed || rules->shown.failed
               ? error_memory(error)
               : 0;
}

static int add_source(struct path_rules *rules, const char *path, struct span content, struct error *error)
{
    char real[PATH_MAX];

    if (!locate(rules, path, real) || S_ISDIR(path_type(real)))
        return 0;
    if (strv_has(&rules->shown, real))
        return error_refuse(error, "--show %s would hand the guest a secret that is kept from it; leave it out", path);
    FOR_EACH (const struct spec_stand_in, source, rules->sources, rules->source_count)
        if (strcmp(source->path, real) == 0)
            return 0;
    return path_rules_add_source(rules, real, content) < 0 ? error_memory(error) : 0;
}

int spec_rules_add_sources(struct path_rules *rules, const struct spec *spec, struct error *error)
{
    int r = 0;

    for (size_t i = 0; i < spec->secret_count && r == 0; i++)
        if (spec->secrets[i].source == SOURCE_FILE)
            r = add_source(rules, spec->secrets[i].source_detail, span_of(login_guest_text(&spec->secrets[i])), error);
    for (size_t i = 0; i < spec->stand_in_count && r == 0; i++)
        r = add_source(rules, spec->stand_ins[i].path, buf_span(&spec->stand_ins[i].content), error);
    return r < 0 ? r : check_memory(rules, error);
}

bool spec_rules_is_login(const struct spec *spec, const struct spec_stand_in *source)
{
    FOR_EACH (const struct spec_secret, secret, spec->secrets, spec->secret_count)
        if (login_guest_text(secret) && span_is(buf_span(&source->content), login_guest_text(secret)))
            return true;
    return false;
}

static bool is_tracked(const char *real)
{
    AUTO(git_index_free) struct git_index index = { 0 };
    AUTO_BUF struct buf bytes = { 0 };
    struct repository repository;

    if (!git_find(real, &repository) || git_open_index(&repository, "index", &bytes, &index) < 0)
        return false;
    while (git_index_next(&index))
        if (span_is(buf_span(&index.path), path_below(real, repository.tree)))
            return true;
    return false;
}

static int add_outputs(struct path_rules *rules, const struct spec *spec, const char *workspace)
{
    static const enum option_id outputs[] = { OPTION_AUDIT, OPTION_LEARN, OPTION_STATUS_FILE };
    char real[PATH_MAX];

    for (size_t i = 0; i < COUNT(outputs); i++) {
        if (!locate(rules, spec_get(spec, outputs[i]), real))
            continue;

        /* A tracked file is the project's own. */
        bool shows = strv_has(&rules->shown, real) ||
                     (outputs[i] == OPTION_LEARN && path_within(real, workspace) && is_tracked(real));
        strv_add_once(shows ? &rules->read_only : &rules->hidden, real);
    }
    return check_memory(rules, NULL);
}

int spec_rules_add_exec(struct guest *guest, const struct spec *options)
{
    struct path_rules *rules = &guest->rules;
    const char *path = spec_get(options, OPTION_STATUS_FILE);
    struct strv *hidden = &rules->hidden;
    char real[PATH_MAX];

    if (!path || path_is_special(path) || !path_find_file_or_pipe(path, real) || !spec_rules_find_share(rules, real) ||
        strv_has(hidden, real) || strv_has(&rules->shown, real))
        return 0;
    if (strv_add(hidden, span_of(real)) < 0)
        return -ENOMEM;
    if (++guest->status_file_count > MAX_STATUS_FILES) {
        char **oldest = &hidden->items[hidden->count - guest->status_file_count];

        free(*oldest);
        memmove(oldest, oldest + 1, guest->status_file_count * sizeof(*oldest));
        hidden->count--;
        guest->status_file_count--;
    }
    return 1;
}

static int add_audit_files(struct guest *guest, const char *workspace, bool for_real, struct error *error)
{
    const char *own = spec_get(guest->spec, OPTION_AUDIT);
    struct strv *files = &guest->rules.audit_files;
    AUTO_STRV struct strv others = { 0 };
    char real[PATH_MAX];
    int r;

    if (own && !path_is_special(own) && path_find_file_or_pipe(own, real)) {
        if (!strv_has(&guest->rules.shown, real))
            strv_add(files, span_of(real));
        if (for_real && (r = output_record_audit_file(guest->spec, real)) < 0)
            strv_printf(&guest->warnings,
                        "cannot record where the audit file is (%s), so other sandboxes that see its folder can read "
                        "it; set HUSHBOX_HOME to a folder that you can write",
                        strerror(-r));
    }
    if ((r = output_list_audit_files(guest->spec, &others)) < 0)
        return error_set(error, r, "read where the audit files are, to hide them");
    /* Another run's audit file in the workspace is the user's to show, and git may have come to track it. */
    for (size_t i = 0; i < others.count; i++)
        if (!(workspace[0] && path_within(others.items[i], workspace)) &&
            !strv_has(&guest->rules.shown, others.items[i]))
            strv_add_once(files, others.items[i]);
    return 0;
}

/* A path in a folder of -v may be given as the guest sees it. */
static const char *find_on_host(const struct spec *spec, const char *workspace, const char *path, char *out)
{
    const char *around = workspace[0] && path_within(path, workspace) ? workspace : "";
    const struct spec_mount *found = NULL;

    FOR_EACH (const struct spec_mount, mount, spec->mounts, spec->mount_count) {
        if (path_within(path, mount->target) && strlen(mount->target) >= strlen(around)) {
            around = mount->target;
            found = mount;
        }
    }
    if (!found || (found->source[0] != '/' && state_volume(spec, found->source, false, out, NULL) < 0))
        return path;
    return path_join(out, found->source[0] == '/' ? found->source : out, span_of(path_below(path, around))) ? out
                                                                                                            : path;
}

int spec_rules_find_hidden(const struct spec *spec, const char *workspace, size_t index, char *path, char *real,
                           struct error *error)
{
    char translated[PATH_MAX];

    span_copy(span_of(find_on_host(spec, workspace, spec->options[OPTION_HIDE].items[index], translated)), path,
              PATH_MAX);
    return realpath(path, real) ? 0 : error_set(error, -errno, "hide %s; name a path that exists", path);
}

static int add_named(struct path_rules *rules, const struct spec *spec, const char *workspace, struct error *error)
{
    const struct strv *shown = &spec->options[OPTION_SHOW], *hidden = &spec->options[OPTION_HIDE];
    char path[PATH_MAX], real[PATH_MAX];
    int r;

    for (size_t i = 0; i < shown->count; i++) {
        if ((r = spec_rules_resolve(spec, workspace, "--show", shown->items[i], real, error)) < 0)
            return r;
        strv_add(&rules->shown, span_of(real));
    }
    for (size_t i = 0; i < hidden->count; i++) {
        if ((r = spec_rules_find_hidden(spec, workspace, i, path, real, error)) < 0)
            return r;
        add_path(rules, &rules->hidden, path);
    }
    return 0;
}

static void add_own_files(struct path_rules *rules, const struct spec *spec)
{
    static const enum option_id obeyed[] = { OPTION_CONFIG, OPTION_UPSTREAM_CA };
    static const char *const helpers[] = { "hushbox-gateway", TREE_HELPER, VIEW_HELPER };
    AUTO_STRV struct strv records = { 0 };
    char path[PATH_MAX];

    for (size_t k = 0; k < COUNT(obeyed); k++)
        for (size_t i = 0; i < spec->options[obeyed[k]].count; i++)
            add_path(rules, &rules->controls, spec->options[obeyed[k]].items[i]);
    /* These may be started while the guest runs, and afterwards. */
    for (size_t i = 0; i < COUNT(helpers); i++)
        if (process_find_helper(helpers[i], path, NULL) == 0)
            add_path(rules, &rules->read_only, path);
    if (state_locate(spec, path))
        add_path(rules, &rules->hidden, path);
    rules->hidden.failed |= run_records_locate(spec, &records) < 0;
    for (size_t i = 0; i < records.count; i++)
        add_path(rules, &rules->hidden, records.items[i]);
}

int spec_rules_make(struct guest *guest, const char *workspace, bool for_real, struct error *error)
{
    const struct spec *spec = guest->spec;
    struct path_rules *rules = &guest->rules;
    int r;

    strv_add_all(&rules->caller, &spec->caller);
    if ((r = random_fill(rules->salt, sizeof(rules->salt))) < 0)
        return error_set(error, r, "get random bytes");
    if ((r = add_named(rules, spec, workspace, error)) < 0 || (r = spec_rules_add_sources(rules, spec, error)) < 0 ||
        (r = add_audit_files(guest, workspace, for_real, error)) < 0)
        return r;
    add_own_files(rules, spec);
    return add_outputs(rules, spec, workspace) < 0 ? error_memory(error) : 0;
}

const struct path_share *spec_rules_find_share(const struct path_rules *rules, const char *real)
{
    const struct path_share *found = NULL;

    FOR_EACH (const struct path_share, share, rules->shares, rules->share_count)
        if (path_within(real, share->path) && (!found || strlen(share->path) > strlen(found->path)))
            found = share;
    return found;
}

static bool any_has(const struct strv *folders, const char *real)
{
    for (size_t i = 0; i < folders->count; i++)
        if (path_within(real, folders->items[i]))
            return true;
    return false;
}

/* Goes by the name alone, as the keeper must not wait for a disk that a guest keeps busy. */
static bool is_named_as_credentials(const char *real)
{
    AUTO_FREE struct path_matcher *matcher = path_matcher_make();
    struct path_match match = { 0 };
    struct folded_name folded;

    for (struct span rest = span_of(real + 1); matcher && rest.len;) {
        struct span name = name_fold(span_next(&rest, '/'), &folded);

        match = path_match_step(matcher, &match, name, rest.len);
    }
    return (match.kinds & KIND_CREDENTIAL) && !(match.format & FORMAT_MOSTLY_SETTINGS);
}

bool spec_rules_show(const struct path_rules *rules, const char *real)
{
    FOR_EACH (const struct spec_stand_in, source, rules->sources, rules->source_count)
        if (strcmp(source->path, real) == 0)
            return false;
    return spec_rules_find_share(rules, real) && !any_has(&rules->hidden, real) &&
           (any_has(&rules->shown, real) || !is_named_as_credentials(real));
}

int spec_rules_fit_to_shares(struct path_rules *rules)
{
    AUTO_STRV struct strv all = rules->hidden;

    rules->hidden = (struct strv){ .failed = all.failed };
    for (size_t i = 0; i < all.count; i++) {
        if (spec_rules_find_share(rules, all.items[i]))
            strv_add(&rules->hidden, span_of(all.items[i]));
        /* Nobody has asked for a folder of PATH by name. */
        FOR_EACH (const struct path_share, share, rules->shares, rules->share_count)
            if (share->is_tools && path_within(share->path, all.items[i]))
                strv_add_once(&rules->hidden, share->path);
    }
    return check_memory(rules, NULL);
}
