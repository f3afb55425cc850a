#include "workspace/git/git.h"

#include "base/encoding.h"
#include "base/listing.h"
#include "store/state.h"
#include "workspace/shortage.h"

#include <sha1.h>
#include <sha2.h>

#define TRACKED_MAX_BYTES (16 * MIB)
#define HOOKS_MAX_ENTRIES 256

/* Reads a file whose one line is a path, after `prefix`. */
static bool read_pointer(const char *folder, const char *name, const char *prefix, char *out, int *shortage)
{
    AUTO_BUF struct buf text = { 0 };
    char path[PATH_MAX];

    if (!path_join(path, folder, span_of(name)) || !shortage_note(shortage, file_read(AT_FDCWD, path, &text, PATH_MAX)))
        return false;
    struct span line = buf_span(&text);
    return span_eat(&line, prefix) && path_join(out, folder, span_trim(line));
}

static bool resolve(const char *path, char *out, int *shortage)
{
    return shortage_note_call(shortage, realpath(path, out));
}

bool git_open(const char *entry, struct repository *out)
{
    char pointed[PATH_MAX];
    int *shortage = &out->shortage;

    *shortage = 0;
    if (!path_join(out->tree, "/", span_of(entry)))
        return false;
    if (strcmp(path_base(entry), ".git") == 0)
        path_up(out->tree);
    if (!resolve(read_pointer(out->tree, ".git", "gitdir:", pointed, shortage) ? pointed : entry, out->dir, shortage))
        return false;
    /* A commondir that leads nowhere may be a guest's work, and must not stop the repository from being recognised. */
    if (!read_pointer(out->dir, "commondir", "", pointed, shortage) || !resolve(pointed, out->common, shortage))
        span_copy(span_of(out->dir), out->common, sizeof(out->common));
    return !*shortage;
}

bool git_find(const char *path, struct repository *out)
{
    char folder[PATH_MAX], entry[PATH_MAX];

    out->shortage = 0;
    if (!path_join(folder, "/", span_of(path)))
        return false;
    while (!out->shortage && path_up(folder))
        if (shortage_exists_in(&out->shortage, folder, ".git") && path_join(entry, folder, SPAN(".git")))
            return git_open(entry, out);
    return false;
}

static void load_below(struct git_config *config, const char *folder, const char *name)
{
    char path[PATH_MAX];

    if (folder[0] == '/' && path_join(path, folder, span_of(name)))
        git_config_load(config, path);
}

/* Whether `dir` is COMMON/worktrees/NAME, so that a guest cannot name the home folder as the common folder. */
static bool lies_in_common(struct repository *repository)
{
    char folder[PATH_MAX];

    return path_join(folder, repository->dir, SPAN("")) && path_up(folder) &&
           strcmp(path_base(folder), "worktrees") == 0 && path_up(folder) && strcmp(folder, repository->common) == 0 &&
           shortage_exists_in(&repository->shortage, folder, "HEAD") &&
           shortage_exists_in(&repository->shortage, folder, "objects");
}

bool git_is_linked_back(struct repository *repository)
{
    AUTO(git_config_free) struct git_config config = { .home = "/" };
    char named[PATH_MAX], real[PATH_MAX];
    int *shortage = &repository->shortage;

    /* A linked work tree, whose folder lies in its common one. */
    if (read_pointer(repository->dir, "gitdir", "", named, shortage))
        return path_up(named) && resolve(named, real, shortage) && strcmp(real, repository->tree) == 0 &&
               lies_in_common(repository);
    /* A submodule. */
    load_below(&config, repository->dir, "config");
    return shortage_note(shortage, config.shortage) && strcmp(repository->dir, repository->common) == 0 &&
           git_config_path(&config, git_config_get(&config, "core.worktree"), repository->dir, named) &&
           resolve(named, real, shortage) && strcmp(real, repository->tree) == 0;
}

void git_load_callers_config(const struct spec *spec, struct git_config *config)
{
    const char *chosen = spec_caller(spec, "GIT_CONFIG_GLOBAL"), *xdg = spec_caller(spec, "XDG_CONFIG_HOME");

    config->home = spec_caller(spec, "HOME");
    git_config_load(config, "/etc/gitconfig");
    if (chosen[0]) {
        load_below(config, chosen, "");
        return;
    }
    load_below(config, xdg[0] ? xdg : config->home, xdg[0] ? "git/config" : ".config/git/config");
    load_below(config, config->home, ".gitconfig");
}

static void list_path(int *shortage, struct strv *list, const char *folder, const char *name)
{
    char path[PATH_MAX];

    if (path_join(path, folder, span_of(name)))
        shortage_note(shortage, strv_add_once(list, path));
}

static void list_hooks(struct git_controls *controls, const char *folder)
{
    AUTO_LISTING struct listing listing = { 0 };

    shortage_note(&controls->shortage, listing_read(AT_FDCWD, folder, 0, HOOKS_MAX_ENTRIES, &listing));
    list_path(&controls->shortage, &controls->hook_folders, folder, "");
    /* A hook is often a link to a script in the work tree. */
    for (size_t i = 0; i < listing.count; i++)
        if (listing.items[i].type == DT_LNK)
            list_path(&controls->shortage, &controls->others, folder, listing.items[i].name);
}

void git_list_controls(const struct spec *spec, const char *entry, struct git_controls *controls)
{
    AUTO(git_config_free) struct git_config config = { 0 };
    struct repository repository;
    char path[PATH_MAX];
    struct stat status;
    int *shortage = &controls->shortage;

    if (shortage_note_call(shortage, lstat(entry, &status) == 0) && !S_ISDIR(status.st_mode) &&
        !S_ISDIR(path_type(entry)))
        list_path(&controls->shortage, &controls->others, entry, "");
    if (!git_open(entry, &repository)) {
        shortage_note(shortage, repository.shortage);
        return;
    }
    /* List the folder by the path that git follows, so that each link on the way is pinned too. */
    if (read_pointer(repository.tree, ".git", "gitdir:", path, shortage) || path_join(path, entry, SPAN("")))
        list_path(&controls->shortage, &controls->others, path, "commondir");
    list_path(&controls->shortage, &controls->others, repository.dir, "gitdir");

    git_load_callers_config(spec, &config);
    load_below(&config, repository.common, "config");
    load_below(&config, repository.dir, "config.worktree");
    /* A commondir that a guest added sets this folder's config and hooks aside only until it is removed. */
    if (strcmp(repository.dir, repository.common) != 0 && shortage_exists_in(shortage, repository.dir, "config")) {
        load_below(&config, repository.dir, "config");
        if (path_join(path, repository.dir, SPAN("hooks")))
            list_hooks(controls, path);
    }
    shortage_note(shortage, config.shortage);
    for (size_t i = 0; i < config.files.count; i++)
        list_path(&controls->shortage, &controls->configs, config.files.items[i], "");

    if (path_join(path, repository.common, SPAN("hooks")))
        list_hooks(controls, path);
    for (size_t i = 0; i < config.entries.count; i++) {
        struct span setting = span_of(config.entries.items[i]);

        if (!span_eat(&setting, "core.hookspath=") || !git_config_path(&config, setting.data, repository.tree, path))
            continue;
        list_hooks(controls, path);
        /* Husky's hooks are stubs in ".husky/_" that run the scripts in ".husky". */
        if (strcmp(path_base(path), "_") == 0 && path_up(path))
            list_hooks(controls, path);
    }
}

void git_controls_free(struct git_controls *controls)
{
    strv_free(&controls->configs);
    strv_free(&controls->hook_folders);
    strv_free(&controls->others);
}

size_t git_hash_len(const struct repository *repository, int *shortage)
{
    AUTO(git_config_free) struct git_config config = { .home = "/" };

    load_below(&config, repository->common, "config");
    shortage_note(shortage, config.shortage);
    return span_is(span_of(git_config_get(&config, "extensions.objectformat")), "sha256") ? SHA256_DIGEST_LENGTH
                                                                                          : SHA1_DIGEST_LENGTH;
}

int git_open_index(const struct repository *repository, const char *name, struct buf *bytes, struct git_index *index)
{
    char path[PATH_MAX];
    int shortage = 0;
    size_t hash_len = git_hash_len(repository, &shortage);
    int r = path_join(path, repository->dir, span_of(name)) ? file_read(AT_FDCWD, path, bytes, GIT_INDEX_MAX_BYTES)
                                                            : -ENAMETOOLONG;

    if (r < 0 || shortage)
        buf_clear(bytes);
    git_index_begin(index, buf_span(bytes), hash_len);
    return shortage ? shortage : r;
}

static void note_indexed(struct guard_search *search, struct strv *list, const char *folder, const char *name)
{
    if (list->count < GUARD_SEARCH_MAX_FINDS)
        list_path(&search->shortage, list, folder, name);
    else
        search->incomplete = true;
}

static void search_index_file(const struct repository *repository, const char *name, struct guard_search *search)
{
    AUTO(git_index_free) struct git_index index = { 0 };
    AUTO_BUF struct buf bytes = { 0 };
    char path[PATH_MAX];
    int r = git_open_index(repository, name, &bytes, &index);

    search->incomplete |= r == -EFBIG;
    shortage_note(&search->shortage, r);
    while (git_index_next(&index)) {
        bool is_submodule = (index.mode & S_IFMT) == GIT_MODE_SUBMODULE;

        if (!is_submodule && !guard_search_names_credentials(path_base(buf_string(&index.path))))
            continue;
        if (guard_search_is_overdue(search))
            return;
        if (!path_join(path, repository->tree, buf_span(&index.path)) || !path_within(path, repository->tree) ||
            path_has_dot_dot(path))
            continue;
        if (!is_submodule)
            note_indexed(search, &search->tracked_credentials, path, "");
        else if (shortage_exists_in(&search->shortage, path, ".git"))
            note_indexed(search, &search->git_entries, path, ".git");
    }
    shortage_note_failed(&search->shortage, index.path.failed);
}

void git_search_index(const char *entry, struct guard_search *search)
{
    struct repository repository;

    if (!git_open(entry, &repository)) {
        shortage_note(&search->shortage, repository.shortage);
        return;
    }
    search_index_file(&repository, "index", search);

    /* A split index keeps most of its entries in a "sharedindex." file. */
    AUTO_LISTING struct listing listing = { 0 };
    int r = listing_read(AT_FDCWD, repository.dir, 0, GUARD_SEARCH_MAX_ENTRIES, &listing);
    shortage_note(&search->shortage, r);
    search->incomplete |= r == -E2BIG;
    for (size_t i = 0; i < listing.count && !guard_search_is_overdue(search); i++)
        if (span_starts(span_of(listing.items[i].name), "sharedindex."))
            search_index_file(&repository, listing.items[i].name, search);
}

static bool has_content(const char *path, struct span hash, int *shortage)
{
    AUTO_BUF struct buf content = { 0 };
    AUTO_BUF struct buf blob = { 0 };
    char found[SHA256_DIGEST_STRING_LENGTH], wanted[SHA256_DIGEST_STRING_LENGTH];

    /* A guest reads a hidden file as empty and can add that to the index, so an empty file proves nothing. */
    if (!shortage_note(shortage, file_read(AT_FDCWD, path, &content, TRACKED_MAX_BYTES)) || !buf_len(&content))
        return false;
    buf_printf(&blob, "blob %zu%c", buf_len(&content), '\0');
    buf_add(&blob, buf_span(&content));
    (hash.len == SHA1_DIGEST_LENGTH ? SHA1Data : SHA256Data)((const uint8_t *)buf_string(&blob), buf_len(&blob), found);
    hex_encode(wanted, hash);
    return shortage_note_failed(shortage, blob.failed) && strcmp(found, wanted) == 0;
}

/* The path of the mark for a once-hidden file: an empty file in the state folder, named by the hash of `path`. */
static bool locate_mark(const struct spec *spec, const char *path, char *out)
{
    char name[SHA256_DIGEST_STRING_LENGTH];

    SHA256Data((const uint8_t *)path, strlen(path), name);
    return state_folder(spec, "hidden", false, out, NULL) == 0 && path_join(out, out, span_of(name));
}

/* Whether the mark exists, or could not be made: then the lack of a mark does not prove the file was never hidden. */
static bool may_be_marked(const char *mark, int *shortage)
{
    char nearest[PATH_MAX];

    span_copy(span_of(mark), nearest, sizeof(nearest));
    while (!shortage_note_call(shortage, access(nearest, F_OK) == 0))
        if (errno != ENOENT || !path_up(nearest))
            return true;
    return strcmp(nearest, mark) == 0 || !shortage_note_call(shortage, access(nearest, W_OK) == 0);
}

int git_distrust(const struct spec *spec, const char *path)
{
    char mark[PATH_MAX], folder[PATH_MAX];
    int r = 0;

    if (!locate_mark(spec, path, mark) || may_be_marked(mark, &r) ||
        (r = state_folder(spec, "hidden", true, folder, NULL)) < 0)
        return r;
    return mknod(mark, S_IFREG | 0600, 0) == 0 || errno == EEXIST ? 0 : -errno;
}

int git_tracks(const struct spec *spec, const char *path, bool remember)
{
    AUTO(git_index_free) struct git_index index = { 0 };
    AUTO_BUF struct buf bytes = { 0 };
    struct repository repository;
    char mark[PATH_MAX];
    int shortage = 0;
    bool has_place = locate_mark(spec, path, mark), listed = false;
    bool was_hidden = !has_place || may_be_marked(mark, &shortage);

    if (git_find(path, &repository)) {
        shortage_note(&shortage, git_open_index(&repository, "index", &bytes, &index));
        while (!listed && git_index_next(&index))
            listed = strcmp(buf_string(&index.path), path_below(path, repository.tree)) == 0;
    }
    shortage_note(&shortage, repository.shortage);
    shortage_note_failed(&shortage, index.path.failed);

    bool is_tracked = listed && (!was_hidden || has_content(path, index.hash, &shortage));
    if (shortage)
        return shortage;
    if (remember && is_tracked && was_hidden && has_place)
        unlink(mark);
    return remember && !is_tracked ? git_distrust(spec, path) : is_tracked;
}
