/*
 * The judge sees the host as it is, but a layer's changes come all at once. So no folder may become a repository by
 * them unless it is named ".git": each would pass for a plain file until the last was written.
 */
#include "workspace/review/write_guard.h"

#include "base/fd.h"
#include "base/path.h"
#include "base/tree.h"
#include "store/state.h"
#include "workspace/paths/place.h"

#define OBEYED_NAMES "head config config.worktree hooks commondir gitdir info modules worktrees"

int write_guard_open(struct write_guard *guard, int workspace_fd, struct error *error)
{
    struct path_rules *rules = &guard->rules;
    char state[PATH_MAX], real[PATH_MAX];
    int r;

    if (readlink(fd_path(workspace_fd).text, guard->workspace, sizeof(guard->workspace) - 1) < 0)
        return error_set(error, -errno, "find the workspace through %s", fd_path(workspace_fd).text);
    if (path_rules_add_share(rules, &(struct path_share){ guard->workspace, .is_writable = true }) < 0 ||
        (!rules->caller.count && strv_add_all(&rules->caller, &guard->spec.caller) < 0))
        return error_memory(error);
    if (state_locate(&guard->spec, state) && ((r = path_walk(state, real, NULL, NULL)) == 0 || r == -ENOENT) &&
        strv_add_once(&rules->hidden, real) < 0)
        return error_memory(error);
    return 0;
}

void write_guard_free(struct write_guard *guard)
{
    judge_free(TAKE(guard->judge));
    path_rules_free(&guard->rules);
}

static int keep_failure(struct write_guard *guard, int result)
{
    if (result < 0)
        guard->shortage = result;
    return result;
}

/* Opens the judge if need be, and gives `whole` the absolute form of `path`. */
static int prepare(struct write_guard *guard, const char *path, char *whole)
{
    AUTO_STRV struct strv readable = { 0 };

    if (!path_join(whole, guard->workspace, span_of(path)))
        return -ENAMETOOLONG;
    return guard->judge ? 0 : judge_open(&guard->rules, &readable, &guard->judge, NULL);
}

static unsigned find_signs(const struct listing *listing)
{
    struct folded_name folded;
    unsigned signs = 0;

    FOR_EACH (const struct listed, entry, listing->items, listing->count)
        if (!entry->stamp.is_whiteout)
            signs |= git_sign_of(name_fold(span_of(entry->name), &folded), S_ISDIR(entry->stamp.mode));
    return signs;
}

static enum git_role choose_role(const struct git_place *parent, enum git_area area, struct span name)
{
    if (area == AREA_NONE)
        return ROLE_PLAIN;
    if (area == AREA_REPOSITORY)
        return ROLE_GIT;
    if (!git_area_is_data(area) && area != AREA_KEPT)
        return ROLE_OTHER;
    if (git_area_is_data(parent->area) || parent->area == AREA_KEPT)
        return parent->role;
    return area == AREA_OBJECTS || span_is(name, "lfs") ? ROLE_OBJECTS : ROLE_REFS;
}

int write_guard_enter(struct write_guard *guard, const struct git_place *parent, const char *path,
                      const struct listing *layer, const struct listing *host, struct git_place *out)
{
    unsigned on_host = find_signs(host), signs = on_host | find_signs(layer);
    struct entry_name name;
    char whole[PATH_MAX];

    entry_name_set(&name, span_of(path_base(path[0] ? path : guard->workspace)));

    enum git_area area = git_area_step(parent->area, name.given, name.folded);
    area = git_area_settle(area, area == AREA_MODULE ? signs : on_host);
    *out = (struct git_place){
        .area = area,
        .role = choose_role(parent, area, name.given),
        .would_be_git = area != AREA_REPOSITORY && git_signs_make_repository(signs),
        .has_head = on_host & (SIGN_HEAD | SIGN_WORKTREES),
        .git_len = area == AREA_REPOSITORY ? strlen(path) : parent->git_len,
    };
    if (!(signs & ~on_host & SIGN_DOT_GIT))
        return 0;

    int r = prepare(guard, path, whole);
    return keep_failure(guard, r < 0 ? r : judge_expect_work_tree(guard->judge, whole));
}

/* Leaves `status` zeroed if the host has nothing there, as when it has a link in the place of a folder on the way. */
static int judge_change(struct write_guard *guard, const char *path, uint32_t mode, char *whole, struct stat *status,
                        struct path_verdict *out)
{
    int r = prepare(guard, path, whole);
    AUTO_CLOSE int fd = r < 0 ? r : tree_open_real(whole, O_PATH | O_NOFOLLOW);

    *status = (struct stat){ 0 };
    *out = (struct path_verdict){ READING_HIDDEN, .writing = WRITING_REFUSED };
    if (r < 0 || (fd < 0 && fd != -ENOENT && fd != -ENOTDIR && fd != -ELOOP))
        return fd;
    if (fd >= 0 && fstat(fd, status) < 0)
        return -errno;
    return judge_path(guard->judge, whole, mode, fd < 0 ? NULL : status, out);
}

int write_guard_judge(struct write_guard *guard, const char *path, uint32_t mode, struct path_verdict *out)
{
    char whole[PATH_MAX];
    struct stat status;

    return keep_failure(guard, judge_change(guard, path, mode, whole, &status, out));
}

bool write_guard_forbids(struct write_guard *guard, const struct git_place *place, const char *path, uint32_t mode)
{
    struct path_verdict verdict;
    struct entry_name name;

    entry_name_set(&name, span_of(path_base(path)));
    if (place->would_be_git &&
        (span_among(name.folded, OBEYED_NAMES) || (place->has_head && span_among(name.folded, "objects refs"))))
        return true;
    return write_guard_judge(guard, path, mode, &verdict) < 0 || verdict.writing != WRITING_THROUGH ||
           (verdict.must_stay && !mode);
}

static int is_kept_from_guest(struct write_guard *guard, const char *path)
{
    AUTO_STAND_IN struct stand_in stand_in = { 0 };
    AUTO_BUF struct buf content = { 0 };
    struct path_verdict verdict;
    char whole[PATH_MAX];
    struct stat status;
    int r = judge_change(guard, path, 0, whole, &status, &verdict);

    if (r < 0 || verdict.reading == READING_HIDDEN || verdict.reading == READING_REFUSED)
        return r < 0 ? r : 1;
    if (!S_ISREG(status.st_mode) ||
        (verdict.reading == READING_PLAIN && (verdict.is_shown || (size_t)status.st_size > JUDGE_HEAD_MAX_FILE_BYTES)))
        return 0;

    AUTO_CLOSE int fd = tree_open_real(whole, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY);
    if ((r = fd < 0 ? fd : fd_read_all(fd, &content, STAND_IN_MAX_BYTES)) < 0)
        return errno_is_scarcity(-r) ? r : verdict.reading == READING_CREDENTIAL;
    judge_head(span_head(buf_span(&content), JUDGE_HEAD_BYTES), &verdict);
    if (verdict.reading == READING_PLAIN)
        return 0;
    return judge_content(guard->judge, whole, &status, &verdict, buf_span(&content), NULL, &stand_in);
}

bool write_guard_hides(struct write_guard *guard, const char *path)
{
    return keep_failure(guard, is_kept_from_guest(guard, path)) != 0;
}
