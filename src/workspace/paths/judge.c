#include "workspace/paths/judge.h"

#include "base/fd.h"
#include "base/path.h"
#include "workspace/git/blob.h"
#include "workspace/paths/folder_move.h"
#include "workspace/paths/key_head.h"
#include "workspace/paths/planting.h"

struct judge {
    struct survey survey;
    struct git_indexes *indexes;
    int failure; /* of following a file, after which no verdict can be trusted */
};

/* A path, with its folder's place and its own. */
struct located {
    char parent[PATH_MAX];
    struct entry_name name;
    struct path_place folder, own;
};

int judge_open(const struct path_rules *rules, struct strv *readable, struct judge **out, struct error *error)
{
    struct judge *judge = calloc(1, sizeof(*judge));
    int r;

    if (!judge)
        return error_memory(error);
    if ((r = survey_open(&judge->survey, rules, readable)) < 0 || (r = git_indexes_open(&judge->indexes)) < 0) {
        judge_free(judge);
        if (r == -E2BIG || r == -EFBIG)
            return error_report(error, r, "git's config is too large to find what it names; make it smaller");
        return error_set(error, r, "find what to guard in the shared folders%s",
                         r == -ENOMEM            ? "; free some memory"
                         : errno_is_scarcity(-r) ? "; raise the limit of open files"
                                                 : "");
    }
    *out = judge;
    return 0;
}

void judge_free(struct judge *judge)
{
    if (!judge)
        return;
    survey_free(&judge->survey);
    if (judge->indexes)
        git_indexes_free(judge->indexes);
    free(judge);
}

int judge_marks_fd(const struct judge *judge)
{
    return judge->survey.findings.marks.folder_fd;
}

uint64_t judge_generation(const struct judge *judge)
{
    return judge->survey.findings.generation;
}

int judge_set_rules(struct judge *judge, const struct path_rules *rules)
{
    judge->survey.findings.rules = rules;
    judge->survey.findings.generation++;
    return findings_add_rules(&judge->survey.findings);
}

static const struct path_rules *rules_of(const struct judge *judge)
{
    return judge->survey.findings.rules;
}

static const struct spec_stand_in *find_source(const struct path_rules *rules, const char *path)
{
    const struct spec_stand_in *found = NULL;

    FOR_EACH (const struct spec_stand_in, source, rules->sources, rules->source_count)
        if (path_within(path, source->path) && (!found || buf_len(&source->content)))
            found = source;
    return found;
}

static bool is_shown(const struct path_rules *rules, const char *path)
{
    for (size_t i = 0; i < rules->shown.count; i++)
        if (path_within(path, rules->shown.items[i]))
            return !find_source(rules, path);
    return false;
}

static bool leads_to_shown(const struct path_rules *rules, const char *folder)
{
    for (size_t i = 0; i < rules->shown.count; i++)
        if (path_within(rules->shown.items[i], folder))
            return true;
    return false;
}

static bool is_writable(const struct path_rules *rules, const char *path)
{
    FOR_EACH (const struct path_share, share, rules->shares, rules->share_count)
        if (share->is_writable && path_within(path, share->path))
            return true;
    return false;
}

static int locate(struct judge *judge, const char *path, bool is_folder, struct located *out)
{
    int r;

    if (path[0] != '/')
        return -EINVAL;
    if (!span_copy(span_of(path), out->parent, sizeof(out->parent)))
        return -ENAMETOOLONG;
    path_up(out->parent);
    if (judge->failure < 0)
        return judge->failure;
    if ((r = survey_enter(&judge->survey, out->parent, &out->folder)) < 0)
        return r;
    entry_name_set(&out->name, span_of(path_base(path)));
    out->own = place_step(judge->survey.findings.matcher, &out->folder, &out->name, is_folder);
    return 0;
}

/* What is to stay with a file's new name, as an editor that saves it puts another file there. */
static struct path_meaning lasting_meaning(const struct path_place *place)
{
    struct path_meaning meaning = { place->flags & (NAMED_HIDDEN | NAMED_SOURCE) };
    unsigned kinds = place->match.kinds;

    if (kinds & (KINDS_SECRET | KIND_HIDDEN))
        meaning.as_file = (struct path_match){ kinds & KIND_STATE ? KIND_STATE : KIND_CREDENTIAL, place->match.format };
    return meaning;
}

/* Adds to `own` what the file was under other names, and marks it as what it is under this one. */
static int recognise(struct judge *judge, const char *path, const struct stat *host, struct path_place *own)
{
    struct findings *findings = &judge->survey.findings;
    struct file_mark mark;
    int r = marks_find(&findings->marks, path, host, &mark);

    if (r < 0)
        return r;

    bool is_secret = own->match.kinds & KINDS_SECRET, was_secret = mark.kinds & (MARK_CREDENTIAL | MARK_STATE);
    struct path_meaning found = {
        ((mark.kinds & MARK_HIDDEN ? NAMED_HIDDEN : 0) | (mark.kinds & MARK_SOURCE ? NAMED_SOURCE : 0)) & ~own->flags
    };
    if (was_secret && !is_secret)
        found.as_file = (struct path_match){ mark.kinds & MARK_STATE ? KIND_STATE : KIND_CREDENTIAL, mark.format };
    place_add_meaning(own, &found, false);
    own->flags |= mark.kinds & MARK_CONTROL ? NAMED_PROGRAM : 0;

    bool is_renamed = found.flags || found.as_file.kinds;
    if (is_renamed && (r = findings_name(findings, path, &found, found.flags ? NAMED_FIXED : 0)) < 0)
        return r;

    bool is_unmarked = (is_secret && !was_secret) || ((own->flags & NAMED_SOURCE) && !(mark.kinds & MARK_SOURCE));
    return S_ISREG(host->st_mode) && (is_renamed || is_unmarked) ? findings_mark(findings, path, own, false) : 0;
}

/* 1 if the file is as git's index has it, 0 if not, or a negative errno. */
static int is_as_committed(struct judge *judge, const char *path)
{
    AUTO_BUF struct buf content = { 0 };
    struct git_blob blob;
    int r = git_blob_find(judge->indexes, rules_of(judge), path, &blob);

    if (r <= 0)
        return r;
    r = file_read(AT_FDCWD, path, &content, STAND_IN_MAX_BYTES);
    return errno_is_scarcity(-r) ? r : r == 0 && git_blob_is(&blob, buf_span(&content));
}

static int hide_rotated(struct judge *judge, const char *path, const struct stat *host, struct located *at)
{
    const struct strv *files = &rules_of(judge)->audit_files;
    char folder[PATH_MAX];

    for (size_t i = 0; i < files->count; i++) {
        if (!path_parent(folder, files->items[i]) || strcmp(folder, at->parent) != 0 ||
            !name_is_rotated(at->name.given, path_base(files->items[i])))
            continue;

        /* A manual page may be called audit.1. */
        int r = host && S_ISREG(host->st_mode) ? is_as_committed(judge, path) : 0;
        at->own.flags |= r == 0 ? NAMED_HIDDEN : 0;
        return MIN(r, 0);
    }
    return 0;
}

static int stop_at_link(void *context, const char *component, const struct stat *status)
{
    (void)context;
    (void)component;
    return S_ISLNK(status->st_mode) ? -ELOOP : 0;
}

/* 1 if `tree` has an unguarded file at one of `names`, which git would obey in a work tree; 0; or a negative errno. */
static int has_unguarded(struct judge *judge, const char *tree, const struct strv *names)
{
    char path[PATH_MAX], real[PATH_MAX];
    struct located at;
    struct stat status;
    int r;

    for (size_t i = 0; i < names->count; i++) {
        if (names->items[i][0] == '/' || !path_join(path, tree, span_of(names->items[i])))
            continue;
        /* A link on the way counts in the file's stead, as it may lead to one that is written later. */
        if (((r = path_walk(path, real, stop_at_link, NULL)) < 0 && r != -ELOOP) || lstat(real, &status) < 0) {
            if (errno_is_scarcity(-r))
                return r;
            continue;
        }
        if (!is_writable(rules_of(judge), real))
            continue;
        if ((r = locate(judge, real, S_ISDIR(status.st_mode), &at)) < 0)
            return r;
        if (place_verdict(judge->survey.findings.matcher, &at.folder, &at.own, &at.name, status.st_mode, false)
                .writing == WRITING_THROUGH)
            return 1;
    }
    return 0;
}

/* Holds an entry that would make git obey what its folder has already. */
static int judge_new_sign(struct judge *judge, const struct located *at, mode_t mode, struct path_verdict *out)
{
    const struct findings *findings = &judge->survey.findings;
    unsigned sign = git_sign_of(at->name.folded, S_ISDIR(mode));
    int r;

    if (!sign || out->writing >= WRITING_HELD || at->folder.area == AREA_REPOSITORY || at->folder.area == AREA_MODULE)
        return 0;
    if (sign == SIGN_DOT_GIT) {
        if ((r = has_unguarded(judge, at->parent, &findings->callers.folders)) == 0 &&
            (r = has_unguarded(judge, at->parent, &findings->callers.programs)) == 0 && !S_ISDIR(mode))
            r = has_unguarded(judge, at->parent, &findings->relative_names);
    } else if (git_signs_make_repository(sign | at->folder.signs | survey_probe_signs(at->parent))) {
        out->writing = git_area_writing(AREA_REPOSITORY, at->name.given, at->name.folded, mode);
        r = planting_find(findings->rules, at->parent);
    } else {
        return 0;
    }
    if (r > 0)
        out->writing = WRITING_HELD;
    return MIN(r, 0);
}

/* The caller's own core.hooksPath, if it is relative, will count in any folder where the user runs `git init`. */
static bool may_have_callers_hooks(const struct judge *judge, const char *folder)
{
    const struct strv *paths = &judge->survey.findings.callers.folders;
    struct span whole = span_of(folder);
    char ending[PATH_MAX];

    for (size_t i = 0; i < paths->count; i++)
        if (paths->items[i][0] != '/' && path_join(ending, "/", span_of(paths->items[i])) &&
            whole.len >= strlen(ending) && span_is_nocase(span_skip(whole, whole.len - strlen(ending)), ending))
            return true;
    return false;
}

int judge_path(struct judge *judge, const char *path, mode_t mode, const struct stat *host, struct path_verdict *out)
{
    const struct path_matcher *matcher = judge->survey.findings.matcher;
    const struct path_rules *rules = rules_of(judge);
    struct path_place inside;
    struct located at;
    int r;

    *out = (struct path_verdict){ READING_HIDDEN, .writing = WRITING_REFUSED };
    if (host && !(mode & S_IFMT))
        mode |= host->st_mode & S_IFMT;
    if (host && S_ISREG(host->st_mode) && S_ISREG(mode))
        mode |= host->st_mode & (S_ISUID | S_ISGID);
    if ((r = locate(judge, path, S_ISDIR(mode), &at)) < 0 || (host && (r = recognise(judge, path, host, &at.own)) < 0))
        return r;
    if ((at.folder.flags & NAMED_AUDIT_FOLDER) && !S_ISDIR(mode) && (r = hide_rotated(judge, path, host, &at)) < 0)
        return r;
    if (may_have_callers_hooks(judge, at.parent))
        at.own.flags |= NAMED_ANY_HOOKS;
    if (at.folder.area == AREA_WORKTREES && S_ISDIR(mode)) {
        if ((r = survey_enter(&judge->survey, path, &inside)) < 0)
            return r;
        at.own.must_stay = inside.must_stay;
    }

    bool shows = is_shown(rules, path) || (S_ISDIR(mode) && leads_to_shown(rules, path));
    bool changes_type = host && ((host->st_mode ^ mode) & S_IFMT);
    struct path_verdict verdict = place_verdict(matcher, &at.folder, &at.own, &at.name, mode, shows);
    if (changes_type) {
        /* What is there now has to go. */
        struct path_place former = place_step(matcher, &at.folder, &at.name, S_ISDIR(host->st_mode));
        enum path_writing removal = place_verdict(matcher, &at.folder, &former, &at.name, host->st_mode, shows).writing;

        verdict.writing = MAX(verdict.writing, removal);
    }
    if (!is_writable(rules, path))
        verdict.writing = WRITING_REFUSED;
    if ((!host || changes_type) && (r = judge_new_sign(judge, &at, mode, &verdict)) < 0)
        return r;
    *out = verdict;
    return 0;
}

void judge_head(struct span head, struct path_verdict *verdict)
{
    enum stand_in_format format;

    if (verdict->reading == READING_PLAIN && !verdict->is_shown &&
        key_head_find(span_head(head, JUDGE_HEAD_BYTES), head.len >= JUDGE_HEAD_BYTES, &format)) {
        verdict->reading = READING_CREDENTIAL;
        verdict->format = format;
    }
}

static int make_stand_in(const struct judge *judge, const char *path, enum stand_in_format format, struct span content,
                         const struct value_mask *values, struct stand_in *out)
{
    const struct path_rules *rules = rules_of(judge);
    AUTO_BUF struct buf seed = { 0 };

    buf_add(&seed, span_make(rules->salt, sizeof(rules->salt)));
    buf_add_string(&seed, path);
    return seed.failed ? -ENOMEM : stand_in_make(format, content, values, buf_span(&seed), out);
}

static int stand_in_for_source(const struct judge *judge, const char *path, enum stand_in_format format,
                               struct span content, const struct value_mask *values, struct stand_in *out)
{
    const struct spec_stand_in *source = find_source(rules_of(judge), path);
    bool is_given = source && buf_len(&source->content);
    int r = is_given ? 0 : make_stand_in(judge, path, format & ~(unsigned)FORMAT_MOSTLY_SETTINGS, content, values, out);

    if (r != 0 || (r = stand_in_mask(content, values, out)) < 0)
        return r;
    if (is_given && !span_equal(buf_span(&out->content), buf_span(&source->content))) {
        buf_clear(&out->content);
        buf_add(&out->content, buf_span(&source->content));
        out->is_lossy = true;
    }
    return out->content.failed ? -ENOMEM : 1;
}

/* Puts the blob in the place of the stand-in `out`, so that the guest's git finds the file unchanged. */
static int prefer_blob(const struct git_blob *blob, const struct value_mask *values, struct stand_in *out)
{
    AUTO_BUF struct buf committed = { 0 };
    int r = git_blob_read(blob, STAND_IN_MAX_BYTES, &committed);

    /* An empty blob is what `git add -N` leaves. */
    if (r < 0 || !buf_len(&committed) || span_equal(buf_span(&committed), buf_span(&out->content)))
        return errno_is_scarcity(-r) ? r : 1;
    stand_in_free(out);
    *out = (struct stand_in){ .is_lossy = true };
    r = stand_in_mask(buf_span(&committed), values, out);
    value_swaps_free(&out->swaps);
    return r < 0 ? r : 1;
}

int judge_content(struct judge *judge, const char *path, const struct stat *host, const struct path_verdict *verdict,
                  struct span content, const struct value_mask *values, struct stand_in *out)
{
    struct git_blob blob;
    int r;

    (void)host;
    if (verdict->is_source)
        r = stand_in_for_source(judge, path, verdict->format, content, values, out);
    else if ((r = make_stand_in(judge, path, verdict->format, content, values, out)) > 0 &&
             (r = git_blob_find(judge->indexes, rules_of(judge), path, &blob)) >= 0)
        r = r == 0 ? 1 : git_blob_is(&blob, content) ? 0 : prefer_blob(&blob, values, out);
    if (r <= 0) {
        stand_in_free(out);
        *out = (struct stand_in){ 0 };
    }
    return r;
}

static int locate_end(struct judge *judge, const char *path, struct move_end *out)
{
    struct located at;
    int r = locate(judge, path, true, &at);

    if (r == 0)
        *out = (struct move_end){ path, at.own, is_shown(rules_of(judge), path) };
    return r;
}

int judge_folder_move(struct judge *judge, const char *from, const char *to)
{
    struct path_verdict leaving, arriving;
    struct move_end source, target;
    struct path_place inside;
    struct stat status;
    int r;

    if ((r = judge_path(judge, from, S_IFDIR, lstat(from, &status) == 0 ? &status : NULL, &leaving)) < 0 ||
        (r = judge_path(judge, to, S_IFDIR, NULL, &arriving)) < 0)
        return r;
    if (leaving.writing != WRITING_THROUGH || arriving.writing != WRITING_THROUGH || leaving.must_stay ||
        arriving.must_stay)
        return -EXDEV;
    /* For the links and the config that it has. A folder that cannot be listed may still be renamed. */
    if (!leaving.is_rebuilt && (r = survey_enter(&judge->survey, from, &inside)) < 0 && r != -EACCES)
        return r;
    if ((r = locate_end(judge, from, &source)) < 0 || (r = locate_end(judge, to, &target)) < 0)
        return r;
    return folder_move_check(&judge->survey.findings, &source, &target);
}

void judge_note_change(struct judge *judge, const char *path)
{
    char parent[PATH_MAX];

    if (path[0] == '/' && survey_note_change(&judge->survey, path) < 0 && path_parent(parent, path))
        survey_forget(&judge->survey, parent);
}

static int follow_folder(struct judge *judge, const char *from, const char *to)
{
    struct findings *findings = &judge->survey.findings;
    struct move_end source, target;
    int r;

    if ((r = locate_end(judge, from, &source)) < 0 || (r = locate_end(judge, to, &target)) < 0)
        return r;
    if (source.place.flags & NAMED_HIDDEN)
        return findings_name(findings, to, &(struct path_meaning){ NAMED_HIDDEN }, NAMED_FIXED | NAMED_WAY);
    return folder_move_follow(findings, &source, &target);
}

static int follow_file(struct judge *judge, const char *from, const char *to, const struct stat *status)
{
    struct findings *findings = &judge->survey.findings;
    struct located source, target;
    int r;

    if ((r = locate(judge, from, false, &source)) < 0 || (r = locate(judge, to, false, &target)) < 0)
        return r;

    /* A key is known by its start, except in a package. */
    struct path_match *match = &source.own.match;
    if ((target.folder.match.kinds & ~source.folder.match.kinds & KIND_PACKAGES) && !(match->kinds & KINDS_GUARDED)) {
        if (errno_is_scarcity(-(r = file_starts_as_key(AT_FDCWD, to, &match->format))))
            return r;
        match->kinds |= r > 0 ? KIND_KEY : 0;
    }

    struct path_meaning meaning = lasting_meaning(&source.own);
    bool is_control =
        status->st_nlink > 1 &&
        place_verdict(findings->matcher, &source.folder, &source.own, &source.name, S_IFREG, true).writing ==
            WRITING_HELD;
    if ((r = findings_mark(findings, to, &source.own, is_control)) < 0)
        return r;
    if (!(meaning.flags & ~target.own.flags) && (!meaning.as_file.kinds || (target.own.match.kinds & KINDS_SECRET)))
        return 0;
    return findings_name(findings, to, &meaning, meaning.flags ? NAMED_FIXED : 0);
}

void judge_note_move(struct judge *judge, const char *from, const char *to)
{
    struct stat status;
    int r = 0;

    if (to) {
        /* A file that has moved on already takes its meaning along from here. */
        if (lstat(to, &status) < 0)
            status = (struct stat){ .st_mode = S_IFREG };
        if (S_ISDIR(status.st_mode))
            r = follow_folder(judge, from, to);
        else if (S_ISREG(status.st_mode))
            r = follow_file(judge, from, to, &status);
    }
    /* Otherwise a folder on the way is out of reach, for the guest too. */
    if (errno_is_scarcity(-r) || r == -E2BIG)
        judge->failure = r;
    judge_note_change(judge, from);
    if (to)
        judge_note_change(judge, to);
}

int judge_expect_work_tree(struct judge *judge, const char *folder)
{
    return findings_expect_work_tree(&judge->survey.findings, folder);
}

void judge_forget(struct judge *judge, const char *folder)
{
    survey_forget(&judge->survey, folder);
}
