#include "workspace/paths/findings.h"

#include "base/fd.h"
#include "base/path.h"
#include "base/tree.h"
#include "base/walk.h"
#include "workspace/git/git.h"

#include <time.h>

static const struct path_meaning control = { NAMED_CONTROL }, program = { NAMED_PROGRAM };
static const struct path_meaning any_hooks = { NAMED_ANY_HOOKS }, work_tree = { NAMED_WAY };
static const struct path_meaning git_config = {
    NAMED_PROGRAM, .as_file = { KIND_CREDENTIAL, FORMAT_GIT_CONFIG | FORMAT_MOSTLY_SETTINGS }
};

static const char *caller_variable(const struct findings *findings, const char *name)
{
    const char *value = strv_get(&findings->rules->caller, name);

    return value ? value : "";
}

int findings_open(struct findings *findings, const struct path_rules *rules)
{
    struct timespec now;

    clock_gettime(CLOCK_REALTIME, &now);
    findings->start_ns = (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
    findings->generation = 1;
    findings->rules = rules;

    const char *home = caller_variable(findings, "HOME");
    if (home[0] != '/' || path_walk(home, findings->home, NULL, NULL) < 0)
        findings->home[0] = '\0';

    int r = marks_open(&findings->marks, rules);
    return r < 0 || (findings->matcher = path_matcher_make()) ? r : -ENOMEM;
}

void findings_free(struct findings *findings)
{
    free(TAKE(findings->matcher));
    named_paths_free(&findings->named);
    marks_close(&findings->marks);
    rechecks_free(&findings->rechecks);
    strv_free(&findings->stale_folders);
    git_names_free(&findings->callers);
    strv_free(&findings->relative_names);
    config_copies_free(&findings->copies);
}

bool findings_is_shared(const struct findings *findings, const char *path)
{
    FOR_EACH (const struct path_share, share, findings->rules->shares, findings->rules->share_count)
        if (path_within(path, share->path))
            return true;
    return false;
}

static bool touches_share(const struct findings *findings, const char *path)
{
    FOR_EACH (const struct path_share, share, findings->rules->shares, findings->rules->share_count)
        if (path_within(share->path, path))
            return true;
    return findings_is_shared(findings, path);
}

static int add_named(struct findings *findings, const char *path, const struct path_meaning *meaning,
                     unsigned way_flags, size_t free_depth)
{
    int r = touches_share(findings, path) ? named_paths_add(&findings->named, path, meaning, way_flags, free_depth) : 0;

    findings->generation += r != 0;
    return r;
}

int findings_name(struct findings *findings, const char *path, const struct path_meaning *meaning, unsigned way_flags)
{
    int r = add_named(findings, path, meaning, way_flags, 0);

    return MIN(r, 0);
}

int findings_mark(struct findings *findings, const char *path, const struct path_place *place, bool is_control)
{
    unsigned kinds = (place->match.kinds & (KIND_CREDENTIAL | KIND_KEY | KIND_HIDDEN) ? MARK_CREDENTIAL : 0) |
                     (place->match.kinds & KIND_STATE ? MARK_STATE : 0) | (is_control ? MARK_CONTROL : 0) |
                     (place->flags & NAMED_SOURCE ? MARK_SOURCE : 0) | (place->flags & NAMED_HIDDEN ? MARK_HIDDEN : 0);
    /* Git replaces its config often, and a guest can never take one out of ".git". */
    bool is_fleeting = strstr(path, "/.git/");

    return kinds ? marks_add(&findings->marks, path, kinds, place->match.format, is_fleeting) : 0;
}

static bool means_control(const struct path_meaning *meaning)
{
    return (meaning->flags & (NAMED_CONTROL | NAMED_PROGRAM)) ||
           ((meaning->as_file.kinds | meaning->as_folder.kinds | meaning->as_folder.kinds_below) & KIND_CONTROL);
}

/* Names a real path, and takes note of what is there now. */
static int name_target(struct findings *findings, const char *path, const struct path_meaning *meaning,
                       size_t free_depth)
{
    unsigned way_flags = NAMED_FIXED | (means_control(meaning) || meaning->flags ? NAMED_WAY : 0);
    struct path_place place = { 0 };
    struct stat status;
    bool exists = findings_is_shared(findings, path) && lstat(path, &status) == 0;

    /* This word of a command was no program. */
    if (exists && S_ISDIR(status.st_mode) && meaning == &program)
        return 0;

    int r = add_named(findings, path, meaning, way_flags, free_depth);
    if (r < 0 || !exists)
        return MIN(r, 0);

    bool is_looked_into =
        (meaning->flags & NAMED_CONTROL) || meaning->as_folder.kinds || meaning->as_folder.kinds_below;
    if (S_ISDIR(status.st_mode) && is_looked_into)
        return r ? strv_add(&findings->stale_folders, span_of(path)) : 0;
    place_add_meaning(&place, meaning, false);
    return findings_mark(findings, path, &place,
                         (place.flags & (NAMED_CONTROL | NAMED_PROGRAM)) || (place.match.kinds & KIND_CONTROL));
}

/* A work tree may move, as by `git mv`, but no link may come to be in its place. */
static int name_work_tree(struct findings *findings, const char *path, size_t free_depth)
{
    char parent[PATH_MAX];
    int r = add_named(findings, path, &work_tree, NAMED_WAY, free_depth);

    if (r >= 0 && path_parent(parent, path))
        r = add_named(findings, parent, &(struct path_meaning){ 0 }, NAMED_ABOVE_TREE, free_depth);
    return MIN(r, 0);
}

static size_t depth_of(const char *path)
{
    size_t depth = 0;

    for (; path[0] && path[1]; path++)
        depth += *path == '/';
    return depth;
}

/* The depth of the deepest folder that has all of the way from `base` to `value` in it, and so may move. */
static size_t find_free_depth(const char *base, struct span value)
{
    size_t depth = depth_of(base), least = depth;

    if (span_starts(value, "/"))
        return 0;
    FOR_EACH_PART (component, value, '/') {
        if (span_is(component, ".."))
            depth -= depth > 0;
        else if (component.len && !span_is(component, "."))
            depth++;
        least = MIN(least, depth);
    }
    return least;
}

struct link_search {
    struct findings *findings;
    const char *owner;
    bool leads_to_control, has_link;
    int failure;
};

static int visit_component(void *context, const char *component, const struct stat *status)
{
    struct link_search *search = context;

    if (!S_ISLNK(status->st_mode))
        return 0;
    search->has_link = true;
    if (findings_is_shared(search->findings, component) &&
        (search->failure = rechecks_add(&search->findings->rechecks, component, search->owner)) == 0 &&
        search->leads_to_control)
        search->failure = findings_name(search->findings, component, &program, NAMED_FIXED | NAMED_WAY);
    return search->failure;
}

/* Names what `value` leads to from the real folder `base`, and the links on the way. Fills `real`, or empties it. */
static int follow(struct findings *findings, const char *owner, const char *base, struct span value,
                  const struct path_meaning *meaning, char *real)
{
    struct link_search search = { findings, owner, means_control(meaning) || meaning == &work_tree };
    char path[PATH_MAX];

    real[0] = '\0';
    if (!path_join(path, base, value))
        return 0;

    /* After a failure `real` is as far as the path leads, and all that it could come to name lies there. */
    int r = path_walk(path, real, visit_component, &search);
    if (search.failure || errno_is_scarcity(-r))
        return r;

    size_t free_depth = search.has_link ? 0 : find_free_depth(base, value);
    if (search.leads_to_control && !span_starts(value, "/") && free_depth < depth_of(base) &&
        (r = add_named(findings, base, &(struct path_meaning){ 0 }, NAMED_OUTWARD, find_free_depth(base, value))) < 0)
        return r;
    return meaning == &work_tree ? name_work_tree(findings, real, free_depth)
                                 : name_target(findings, real, meaning, free_depth);
}

int findings_follow_link(struct findings *findings, const char *folder, const char *name,
                         const struct path_meaning *meaning)
{
    char path[PATH_MAX], target[PATH_MAX];
    ssize_t len = path_join(path, folder, span_of(name)) ? readlink(path, target, sizeof(target)) : 0;

    if (len < 0)
        return errno == ENOENT || errno == EINVAL ? 0 : -errno;
    return len ? follow(findings, folder, folder, span_make(target, (size_t)len), meaning, path) : 0;
}

/* Follows the first link on the way to what one of the table's patterns names in the home folder. */
static int follow_in_home(struct findings *findings, struct span pattern)
{
    struct path_match folder = { 0 };
    struct folded_name folded;
    char path[PATH_MAX], real[PATH_MAX];
    struct stat status;

    span_copy(span_of(findings->home), path, sizeof(path));
    path_match_assume(findings->matcher, &folder, "~");
    FOR_EACH_PART (component, pattern, '/') {
        if (!path_join(path, path, component) || lstat(path, &status) < 0)
            break;

        struct span name = name_fold(component, &folded);
        struct path_meaning meaning = { .as_file = path_match_step(findings->matcher, &folder, name, false),
                                        .as_folder = path_match_step(findings->matcher, &folder, name, true) };
        int r = S_ISLNK(status.st_mode) ? follow(findings, findings->home, "/", span_of(path), &meaning, real) : 0;
        if (r < 0)
            return r;
        folder = meaning.as_folder;
    }
    return 0;
}

int findings_follow_home(struct findings *findings)
{
    int r = 0;

    for (size_t i = 0; i < path_table_count && findings->home[0]; i++)
        FOR_EACH_PART (pattern, span_of(path_table[i].patterns), ' ')
            if (span_eat(&pattern, "~/") && (r = follow_in_home(findings, pattern)) < 0)
                return r;
    return 0;
}

static int name_all(struct findings *findings, const struct strv *paths, unsigned flags)
{
    int r = 0;

    for (size_t i = 0; i < paths->count && r == 0; i++)
        r = name_target(findings, paths->items[i], &(struct path_meaning){ flags }, 0);
    return r;
}

int findings_add_rules(struct findings *findings)
{
    const struct path_rules *rules = findings->rules;
    const struct strv *sources = &findings->marks.source_paths;
    char folder[PATH_MAX];
    int r;

    if ((r = name_all(findings, &rules->hidden, NAMED_HIDDEN)) < 0 ||
        (r = name_all(findings, &rules->audit_files, NAMED_HIDDEN)) < 0 ||
        (r = name_all(findings, &rules->read_only, NAMED_READ_ONLY)) < 0 ||
        (r = name_all(findings, &rules->controls, NAMED_CONTROL)) < 0 || (r = name_all(findings, &rules->shown, 0)) < 0)
        return r;
    for (size_t i = 0; i < rules->audit_files.count && r == 0; i++)
        if (path_parent(folder, rules->audit_files.items[i]))
            r = findings_name(findings, folder, &(struct path_meaning){ NAMED_AUDIT_FOLDER }, 0);
    for (size_t i = 0; i < rules->share_count && r == 0; i++)
        r = findings_name(findings, rules->shares[i].path, &(struct path_meaning){ 0 }, NAMED_FIXED);
    for (size_t i = 0; i < rules->source_count && r == 0; i++)
        if ((r = marks_add(&findings->marks, rules->sources[i].path, MARK_SOURCE, FORMAT_UNKNOWN, false)) == 0)
            r = findings_name(findings, rules->sources[i].path, &(struct path_meaning){ NAMED_SOURCE },
                              NAMED_FIXED | NAMED_WAY);
    for (size_t i = 0; i < sources->count && r == 0; i++)
        if (findings_is_shared(findings, sources->items[i]))
            r = findings_name(findings, sources->items[i], &(struct path_meaning){ NAMED_SOURCE },
                              access(sources->items[i], F_OK) == 0 ? NAMED_FIXED : 0);
    return r;
}

/* Follows each of `values` from `tree`. With no `tree`, only those that are absolute. */
static int follow_all(struct findings *findings, const char *owner, const char *tree, const struct strv *values,
                      const struct path_meaning *meaning)
{
    char real[PATH_MAX];
    int r = 0;

    for (size_t i = 0; i < values->count && r == 0; i++)
        if (!tree == (values->items[i][0] == '/'))
            r = follow(findings, owner, tree ? tree : "/", span_of(values->items[i]), meaning, real);
    return r;
}

static int follow_names(struct findings *findings, const char *owner, const char *tree, const struct git_names *names)
{
    int r = follow_all(findings, owner, tree, &names->folders, &control);

    if (r == 0)
        r = follow_all(findings, owner, tree, &names->programs, &program);
    return r == 0 && tree && names->is_partial ? findings_name(findings, tree, &any_hooks, 0) : r;
}

/* Guards each config, and sees to it that a change is noticed. Those in `git_dir` itself are guarded by their names. */
static int follow_configs(struct findings *findings, const char *owner, const char *git_dir, const struct strv *configs)
{
    char real[PATH_MAX];
    int r = 0;

    for (size_t i = 0; i < configs->count && r == 0; i++) {
        const char *path = configs->items[i];
        bool is_relative = git_dir && path_within(path, git_dir);
        const char *value = is_relative ? path_below(path, git_dir) : path;

        if (is_relative && span_among(span_of(value), "config config.worktree"))
            continue;
        r = follow(findings, owner, is_relative ? git_dir : "/", span_of(value), &git_config, real);
        if (r == 0 && real[0])
            r = rechecks_add(&findings->rechecks, real, owner);
    }
    return r;
}

static int read_config_in(struct findings *findings, const char *owner, const char *folder, const char *name,
                          struct git_names *names)
{
    char path[PATH_MAX], real[PATH_MAX];

    if (folder[0] != '/' || !path_join(path, folder, span_of(name)))
        return 0;

    int r = rechecks_add(&findings->rechecks, realpath(path, real) ? real : path, owner);
    return r < 0 ? r : git_names_read(names, path, caller_variable(findings, "HOME"), &findings->copies);
}

int findings_read_callers_config(struct findings *findings)
{
    const char *home = caller_variable(findings, "HOME");
    const char *const files[][2] = {
        { "/etc", "gitconfig" },
        { caller_variable(findings, "GIT_CONFIG_GLOBAL"), "" },
        { caller_variable(findings, "XDG_CONFIG_HOME"), "git/config" },
        { home, ".config/git/config" },
        { home, ".gitconfig" },
    };
    struct git_names *names = &findings->callers;
    int r = 0;

    git_names_free(names);
    for (size_t i = 0; i < COUNT(files) && r == 0; i++)
        r = read_config_in(findings, OWNER_CALLER, files[i][0], files[i][1], names);
    if (r < 0 || (r = follow_configs(findings, OWNER_CALLER, NULL, &names->configs)) < 0 ||
        (r = follow_names(findings, OWNER_CALLER, NULL, names)) < 0)
        return r;
    /* The user may yet run `git init` in a shared folder. */
    FOR_EACH (const struct path_share, share, findings->rules->shares, findings->rules->share_count)
        if (share->is_writable && (r = follow_names(findings, OWNER_CALLER, share->path, names)) < 0)
            return r;
    return 0;
}

static int keep_relative(struct findings *findings, const struct strv *values)
{
    AUTO_STRV struct strv added = { 0 };
    struct strv *kept = &findings->relative_names;

    for (size_t i = 0; i < values->count; i++)
        if (values->items[i][0] != '/' && !strv_sorted_has(kept, values->items[i]))
            strv_add(&added, span_of(values->items[i]));
    if (added.failed || !added.count)
        return added.failed ? -ENOMEM : 0;
    if (kept->count + added.count > NAMED_MAX_PATHS)
        return -E2BIG;

    int r = strv_add_all(kept, &added);
    strv_sort(kept);
    return r;
}

static int follow_in_tree(struct findings *findings, const char *owner, const char *tree, const struct git_names *names)
{
    int r = follow_names(findings, owner, tree, names);

    return r < 0 ? r : follow_names(findings, owner, tree, &findings->callers);
}

/* The index and the objects of a repository outside the shares say which files are as they were committed. */
static int ask_to_read(struct findings *findings, const char *entry, struct repository *repository)
{
    const char *paths[] = { entry, repository->dir, repository->common };
    bool is_own = strcmp(entry, repository->dir) == 0 && strcmp(entry, repository->common) == 0;
    int r = 0;

    if (!is_own && !git_is_linked_back(repository))
        return repository->shortage;
    for (size_t i = 0; i < COUNT(paths) && r == 0; i++)
        if (!findings_is_shared(findings, paths[i]))
            r = strv_add_once(findings->readable, paths[i]);
    return r;
}

static int visit_module(struct walk *walk, const struct walk_entry *entry)
{
    char path[PATH_MAX];

    if (entry->listed->type != DT_DIR || !span_copy(buf_span(&walk->path), path, sizeof(path)))
        return 0;

    /* A submodule's name may have slashes. Inside a repository, only "modules" leads to others. */
    bool is_in_repository = entry->folder->context, is_repository = path_exists_in(path, "config");
    if (is_in_repository && strcmp(entry->name, "modules") != 0)
        return 0;

    int r = is_repository ? findings_guard_work_tree(walk->context, path) : 0;
    if (r == 0 && (r = walk_descend(entry, is_repository && path_exists_in(path, "HEAD") ? walk : NULL)) == -EACCES)
        return 0;
    return r;
}

/* A share may be a part of the work tree whose repository is in `git_dir`, and have submodules' work trees in it. */
static int guard_unshared_modules(struct findings *findings, const char *git_dir)
{
    AUTO_WALK struct walk walk = { .visit = visit_module, .context = findings, .max_entries = NAMED_MAX_PATHS };

    buf_printf(&walk.path, "%s/modules", git_dir);

    AUTO_CLOSE int fd = tree_open_real(buf_string(&walk.path), O_RDONLY | O_DIRECTORY | O_NONBLOCK);
    if (fd < 0)
        return walk.path.failed ? -ENOMEM : errno_is_scarcity(-fd) ? fd : 0;
    return walk_tree(&walk, fd, -1, NULL);
}

int findings_read_repository(struct findings *findings, const char *folder, bool is_work_tree, struct strv *to_survey)
{
    AUTO_GIT_NAMES struct git_names names = { 0 };
    struct repository repository;
    char entry[PATH_MAX], real[PATH_MAX];
    int r;

    if (!path_join(entry, folder, span_of(is_work_tree ? ".git" : "")))
        return 0;
    if (!S_ISDIR(path_type(entry)) && (r = rechecks_add(&findings->rechecks, entry, folder)) < 0)
        return r;
    if (!git_open(entry, &repository))
        return repository.shortage;
    if (findings->readable && is_work_tree && (r = ask_to_read(findings, entry, &repository)) < 0)
        return r;
    /* Its submodules have their work trees here. */
    if (!findings_is_shared(findings, repository.dir))
        r = guard_unshared_modules(findings, repository.dir);
    else
        r = strcmp(entry, repository.dir) != 0 ? strv_add(to_survey, span_of(repository.dir)) : 0;
    if (r < 0)
        return r;

    bool has_common = strcmp(repository.dir, repository.common) != 0;
    names.is_partial =
        !has_common && !findings_is_shared(findings, repository.dir) && path_exists_in(repository.dir, "commondir");
    /* A commondir sets the folder's own config aside only until it is removed. */
    if ((r = read_config_in(findings, folder, repository.common, "config", &names)) < 0 ||
        (has_common && (r = read_config_in(findings, folder, repository.dir, "config", &names)) < 0) ||
        (r = read_config_in(findings, folder, repository.dir, "config.worktree", &names)) < 0 ||
        (r = follow_configs(findings, folder, repository.common, &names.configs)) < 0 ||
        (r = follow_names(findings, folder, NULL, &names)) < 0 || (r = keep_relative(findings, &names.folders)) < 0 ||
        (r = keep_relative(findings, &names.programs)) < 0 ||
        (r = follow_in_tree(findings, folder, folder, &names)) < 0)
        return r;
    for (size_t i = 0; i < names.trees.count && r == 0; i++)
        if (path_join(entry, repository.dir, span_of(names.trees.items[i])) && realpath(entry, real))
            r = follow_in_tree(findings, folder, real, &names);
    return r;
}

int findings_guard_work_tree(struct findings *findings, const char *git_dir)
{
    AUTO_GIT_NAMES struct git_names names = { 0 };
    char real[PATH_MAX];
    int r = read_config_in(findings, git_dir, git_dir, "config", &names);

    for (size_t i = 0; i < names.trees.count && r == 0; i++)
        r = follow(findings, git_dir, git_dir, span_of(names.trees.items[i]), &work_tree, real);
    return r;
}

int findings_expect_work_tree(struct findings *findings, const char *tree)
{
    return follow_names(findings, tree, tree, &findings->callers);
}
