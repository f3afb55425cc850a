/*
 * A guest may add a remote, and give an upstream to a branch that has none, but never change where the user's own
 * `git push` or `git pull` goes. To keep that true over several steps and runs, two kinds of comment in the host's
 * file remember what guests did. Only the user can take them out, as no comment of a guest's comes through.
 */
#include "workspace/git/vet_config.h"

#include "base/fd.h"
#include "base/path.h"
#include "workspace/git/config_text.h"
#include "workspace/git/vet_places.h"
#include "workspace/git/vet_values.h"

/* A change to more keys is held whole. */
#define CHANGES_MAX 1024
#define PACKED_REFS_MAX_BYTES (256 * MIB)

#define ADDED_REMOTE "# hushbox: a guest added this remote"
#define REMOVED_UPSTREAM "# hushbox: a guest removed a branch and its upstream "
#define BOOLEANS "true false"

/* What `init` and `clone` write with a value from a list. */
static const struct {
    const char *section, *names, *values;
} fixed_keys[] = {
    { "core", "repositoryformatversion", "0 1" },
    { "core", "bare filemode ignorecase logallrefupdates precomposeunicode symlinks", BOOLEANS },
    { "core", "sharedrepository", "1 2" },
    { "extensions", "objectformat", "sha1 sha256" },
    { "extensions", "refstorage", "files reftable" },
    { "extensions", "relativeworktrees worktreeconfig", BOOLEANS },
    { "receive", "denynonfastforwards", BOOLEANS },
    { "submodule", "active", "." },
    { "submodule", "alternateerrorstrategy", "die info" },
    { "submodule", "alternatelocation", "superproject" },
    { "submodule", "recurse", BOOLEANS },
};

struct config_vetting {
    const struct path_rules *rules;
    const struct vet_change *change;
    char git_dir[PATH_MAX];
    struct config_text host; /* as it is to be */
    struct config_text was;  /* the host's as it was */
    struct config_text before, after;
    bool is_second_round; /* for the keys that depend on a `url` or a `remote` */
    size_t admitted;
};

static void vetting_free(struct config_vetting *vetting)
{
    config_text_free(&vetting->host);
    config_text_free(&vetting->was);
    config_text_free(&vetting->before);
    config_text_free(&vetting->after);
}

static bool is_key(const struct config_item *item, const char *section, const char *names)
{
    return span_is(item->section, section) && span_among(item->name, names);
}

static struct span value_of(const struct config_text *config, const char *section, struct span subsection,
                            const char *name)
{
    const struct config_item *item = config_text_find(config, section, subsection, name);

    return span_of(item ? item->value : NULL);
}

static struct span comment_of(const struct config_item *item)
{
    if (item->is_entry || item->is_header || item->is_removed)
        return SPAN("");
    return item->is_added ? span_of(item->value) : item->written;
}

static bool is_sparse_setting(const struct config_item *item)
{
    return !item->subsection.len && span_among(span_of(item->value), BOOLEANS) &&
           (is_key(item, "core", "sparsecheckout sparsecheckoutcone") || is_key(item, "index", "sparse"));
}

static bool is_modules_work_tree(const struct config_vetting *vetting, const struct config_item *item)
{
    char path[PATH_MAX];

    return strcmp(item->key, "core.worktree") == 0 && vet_is_module(vetting->rules, vetting->git_dir) &&
           vet_resolve(vetting->rules, vetting->git_dir, span_of(item->value), path) &&
           vet_stays_in_sight(vetting->rules, vetting->git_dir, span_of(item->value), path) &&
           vet_is_work_tree(vetting->rules, vetting->git_dir, path);
}

static bool is_submodule_setting(const struct config_vetting *vetting, const struct config_item *item)
{
    struct span value = span_of(item->value);
    char path[PATH_MAX];

    if (!span_is(item->section, "submodule") || !item->subsection.len || !span_fits_in_header(item->subsection) ||
        span_contains(item->subsection, SPAN("..")))
        return false;
    if (!span_is(item->name, "url"))
        return (span_is(item->name, "active") && span_is(value, "true")) ||
               (span_is(item->name, "update") && span_among(value, "checkout merge none rebase"));
    if (vet_url_kind(value) != VET_URL_LOCAL)
        return vet_url_kind(value) != VET_URL_REFUSED;
    /* The host's git would copy any other repository into the guest's sight. */
    span_eat(&value, "file://");
    return !span_has(value, '%') && path_parent(path, vetting->git_dir) &&
           vet_resolve(vetting->rules, path, value, path);
}

static bool is_branch_setting(const struct config_item *item)
{
    struct span value = span_of(item->value);

    return span_is(item->section, "branch") && vet_is_ref(item->subsection) &&
           ((span_is(item->name, "remote") && (span_is(value, ".") || vet_is_remote_name(value))) ||
            (span_is(item->name, "merge") && span_starts(value, "refs/") && vet_is_ref(value)));
}

static bool is_clones_remote_setting(const struct config_vetting *vetting, const struct config_item *item)
{
    struct span value = span_of(item->value), name = item->name;
    bool is_bare = span_is(value_of(&vetting->after, "core", SPAN(""), "bare"), "true");

    if (!span_is(item->section, "remote") || !vet_is_remote_name(item->subsection))
        return false;
    if (span_is(name, "fetch"))
        return vet_refspec_stays(value, item->subsection) ||
               vet_refspec_mirrors(value, is_bare ? "refs/" : "refs/tags/");
    return (span_is(name, "url") && vet_url_kind(value) != VET_URL_REFUSED) ||
           (span_among(name, "mirror promisor") && span_among(value, BOOLEANS)) ||
           (span_is(name, "tagopt") && span_among(value, "--no-tags --tags")) ||
           (span_is(name, "partialclonefilter") && span_is_word(value, ":=+") &&
            span_among(span_until(value, ":"), "blob combine object tree"));
}

/* In a repository that is the guest's own, there is nothing of the user's to redirect. */
static bool fits_new_repository(const struct config_vetting *vetting, const struct config_item *item)
{
    struct span value = span_of(item->value);

    for (size_t i = 0; i < COUNT(fixed_keys) && !item->subsection.len; i++)
        if (is_key(item, fixed_keys[i].section, fixed_keys[i].names))
            return span_among(value, fixed_keys[i].values);
    return (strcmp(item->key, "extensions.partialclone") == 0 && vet_is_remote_name(value)) ||
           (is_key(item, "branch", "rebase") && vet_is_ref(item->subsection) && span_among(value, BOOLEANS)) ||
           is_sparse_setting(item) || is_branch_setting(item) || is_clones_remote_setting(vetting, item) ||
           is_submodule_setting(vetting, item) || is_modules_work_tree(vetting, item);
}

static bool is_guests_remote(const struct config_vetting *vetting, struct span name)
{
    FOR_EACH (const struct config_item, item, vetting->host.items, vetting->host.count)
        if (span_is(item->section, "remote") && span_equal(item->subsection, name) &&
            span_is(comment_of(item), ADDED_REMOTE))
            return true;
    return false;
}

/* True also if that cannot be found out. */
static bool may_exist(const struct config_vetting *vetting, const char *folder, struct span name)
{
    char path[PATH_MAX];
    struct stat status;

    if (!path_join(path, vetting->git_dir, span_of(folder)) || !path_join(path, path, name))
        return true;
    return lstat(path, &status) == 0 ? !S_ISDIR(status.st_mode) : errno != ENOENT && errno != ENOTDIR;
}

/* Whether anything of the user's has, or would come to use, a remote of this name. */
static bool is_remote_taken(const struct config_vetting *vetting, struct span name)
{
    FOR_EACH (const struct config_item, item, vetting->was.items, vetting->was.count) {
        struct span value = span_of(item->value), tracked = value;
        bool is_remote = span_is(item->section, "remote") && item->subsection.len;

        if (!item->is_entry)
            continue;
        /* An included file may have any remote. */
        if (span_among(item->section, "include includeif") ||
            (is_remote && span_equal_nocase(span_until(item->subsection, "/"), name)) ||
            (span_among(item->name, "remote pushremote pushdefault partialclone") && span_equal_nocase(value, name)) ||
            (is_remote && span_cut(&tracked, SPAN(":refs/remotes/"), NULL) &&
             (span_starts(tracked, "*") || span_equal_nocase(span_until(tracked, "/"), name))))
            return true;
        /* Git takes "origin" for the default, in place of the only remote. */
        if (is_remote && span_is(item->name, "url") && span_is(name, "origin") &&
            !is_guests_remote(vetting, item->subsection))
            return true;
    }
    return may_exist(vetting, "remotes", name) || may_exist(vetting, "branches", name);
}

static bool may_be_packed(const struct config_vetting *vetting, struct span branch)
{
    AUTO_BUF struct buf line = { 0 };
    AUTO_BUF struct buf text = { 0 };
    char path[PATH_MAX];
    ssize_t n = 1;

    if (!path_join(path, vetting->git_dir, SPAN("packed-refs")))
        return true;

    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    if (fd < 0)
        return errno != ENOENT;
    buf_printf(&line, " refs/heads/%.*s\n", SPAN_ARG(branch));
    for (size_t total = 0; S_ISREG(fd_type(fd)) && !line.failed && total < PACKED_REFS_MAX_BYTES; total += (size_t)n) {
        if ((n = fd_read_some(fd, &text, 64 * KIB)) <= 0 || span_contains(buf_span(&text), buf_span(&line)))
            break;
        buf_consume(&text, buf_len(&text) - MIN(buf_len(&text), buf_len(&line)));
    }
    return n != 0;
}

/* The comment that remembers the branch's last upstream, or NULL. `rest` gets the remote and the ref. */
static struct config_item *find_former_upstream(const struct config_vetting *vetting, struct span branch,
                                                struct span *rest)
{
    FOR_EACH (struct config_item, item, vetting->host.items, vetting->host.count) {
        *rest = comment_of(item);
        if (span_eat(rest, REMOVED_UPSTREAM "(") && span_equal(span_next(rest, ' '), branch)) {
            *rest = span_without_suffix(*rest, ")");
            return item;
        }
    }
    return NULL;
}

static void forget_upstream(struct config_vetting *vetting, struct span branch)
{
    struct config_item *former = find_former_upstream(vetting, branch, &(struct span){ 0 });

    if (former)
        former->is_removed = true;
}

static void remember_upstream(struct config_vetting *vetting, struct span branch)
{
    struct span remote = value_of(&vetting->was, "branch", branch, "remote");
    struct span merge = value_of(&vetting->was, "branch", branch, "merge");
    AUTO_BUF struct buf comment = { 0 };

    forget_upstream(vetting, branch);
    /* A remote may also be a URL, with a login. No guest can give "?" to a branch. */
    remote = vet_is_remote_name(remote) || span_is(remote, ".") ? remote : SPAN("?");
    merge = vet_is_ref(merge) ? merge : SPAN("?");
    buf_printf(&comment, REMOVED_UPSTREAM "(%.*s %.*s %.*s)", SPAN_ARG(branch), SPAN_ARG(remote), SPAN_ARG(merge));
    vetting->host.failed |= comment.failed;
    config_text_add_comment(&vetting->host, "", buf_string(&comment));
}

static bool may_track(const struct config_vetting *vetting, const struct config_item *item)
{
    struct span value = span_of(item->value), branch = item->subsection, former;
    bool has_former = find_former_upstream(vetting, branch, &former);
    struct span former_remote = has_former ? span_next(&former, ' ') : value;

    if (span_is(item->name, "remote"))
        return span_equal(value, former_remote) && !config_text_find(&vetting->was, "branch", branch, "merge") &&
               (span_is(value, ".") ||
                (config_text_find(&vetting->was, "remote", value, "url") && !is_guests_remote(vetting, value)));

    struct span remote = value_of(&vetting->host, "branch", branch, "remote");
    return (!has_former || span_equal(value, former)) && remote.len && !is_guests_remote(vetting, remote) &&
           span_equal(remote, value_of(&vetting->after, "branch", branch, "remote"));
}

/* Keys that could redirect a push or name a program neither go with a branch nor follow it. */
static bool goes_with_branch(const struct config_item *item)
{
    return span_is(item->section, "branch") && vet_is_ref(item->subsection) &&
           !span_among(item->name, "pushremote mergeoptions");
}

/* Whether the entry is the user's own, from a branch that this change renames. */
static bool follows_branch(const struct config_vetting *vetting, const struct config_item *item)
{
    if (!goes_with_branch(item) || span_among(item->name, "remote merge") ||
        config_text_find(&vetting->was, "branch", item->subsection, NULL))
        return false;
    FOR_EACH (const struct config_item, old, vetting->host.items, vetting->host.count)
        if (old->is_removed && old->is_entry && old->value && span_is(old->section, "branch") &&
            span_equal(old->name, item->name) && strcmp(old->value, item->value) == 0)
            return true;
    return false;
}

/* For a repository of the user's. */
static bool may_add(const struct config_vetting *vetting, const struct config_item *item, size_t count)
{
    struct span value = span_of(item->value), name = item->subsection;

    if (is_key(item, "remote", "fetch"))
        return is_guests_remote(vetting, name) && vet_refspec_stays(value, name);
    if (count == 1 && is_modules_work_tree(vetting, item) &&
        vet_leads_nowhere(vetting->rules, vetting->git_dir, value_of(&vetting->was, "core", SPAN(""), "worktree")))
        return true;
    FOR_EACH (const struct config_item, old, vetting->was.items, vetting->was.count)
        if (strcmp(old->key, item->key) == 0)
            return false;
    if (count > 1)
        return false;
    if (is_key(item, "remote", "url"))
        return vet_is_remote_name(name) && vet_url_kind(value) == VET_URL_SECURE && !is_remote_taken(vetting, name);
    if (is_branch_setting(item))
        return may_track(vetting, item);
    return follows_branch(vetting, item) || is_submodule_setting(vetting, item) || is_modules_work_tree(vetting, item);
}

static bool may_remove(const struct config_vetting *vetting, const struct config_item *key)
{
    return goes_with_branch(key) && !config_text_find(&vetting->after, "branch", key->subsection, NULL) &&
           !may_exist(vetting, "refs/heads", key->subsection) && !may_be_packed(vetting, key->subsection);
}

static bool admits(const struct config_vetting *vetting, const struct config_item *key,
                   const struct config_item *const *entries, size_t count)
{
    /* A work tree's own file overrides the repository's, so a new one is no new repository. */
    bool is_override = strcmp(path_base(vetting->change->path), "config") != 0;

    if (count == 0)
        return vetting->change->is_guests || (!is_override && may_remove(vetting, key));
    for (size_t i = 0; i < count; i++) {
        if (!entries[i]->value || !(is_override                  ? is_sparse_setting(entries[i])
                                    : vetting->change->is_guests ? fits_new_repository(vetting, entries[i])
                                                                 : may_add(vetting, entries[i], count)))
            return false;
    }
    return true;
}

static void vet_key(void *context, const struct config_item *key, const struct config_item *const *entries,
                    size_t count)
{
    struct config_vetting *vetting = context;
    bool is_users = !vetting->change->is_guests, had = false;

    if ((count && !span_among(key->name, "url remote") && key->subsection.len) != vetting->is_second_round ||
        vetting->admitted + count > CHANGES_MAX || !admits(vetting, key, entries, count))
        return;
    FOR_EACH (struct config_item, item, vetting->host.items, vetting->host.count) {
        if (strcmp(item->key, key->key) == 0)
            had = item->is_removed = true;
    }
    if (is_users && had && is_key(key, "branch", "remote merge"))
        remember_upstream(vetting, key->subsection);
    if (is_users && count && is_key(key, "branch", "merge"))
        forget_upstream(vetting, key->subsection);
    if (is_users && is_key(key, "remote", "url"))
        config_text_add_comment(&vetting->host, key->key, ADDED_REMOTE);
    for (size_t i = 0; i < count; i++)
        config_text_add(&vetting->host, key->key, entries[i]->value);
    vetting->admitted += MAX(count, (size_t)had);
}

int vet_config(const struct path_rules *rules, const struct vet_change *change, struct buf *out)
{
    AUTO(vetting_free) struct config_vetting vetting = { rules, change };
    struct span host = change->host_exists ? change->host : SPAN("");

    config_text_read(&vetting.host, host);
    config_text_read(&vetting.was, host);
    config_text_read(&vetting.before, change->before);
    config_text_read(&vetting.after, change->after);

    int changes = config_text_compare(&vetting.before, &vetting.after, NULL, NULL), r = changes;
    if (changes > 0 && changes <= CHANGES_MAX && !vetting.host.is_malformed && !vetting.after.is_malformed &&
        !vetting.was.failed && path_parent(vetting.git_dir, change->path)) {
        r = config_text_compare(&vetting.before, &vetting.after, vet_key, &vetting);
        vetting.is_second_round = true;
        r = r < 0 ? r : config_text_compare(&vetting.before, &vetting.after, vet_key, &vetting);
    }
    if (r < 0 || vetting.was.failed)
        return -ENOMEM;
    if (vetting.admitted && (r = config_text_write(&vetting.host, out)) != -EINVAL)
        return r < 0 ? r : 1;
    buf_clear(out);
    buf_add(out, host);
    /* An empty config does no harm. */
    return out->failed ? -ENOMEM : change->host_exists || !span_trim(change->after).len;
}
