#include "workspace/guard_search.h"

#include "base/clock.h"
#include "base/walk.h"
#include "workspace/shortage.h"

/* Packages are recognised by name alone, since a guest could plant a marker file to have a folder skipped. */
#define PACKAGE_FOLDERS "node_modules site-packages __pycache__"

struct search_run {
    struct guard_search *search;
    size_t entry_count;
};

void guard_search_free(struct guard_search *search)
{
    strv_free(&search->git_entries);
    strv_free(&search->env_files);
    strv_free(&search->login_files);
    strv_free(&search->sockets);
    strv_free(&search->closed);
    strv_free(&search->tracked_credentials);
}

static bool names_env_file(struct span name)
{
    return span_is(name, ".env") || span_starts(name, ".env.");
}

bool guard_search_names_credentials(const char *name)
{
    return name[0] == '.' && (names_env_file(span_of(name)) || span_among(span_of(name), ".npmrc .pypirc .netrc"));
}

bool guard_search_is_overdue(struct guard_search *search)
{
    bool is_overdue = clock_is_due(search->deadline_ms);

    search->incomplete |= is_overdue;
    return is_overdue;
}

static void note(struct guard_search *search, struct strv *list, const char *folder, const char *name)
{
    char path[PATH_MAX];

    if (list->count >= GUARD_SEARCH_MAX_FINDS || !path_join(path, folder, span_of(name)) ||
        !shortage_note(&search->shortage, strv_add(list, span_of(path))))
        search->incomplete = true;
}

static bool is_repository(const char *folder, int *shortage)
{
    return shortage_exists_in(shortage, folder, "HEAD") &&
           (shortage_exists_in(shortage, folder, "objects") || shortage_exists_in(shortage, folder, "commondir"));
}

/* A guest can remove a repository's other files, but its config is read-only. */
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

/* Whether this entry shows its folder to be a repository. True for at most one entry, so a folder is noted once. */
static bool marks_repository(const char *folder, struct span name, unsigned type, int *shortage)
{
    if (span_is(name, "HEAD"))
        return is_repository(folder, shortage);
    return span_is(name, "config") && type == DT_REG && !is_repository(folder, shortage) &&
           has_git_config(folder, shortage);
}

static bool is_worth_entering(const char *folder, struct span name, int *shortage)
{
    bool in_git_dir = strstr(folder, "/.git") && is_repository(folder, shortage) &&
                      (strcmp(path_base(folder), ".git") == 0 || strstr(folder, "/.git/"));

    return in_git_dir ? span_among(name, "modules worktrees") : !span_among(name, PACKAGE_FOLDERS);
}

static int visit_entry(struct walk *walk, const struct walk_entry *entry)
{
    struct guard_search *search = ((struct search_run *)walk->context)->search;
    const char *folder = entry->folder->context, *name = entry->name;
    struct span word = span_of(name);
    unsigned type = entry->listed->type;

    if (type == DT_SOCK)
        note(search, &search->sockets, folder, name);
    if (marks_repository(folder, word, type, &search->shortage) && strcmp(path_base(folder), ".git") != 0)
        note(search, &search->git_entries, folder, "");
    if (span_is_nocase(word, ".git"))
        note(search, &search->git_entries, folder, name);
    if (type == DT_FIFO ? names_env_file(word)
                        : (type == DT_REG || type == DT_LNK) && guard_search_names_credentials(name))
        note(search, names_env_file(word) ? &search->env_files : &search->login_files, folder, name);
    if (type == DT_DIR && is_worth_entering(folder, word, &search->shortage) &&
        (walk->queue.count >= GUARD_SEARCH_MAX_FOLDERS || buf_len(&walk->path) >= PATH_MAX ||
         !shortage_note(&search->shortage, walk_later(walk))))
        search->incomplete = true;
    return 0;
}

static int enter_folder(const struct walk_folder *folder)
{
    struct search_run *run = folder->walk->context;

    if (run->entry_count >= GUARD_SEARCH_MAX_ENTRIES)
        return -E2BIG;
    if (!shortage_note(&run->search->shortage, folder->failure) && folder->fd < 0 && folder->failure != -ENOENT)
        note(run->search, &run->search->closed, folder->context, "");
    run->entry_count += folder->listing.count + 2; /* with "." and ".." */
    return 0;
}

int guard_search_folder(struct guard_search *search, const char *root)
{
    struct search_run run = { search };
    AUTO_WALK struct walk walk = { enter_folder, visit_entry, &run, .max_entries = GUARD_SEARCH_MAX_ENTRIES };

    shortage_note(&search->shortage, walk_breadth_first(&walk, root));
    search->incomplete |= run.entry_count >= GUARD_SEARCH_MAX_ENTRIES;
    return search->shortage;
}
