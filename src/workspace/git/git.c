#include "workspace/git/git.h"

#include "workspace/shortage.h"

#include <sha1.h>
#include <sha2.h>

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

bool git_load_workspace_config(const struct spec *spec, struct repository *repository, struct git_config *config)
{
    char path[PATH_MAX];
    bool in_repository =
        spec->workspace[0] && path_join(path, spec->workspace, SPAN("-")) && git_find(path, repository);

    config->git_dir = in_repository ? repository->dir : "";
    git_load_callers_config(spec, config);
    return in_repository;
}
