#include "host/survey.h"

#include "base/clock.h"
#include "host/shortage.h"

#include <dirent.h>

/* By name alone: a marker file is something that a guest could plant, to have a folder passed over. */
#define PACKAGE_FOLDERS "node_modules site-packages __pycache__"

struct walk {
    struct survey *survey;
    struct strv queue;
    size_t entry_count;
};

void survey_free(struct survey *survey)
{
    strv_free(&survey->git_entries);
    strv_free(&survey->env_files);
    strv_free(&survey->login_files);
    strv_free(&survey->sockets);
    strv_free(&survey->closed);
    strv_free(&survey->tracked_credentials);
}

static bool names_env_file(struct span name)
{
    return span_is(name, ".env") || span_starts(name, ".env.");
}

bool survey_names_credentials(const char *name)
{
    return name[0] == '.' && (names_env_file(span_of(name)) || span_among(span_of(name), ".npmrc .pypirc .netrc"));
}

bool survey_is_overdue(struct survey *survey)
{
    bool is_overdue = survey->deadline_ms && clock_now_ms() >= survey->deadline_ms;

    survey->incomplete |= is_overdue;
    return is_overdue;
}

static void note(struct walk *walk, struct strv *list, const char *folder, const char *name)
{
    char path[PATH_MAX];

    if (list->count >= (list == &walk->queue ? SURVEY_MAX_FOLDERS : SURVEY_MAX_FINDS) ||
        !path_join(path, folder, span_of(name)) ||
        !shortage_note(&walk->survey->shortage, strv_add(list, span_of(path))))
        walk->survey->incomplete = true;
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
    struct survey *survey = walk->survey;
    struct span word = span_of(name);

    if (type == DT_SOCK)
        note(walk, &survey->sockets, folder, name);
    if (marks_repository(folder, word, type, &survey->shortage) && strcmp(path_base(folder), ".git") != 0)
        note(walk, &survey->git_entries, folder, "");
    if (span_is_nocase(word, ".git"))
        note(walk, &survey->git_entries, folder, name);

    if (type == DT_DIR) {
        bool in_git_dir = strstr(folder, "/.git") && is_repository(folder, &survey->shortage) &&
                          (strcmp(path_base(folder), ".git") == 0 || strstr(folder, "/.git/"));

        if (in_git_dir ? span_among(word, "modules worktrees") : !span_among(word, ". .. " PACKAGE_FOLDERS))
            note(walk, &walk->queue, folder, name);
    } else if (type == DT_FIFO ? names_env_file(word)
                               : (type == DT_REG || type == DT_LNK) && survey_names_credentials(name)) {
        note(walk, names_env_file(word) ? &survey->env_files : &survey->login_files, folder, name);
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
    int *shortage = &walk->survey->shortage;
    ssize_t len = 0;

    buf_printf(&inside, "%s/.", folder);
    if (!shortage_note_failed(shortage, inside.failed))
        return;

    AUTO_CLOSE int fd = open(buf_string(&inside), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (!shortage_note_call(shortage, fd >= 0)) {
        if (errno != ENOENT)
            note(walk, &walk->survey->closed, folder, "");
        return;
    }
    while (walk->entry_count < SURVEY_MAX_ENTRIES && (len = getdents64(fd, &block, sizeof(block))) > 0) {
        for (ssize_t at = 0; at < len; walk->entry_count++) {
            const struct dirent64 *entry = (const void *)(block.bytes + at);

            visit_entry(walk, folder, entry->d_name, type_of(fd, entry, shortage));
            at += entry->d_reclen;
        }
    }
    shortage_note_call(shortage, len >= 0);
}

int survey_folder(struct survey *survey, const char *root)
{
    struct walk walk = { .survey = survey };

    shortage_note(&survey->shortage, strv_add(&walk.queue, span_of(root)));
    for (size_t i = 0; i < walk.queue.count && walk.entry_count < SURVEY_MAX_ENTRIES; i++)
        visit_folder(&walk, walk.queue.items[i]);
    survey->incomplete |= walk.entry_count >= SURVEY_MAX_ENTRIES;
    strv_free(&walk.queue);
    return survey->shortage;
}
