#include "workspace/paths/survey.h"

#include "base/fd.h"
#include "base/listing.h"
#include "base/path.h"
#include "base/tree.h"

/* How far a guarded folder is looked into before its use, for links that lead out of it. */
#define LOOK_AHEAD_DEPTH 4
#define LARGE_FOLDER_ENTRIES 1024
/* A tool puts its marker into a folder as it makes the folder. */
#define MARKER_MAX_DELAY_NS (60 * 1000000000ULL)

struct folder_look {
    struct survey *survey;
    const char *path;
    struct path_place place;
    unsigned signs;
    size_t count;
};

/* Whether a folder may have links or configs that give other paths a meaning, though the guest never enters it. */
static bool is_worth_a_look(const struct path_place *place)
{
    if (place->flags & NAMED_HIDDEN)
        return false;
    if (place->area != AREA_NONE && !git_area_is_data(place->area))
        return place->area != AREA_HELD && place->area != AREA_KEPT;
    if (place->match.kinds & KIND_PACKAGES)
        return false;
    /* Tools keep their logins at the top of a hidden folder, and logs and caches below. */
    unsigned max_depth = place->match.kinds & KIND_HIDDEN ? 1 : LOOK_AHEAD_DEPTH;
    return (place->match.kinds_below & KINDS_GUARDED) || (place->guarded_depth && place->guarded_depth <= max_depth);
}

static int examine_link(struct findings *findings, const char *folder, const struct path_place *place,
                        const struct entry_name *name)
{
    struct path_place as_file = place_step(findings->matcher, place, name, false);
    struct path_place as_folder = place_step(findings->matcher, place, name, true);
    struct path_meaning meaning = { as_file.flags & (NAMED_CONTROL | NAMED_PROGRAM) };

    /* Some tools share a repository's data among work trees by links, and data is not obeyed. */
    if (place->area != AREA_NONE && !git_area_is_data(as_folder.area) &&
        git_area_writing(place->area, name->given, name->folded, S_IFREG) != WRITING_THROUGH)
        meaning.flags |= NAMED_CONTROL;
    as_file.match.kinds &= ~(unsigned)KIND_DRAFT;
    as_folder.match.kinds &= ~(unsigned)KIND_DRAFT;

    bool is_guarded = path_match_merge(&meaning.as_file, &as_file.match);
    is_guarded |= path_match_merge(&meaning.as_folder, &as_folder.match);
    return is_guarded || meaning.flags ? findings_follow_link(findings, folder, name->given.data, &meaning) : 0;
}

/* `type` is a DT_ value. */
static int examine(struct survey *survey, const char *folder, const struct path_place *place,
                   const struct entry_name *name, unsigned type)
{
    struct findings *findings = &survey->findings;
    char path[PATH_MAX];

    if (type == DT_LNK)
        return examine_link(findings, folder, place, name);

    struct path_place own = place_step(findings->matcher, place, name, type == DT_DIR);
    if (type == DT_DIR)
        return is_worth_a_look(&own) && path_join(path, folder, name->given) ? strv_add(&survey->queue, span_of(path))
                                                                             : 0;

    bool is_control = (own.match.kinds & KIND_CONTROL) || (own.flags & (NAMED_CONTROL | NAMED_PROGRAM)) ||
                      git_area_writing(place->area, name->given, name->folded, S_IFREG) != WRITING_THROUGH;
    if (place->flags & NAMED_HIDDEN)
        own.flags &= ~(unsigned)NAMED_HIDDEN;
    if (!is_control && !(own.match.kinds & KINDS_GUARDED) && !(own.flags & (NAMED_SOURCE | NAMED_HIDDEN)))
        return 0;
    return path_join(path, folder, name->given) ? findings_mark(findings, path, &own, is_control) : 0;
}

static int visit_listed(void *context, const char *listed, unsigned char type)
{
    struct folder_look *look = context;
    struct entry_name name;
    struct stat status;
    char path[PATH_MAX];

    entry_name_set(&name, span_of(listed));
    if (type == DT_UNKNOWN && path_join(path, look->path, name.given)) {
        if (lstat(path, &status) < 0)
            return errno == ENOENT ? 0 : -errno;
        type = (unsigned char)IFTODT(status.st_mode);
    }
    look->count++;
    look->signs |= git_sign_of(name.folded, type == DT_DIR);
    return examine(look->survey, look->path, &look->place, &name, type);
}

static unsigned probe_sign(const char *folder, struct span name)
{
    struct folded_name folded;
    struct stat status;
    char path[PATH_MAX];

    if (!path_join(path, folder, name) || lstat(path, &status) < 0)
        return 0;
    return git_sign_of(name_fold(name, &folded), S_ISDIR(status.st_mode));
}

unsigned survey_probe_signs(const char *folder)
{
    unsigned signs = probe_sign(folder, SPAN(".git")) | probe_sign(folder, SPAN("HEAD"));

    signs |= probe_sign(folder, SPAN("objects"));
    if (signs & (SIGN_HEAD | SIGN_OBJECTS))
        FOR_EACH_PART (name, SPAN("refs commondir worktrees"), ' ')
            signs |= probe_sign(folder, name);
    else
        signs |= probe_sign(folder, SPAN("commondir"));
    return signs;
}

/* A marker that a guest has added would keep the user's work from being saved. */
static bool has_marker(const struct findings *findings, int fd, const char *marker)
{
    uint64_t marker_ns = file_birth_ns(fd, marker);

    return marker_ns && marker_ns < findings->start_ns && marker_ns < file_birth_ns(fd, "") + MARKER_MAX_DELAY_NS;
}

static bool is_hidden(const struct findings *findings, const char *path)
{
    for (size_t i = 0; i < findings->rules->hidden.count; i++)
        if (path_within(path, findings->rules->hidden.items[i]))
            return true;
    return false;
}

/* For a folder in .git/worktrees: 1 if the guest cannot see its work tree, and so would prune it; 0; or an errno. */
static int is_unseen_work_tree(struct findings *findings, const char *folder)
{
    AUTO_BUF struct buf text = { 0 };
    char path[PATH_MAX], real[PATH_MAX];
    int r;

    if (!path_join(path, folder, SPAN("gitdir")))
        return 0;
    if ((r = rechecks_add(&findings->rechecks, path, folder)) < 0)
        return r;
    if ((r = file_read(AT_FDCWD, path, &text, PATH_MAX)) < 0)
        return errno_is_scarcity(-r) ? r : r != -ENOENT;
    if (!span_trim(buf_span(&text)).len || !path_join(path, folder, span_trim(buf_span(&text))))
        return 0;
    r = path_walk(path, real, NULL, NULL);
    return errno_is_scarcity(-r) ? r : !findings_is_shared(findings, real) || is_hidden(findings, real);
}

/* Lists a shared folder. The host may have none there, if it is held or in a layer. */
static int list_folder(struct survey *survey, struct known_folder *folder, const char *path,
                       const struct path_place *place, struct folder_facts *facts)
{
    struct findings *findings = &survey->findings;
    struct folder_look look = { survey, path, *place };
    struct stat status;
    int r = is_worth_a_look(place) ? rechecks_add(&findings->rechecks, path, path) : 0;
    AUTO_CLOSE int fd = r < 0 ? r : tree_open_real(path, O_RDONLY | O_DIRECTORY | O_NONBLOCK);

    /* Another user's folder may be open only to those who know a name in it, and no guest can change that. */
    if (fd == -EACCES && lstat(path, &status) == 0 && status.st_uid != geteuid()) {
        facts->signs = survey_probe_signs(path);
        return 0;
    }
    if (fd < 0)
        return fd == -ENOENT || fd == -ENOTDIR || fd == -ELOOP ? 0 : fd;
    place_settle(findings->matcher, &look.place, facts);
    if ((r = listing_visit(fd, visit_listed, &look)) < 0)
        return r;
    facts->signs = look.signs;
    facts->has_marker = place->match.marker && has_marker(findings, fd, place->match.marker);
    folder->is_large = look.count > LARGE_FOLDER_ENTRIES;
    if (git_area_settle(place->area, look.signs) == look.place.area)
        return 0;

    /* The folder has turned out to be a repository, where the same entries mean more. */
    place_settle(findings->matcher, &look.place, facts);
    if ((r = rechecks_add(&findings->rechecks, path, path)) < 0)
        return r;
    return lseek(fd, 0, SEEK_SET) < 0 ? -errno : listing_visit(fd, visit_listed, &look);
}

static bool is_in_worktrees(const char *path, const struct path_place *place)
{
    size_t len = (size_t)(path_base(path) - path);

    return place->area == AREA_REPOSITORY && span_ends(span_make(path, len), "/worktrees/");
}

static int look_into(struct survey *survey, struct known_folder *folder, const char *path,
                     const struct path_place *place)
{
    struct findings *findings = &survey->findings;
    struct folder_facts facts = { 0 };
    int r = 0;

    if (place->is_shared && !survey->has_followed_home && (r = findings_follow_home(findings)) == 0)
        survey->has_followed_home = true;
    if (!place->is_shared)
        facts.signs = survey_probe_signs(path);
    else if (r == 0 && !(place->flags & NAMED_HIDDEN))
        r = list_folder(survey, folder, path, place, &facts);
    if (r == 0 && is_in_worktrees(path, place) && (r = is_unseen_work_tree(findings, path)) > 0)
        facts.is_unseen_work_tree = true;

    /* A ".git" is read with its work tree, from which its config's paths start. */
    bool is_repository = git_signs_make_repository(facts.signs) && strcmp(path_base(path), ".git") != 0;
    if (r < 0 ||
        ((facts.signs & SIGN_DOT_GIT) && (r = findings_read_repository(findings, path, true, &survey->queue)) < 0) ||
        (is_repository && (r = findings_read_repository(findings, path, false, &survey->queue)) < 0))
        return r;
    /* A submodule's config can come through before the rest of its repository. */
    if ((is_repository || place->area == AREA_MODULE) && (r = findings_guard_work_tree(findings, path)) < 0)
        return r;
    if (git_area_settle(place->area, facts.signs) != git_area_settle(place->area, folder->facts.signs) ||
        ((facts.signs ^ folder->facts.signs) & SIGN_DOT_GIT) || facts.has_marker != folder->facts.has_marker ||
        facts.is_unseen_work_tree != folder->facts.is_unseen_work_tree)
        findings->generation++;
    folder->facts = facts;
    folder->is_listed = true;
    return 0;
}

/* Gives `folder`, at `path`, its place. `parent` is NULL for the root. */
static int refresh(struct survey *survey, const struct known_folder *parent, struct known_folder *folder,
                   const char *path)
{
    struct findings *findings = &survey->findings;
    struct path_place place = { .named = &findings->named.root, .flags = findings->named.root.meaning.flags };
    struct entry_name name;
    int r;

    if (parent) {
        entry_name_set(&name, span_of(folder->node.name));
        place = place_step(findings->matcher, &parent->place, &name, true);
    }
    place.is_shared = place.is_shared || findings_is_shared(findings, path);
    if (strcmp(path, findings->home) == 0)
        path_match_assume(findings->matcher, &place.match, "~");
    if (!folder->is_listed && (r = look_into(survey, folder, path, &place)) < 0)
        return r;
    place_settle(findings->matcher, &place, &folder->facts);
    folder->place = place;
    return 0;
}

/* Goes from the root down to `path`, and looks into each folder that is not known. Frees no folder. */
static int descend(struct survey *survey, const char *path, struct known_folder **out)
{
    uint64_t generation = survey->findings.generation;
    struct known_folder *parent = NULL, *folder = &survey->root;
    struct span rest = span_of(path + 1);
    char prefix[PATH_MAX];
    int r;

    for (size_t len = 1;;) {
        if (!folder->is_listed || folder->generation != generation) {
            if (!span_copy(span_make(path, len), prefix, sizeof(prefix)))
                return -ENAMETOOLONG;
            if ((r = refresh(survey, parent, folder, prefix)) < 0)
                return r;
            folder->generation = generation;
        }
        if (!rest.len)
            break;

        struct span name = span_next(&rest, '/');
        len = (size_t)(name.data + name.len - path);
        parent = folder;
        if (!(folder = name_tree_find(&parent->node, name))) {
            if (!(folder = name_tree_add(&parent->node, name, sizeof(*folder))))
                return -ENOMEM;
            survey->folder_count++;
        }
    }
    *out = folder;
    return 0;
}

static struct known_folder *find_folder(struct survey *survey, struct span path)
{
    struct known_folder *folder = &survey->root;

    for (struct span rest = span_skip(path, 1); folder && rest.len;)
        folder = name_tree_find(&folder->node, span_next(&rest, '/'));
    return folder;
}

void survey_forget(struct survey *survey, const char *folder)
{
    struct span above = span_of(folder), name = span_take_last(&above, '/');
    struct known_folder *parent = find_folder(survey, above);

    if (!name.len) {
        survey->folder_count -= name_tree_prune(&survey->root.node, NULL);
        survey->root.is_listed = false;
    } else if (parent) {
        survey->folder_count -= name_tree_remove(&parent->node, name);
    }
}

static int queue_again(struct survey *survey, const char *path)
{
    struct known_folder *folder = find_folder(survey, span_of(path));

    if (folder)
        folder->is_listed = false;
    return strv_add(&survey->queue, span_of(path));
}

static int run_rechecks(struct survey *survey)
{
    AUTO_STRV struct strv owners = { 0 };
    struct findings *findings = &survey->findings;
    int r = rechecks_run(&findings->rechecks, false, &owners);

    /* The caller's config counts in every repository. */
    if (r == 0 && strv_has(&owners, OWNER_CALLER) && (r = rechecks_run(&findings->rechecks, true, &owners)) == 0)
        r = findings_read_callers_config(findings);
    for (size_t i = 0; i < owners.count && r == 0; i++) {
        if (owners.items[i][0] != '/')
            continue;
        if (access(owners.items[i], F_OK) < 0 && (errno == ENOENT || errno == ENOTDIR))
            survey_forget(survey, owners.items[i]);
        else
            r = queue_again(survey, owners.items[i]);
    }
    return r;
}

/* Looks into the folders that wait, and into those that they add. */
static int work_off_queue(struct survey *survey)
{
    struct strv *stale = &survey->findings.stale_folders;
    struct known_folder *folder;
    int r = 0;

    while (r == 0 && (survey->queue.count || stale->count)) {
        AUTO_STRV struct strv batch = survey->queue;

        survey->queue = (struct strv){ 0 };
        for (size_t i = 0; i < stale->count; i++)
            survey_forget(survey, stale->items[i]);
        r = strv_add_all(&batch, stale);
        strv_free(stale);
        /* What cannot be listed fails when it is used. The guest, with no more rights, finds no link there either. */
        for (size_t i = 0; i < batch.count && r == 0; i++)
            if ((r = descend(survey, batch.items[i], &folder)) == -EACCES)
                r = 0;
    }
    return r;
}

static bool is_costly(const struct name_node *node)
{
    const struct known_folder *folder = (const struct known_folder *)node;

    return folder->is_large || (folder->facts.signs & SIGN_DOT_GIT);
}

static int enter_known(struct survey *survey, const char *path, struct known_folder **out)
{
    uint64_t generation;
    int r;

    if (survey->folder_count > SURVEY_MAX_FOLDERS) {
        survey->folder_count -= name_tree_prune(&survey->root.node, is_costly);
        if (survey->folder_count > SURVEY_MAX_FOLDERS / 2)
            survey_forget(survey, "/");
    }
    /* What one folder names may change the place of any other. */
    for (r = run_rechecks(survey); r == 0 && (r = work_off_queue(survey)) == 0;) {
        generation = survey->findings.generation;
        if ((r = descend(survey, path, out)) == -EACCES || r == -ENAMETOOLONG)
            return r;
        if (r == 0 && generation == survey->findings.generation && !survey->queue.count)
            return 0;
    }
    /* No folder may count as known while what it led to is not. */
    strv_free(&survey->queue);
    survey_forget(survey, "/");
    return error_code(r);
}

int survey_enter(struct survey *survey, const char *folder, struct path_place *out)
{
    struct known_folder *known;
    int r = enter_known(survey, folder, &known);

    if (r == 0)
        *out = known->place;
    return r;
}

static int note_sign(struct survey *survey, struct known_folder *folder, const char *path,
                     const struct entry_name *name)
{
    unsigned sign = git_sign_of(name->folded, false), before = folder->facts.signs;
    unsigned signs = (before & ~sign) | (sign & (probe_sign(path, name->given) | survey_probe_signs(path)));

    if (git_signs_make_repository(signs) != git_signs_make_repository(before) ||
        (folder->place.area == AREA_MODULE && (signs & SIGN_HEAD)))
        return queue_again(survey, path);
    folder->place.signs = folder->facts.signs = signs;
    survey->findings.generation += ((signs ^ before) & SIGN_DOT_GIT) != 0;
    return sign & signs & SIGN_DOT_GIT ? findings_read_repository(&survey->findings, path, true, &survey->queue) : 0;
}

int survey_note_change(struct survey *survey, const char *path)
{
    struct known_folder *folder;
    struct entry_name name;
    struct stat status;
    char parent[PATH_MAX];
    int r;

    survey_forget(survey, path);
    if (!path_parent(parent, path))
        return 0;
    if ((r = enter_known(survey, parent, &folder)) < 0)
        return r;
    entry_name_set(&name, span_of(path_base(path)));
    if (git_sign_of(name.folded, false) && (r = note_sign(survey, folder, parent, &name)) < 0)
        return r;

    const struct path_place *place = &folder->place;
    struct path_place as_file = place_step(survey->findings.matcher, place, &name, false);
    struct path_place as_folder = place_step(survey->findings.matcher, place, &name, true);
    enum path_writing writing = git_area_writing(place->area, name.given, name.folded, S_IFREG);
    if ((writing != WRITING_THROUGH && !span_ends(name.given, ".lock")) || (as_file.flags & NAMED_PROGRAM))
        rechecks_hasten(&survey->findings.rechecks);
    if (writing == WRITING_THROUGH && !((as_file.match.kinds | as_folder.match.kinds) & KINDS_GUARDED) &&
        !(as_folder.match.kinds_below & KINDS_GUARDED) && !(as_file.flags & ~(unsigned)(NAMED_FIXED | NAMED_ANY_HOOKS)))
        return 0;
    if (lstat(path, &status) < 0)
        return errno_is_scarcity(errno) ? -errno : 0;
    return examine(survey, parent, place, &name, IFTODT(status.st_mode));
}

int survey_open(struct survey *survey, const struct path_rules *rules, struct strv *readable)
{
    struct findings *findings = &survey->findings;
    struct known_folder *folder;
    char parent[PATH_MAX];
    int r = findings_open(findings, rules);

    findings->readable = readable;
    findings->copies.takes_more = true;
    if (r == 0 && (r = findings_add_rules(findings)) == 0)
        r = findings_read_callers_config(findings);
    /* No shared folder is listed yet, so that a start takes as long whatever it has. */
    FOR_EACH (const struct path_share, share, rules->shares, rules->share_count) {
        if (r == 0 && path_parent(parent, share->path) && !findings_is_shared(findings, parent))
            r = descend(survey, parent, &folder);
        if (r == 0 && probe_sign(share->path, SPAN(".git")))
            r = findings_read_repository(findings, share->path, true, &survey->queue);
    }
    findings->readable = NULL;
    findings->copies.takes_more = false;
    return r;
}

void survey_free(struct survey *survey)
{
    survey_forget(survey, "/");
    strv_free(&survey->queue);
    findings_free(&survey->findings);
}
