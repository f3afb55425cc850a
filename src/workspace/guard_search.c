#include "workspace/guard_search.h"

#include "base/clock.h"
#include "workspace/shortage.h"

#include <dirent.h>

/* By name alone: a marker file is something that a guest could plant, to have a folder passed over. */
#define PACKAGE_FOLDERS "node_modules site-packages __pycache__"

struct walk {
    struct guard_search *guard_search;
    struct strv queue;
    size_t entry_count;
};

void guard_search_free(struct guard_search *guard_search)
{
    strv_free(&guard_search->git_entries);
    strv_free(&guard_search->env_files);
    strv_free(&guard_search->login_files);
    strv_free(&guard_search->sockets);
    strv_free(&guard_search->closed);
    strv_free(&guard_search->tracked_credentials);
}

static bool names_env_file(struct span name)
{
    return span_is(name, ".env") || span_starts(name, ".env.");
}

bool guard_search_names_credentials(const char *name)
{
    return name[0] == '.' && (names_env_file(span_of(name)) || span_among(span_of(name), ".npmrc .pypirc .netrc"));
}

bool guard_search_is_overdue(struct guard_search *guard_search)
{
    bool is_overdue = guard_search->deadline_ms && clock_now_ms() >= guard_search->deadline_ms;

    guard_search->incomplete |= is_overdue;
    return is_overdue;
}

static void note(struct walk *walk, struct strv *list, const char *folder, const char *name)
{
    char path[PATH_MAX];

    if (list->count >= (list == &walk->queue ? GUARD_SEARCH_MAX_FOLDERS : GUARD_SEARCH_MAX_FINDS) ||
        !path_join(path, folder, span_of(name)) ||
        !shortage_note(&walk->guard_search->shortage, strv_add(list, span_of(path))))
        walk->guard_search->incomplete = true;
}

static unsigned type_of(int folder_fd, const struct dirent64 *entry, int *shortage)
{
    struct stat status;

    if (entry->d_type == DT_UNKNOWN &&
        shortage_note_call(shortage, fstatat(folder_fd, entry->d_name, &status, AT_SYMLINK_NOFOLLOW) == 0))
        return IFTODT(status.st_mode);
    return entry->d_type;
}

static bool is_repository(const char *folder, int *shortage)
{
    return shortage_exists_in(shortage, folder, "HEAD") &&
           (shortage_exists_in(shortage, folder, "objects") || shortage_exists_in(shortage, folder, "commondir"));
}

/* A guest can remove a repository's other files, but cannot touch this one. */
static bool has_git_config(const char *folder, int *shortage)
{
    char path[PATH_MAX], head[KIB];

    if (!path_join(path, folder, SPAN("config")))
        return false;

    AUTO_CLOSE int fd = open(path, O_RDONLY | O_NONBLOCK | O_NOFOLLOW | O_CLOEXEC);
    ssize_t len = fd < 0 ? -1 : read(fd, head, sizeof(head));
    return shortage_note_call(shortage, len >= 0) &&
           span_contains_nocase(span_make(head, (size_t)len), "repositoryformatversion");
}

/* True for at most one entry of a folder. */
static bool marks_repository(const char *folder, struct span name, unsigned type, int *shortage)
{
    if (span_is(name, "HEAD"))
        return is_repository(folder, shortage);
    return span_is(name, "config") && type == DT_REG && !is_repository(folder, shortage) &&
           has_git_config(folder, shortage);
}

static void visit_entry(struct walk *walk, const char *folder, const char *name, unsigned type)
{
    struct guard_search *guard_search = walk->guard_search;
    struct span word = span_of(name);

    if (type == DT_SOCK)
        note(walk, &guard_search->sockets, folder, name);
    if (marks_repository(folder, word, type, &guard_search->shortage) && strcmp(path_base(folder), ".git") != 0)
        note(walk, &guard_search->git_entries, folder, "");
    if (span_is_nocase(word, ".git"))
        note(walk, &guard_search->git_entries, folder, name);

    if (type == DT_DIR) {
        bool in_git_dir = strstr(folder, "/.git") && is_repository(folder, &guard_search->shortage) &&
                          (strcmp(path_base(folder), ".git") == 0 || strstr(folder, "/.git/"));

        if (in_git_dir ? span_among(word, "modules worktrees") : !span_among(word, ". .. " PACKAGE_FOLDERS))
            note(walk, &walk->queue, folder, name);
    } else if (type == DT_FIFO ? names_env_file(word)
                               : (type == DT_REG || type == DT_LNK) && guard_search_names_credentials(name)) {
        note(walk, names_env_file(word) ? &guard_search->env_files : &guard_search->login_files, folder, name);
    }
}

static void visit_folder(struct walk *walk, const char *folder)
{
    /* The trailing "." also asks for the right to search it. */
    AUTO_BUF struct buf inside = { 0 };
    union {
        struct dirent64 align;
        char bytes[32 * KIB];
    } block;
    int *shortage = &walk->guard_search->shortage;
    ssize_t len = 0;

    buf_printf(&inside, "%s/.", folder);
    if (!shortage_note_failed(shortage, inside.failed))
        return;

    AUTO_CLOSE int fd = open(buf_string(&inside), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (!shortage_note_call(shortage, fd >= 0)) {
        if (errno != ENOENT)
            note(walk, &walk->guard_search->closed, folder, "");
        return;
    }
    while (walk->entry_count < GUARD_SEARCH_MAX_ENTRIES && (len = getdents64(fd, &block, sizeof(block))) > 0) {
        for (ssize_t at = 0; at < len; walk->entry_count++) {
            const struct dirent64 *entry = (const void *)(block.bytes + at);

            visit_entry(walk, folder, entry->d_name, type_of(fd, entry, shortage));
            at += entry->d_reclen;
        }
    }
    shortage_note_call(shortage, len >= 0);
}

int guard_search_folder(struct guard_search *guard_search, const char *root)
{
    struct walk walk = { .guard_search = guard_search };

    shortage_note(&guard_search->shortage, strv_add(&walk.queue, span_of(root)));
    for (size_t i = 0; i < walk.queue.count && walk.entry_count < GUARD_SEARCH_MAX_ENTRIES; i++)
        visit_folder(&walk, walk.queue.items[i]);
    guard_search->incomplete |= walk.entry_count >= GUARD_SEARCH_MAX_ENTRIES;
    strv_free(&walk.queue);
    return guard_search->shortage;
}
