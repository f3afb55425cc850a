#include "workspace/paths/git_names.h"

#include "base/fd.h"
#include "base/path.h"
#include "workspace/git/config.h"
#include "workspace/paths/match.h"

#define COMMAND_KEYS \
    "core.fsmonitor core.editor core.pager core.sshcommand core.askpass core.gitproxy core.alternaterefscommand " \
    "sequence.editor diff.external diff.*.textconv filter.*.clean filter.*.smudge filter.*.process merge.*.driver " \
    "*.command *cmd *tool.*.path browser.*.path man.*.path credential*.helper gpg*.program " \
    "gpg.ssh.defaultkeycommand pager.* interactive.difffilter remote.*.uploadpack remote.*.receivepack " \
    "uploadpack.packobjectshook sendemail*.smtpserver lfs.customtransfer.*.path lfs.extension.*.clean " \
    "lfs.extension.*.smudge gc.recentobjectshook"
/* These are commands if they start with "!". */
#define ESCAPING_KEYS "alias.* submodule.*.update"
#define INTERPRETERS ". source sh bash dash zsh node deno bun python* perl ruby php lua"
#define SCRIPTS "*.sh *.bash *.py *.js *.mjs *.cjs *.ts *.rb *.pl *.php *.lua *.awk *.sed *.jar"

void git_names_free(struct git_names *names)
{
    strv_free(&names->folders);
    strv_free(&names->programs);
    strv_free(&names->trees);
    strv_free(&names->configs);
}

void config_copies_free(struct config_copies *copies)
{
    FOR_EACH (struct config_copy, copy, copies->items, copies->count) {
        free(copy->path);
        buf_free(&copy->text);
    }
    free(TAKE(copies->items));
    copies->count = 0;
}

/* Adds a path, from `base` if that is not NULL. One that is too long for the system names nothing. */
static int add_path(struct strv *list, struct span value, const char *base, const char *home)
{
    char path[PATH_MAX];

    if (span_eat(&value, "~/") || span_eat(&value, "$HOME/"))
        base = home;
    if (!value.len || !(base ? path_join(path, base, value) : span_copy(value, path, sizeof(path))))
        return 0;
    return list->count < GIT_NAMES_MAX_COUNT ? strv_add(list, span_of(path)) : -E2BIG;
}

/* Each config is listed once, which ends a loop of includes. */
static int add_config(struct git_names *names, struct span value, const char *base, const char *home)
{
    AUTO_STRV struct strv found = { 0 };
    int r = add_path(&found, value, base, home);

    if (r < 0 || !found.count)
        return r;
    return names->configs.count < GIT_NAMES_MAX_CONFIGS ? strv_add_once(&names->configs, found.items[0]) : -E2BIG;
}

/* Git gives a command to the shell. Any word of it that may be a script counts, and so does the whole. */
static int add_command(struct git_names *names, struct span command, const char *home)
{
    bool follows_interpreter = false;
    struct span first = span_until(command, " \t\n");
    int r = first.len < command.len && span_has(first, '/') ? add_path(&names->programs, command, NULL, home) : 0;

    for (struct span rest = command; rest.len && r == 0;) {
        struct span gap = span_eat_all(&rest, " \t\n;&|<>()`\"'="), word = span_take_until(&rest, " \t\n;&|<>()`\"'=");
        bool is_quoted = span_ends(gap, "\"") || span_ends(gap, "'");

        follows_interpreter &= span_until(gap, ";&|").len == gap.len;
        if (!word.len || word.data[0] == '-')
            continue;
        /* A path in quotes may have spaces in it. */
        if (is_quoted && span_has(word, '/')) {
            struct span quoted = span_until(span_make(word.data, word.len + rest.len), "\"'");

            r = add_path(&names->programs, quoted, NULL, home);
        }
        /* What comes before the slash in "$(git rev-parse --show-toplevel)/x" and "$TOP/x" is the work tree. */
        if ((word.data[0] == '/' && (span_has(gap, ')') || span_has(gap, '`'))) ||
            (word.data[0] == '$' && span_has(word, '/') && !span_starts(word, "$HOME/"))) {
            span_next(&word, '/');
            follows_interpreter = true;
        }
        if (r == 0 && (follows_interpreter || span_has(word, '/') || name_matches_any(word, SCRIPTS)))
            r = add_path(&names->programs, word, NULL, home);

        struct span whole = word;
        follows_interpreter = name_matches_any(span_take_last(&whole, '/'), INTERPRETERS);
    }
    return r;
}

static int add_hooks(struct git_names *names, struct span value, const char *home)
{
    int r = add_path(&names->folders, value, NULL, home);

    /* Husky's hooks are stubs in ".husky/_" that run the scripts in ".husky". */
    value = span_without_suffix(value, "/");
    return r == 0 && span_ends(value, "/_") ? add_path(&names->folders, span_head(value, value.len - 2), NULL, home)
                                            : r;
}

static int add_entry(struct git_names *names, struct span key, struct span value, const char *folder, const char *home)
{
    if (name_matches_any(key, "include.path includeif.*.path"))
        return add_config(names, value, folder, home);
    if (span_is(key, "core.hookspath"))
        return add_hooks(names, value, home);
    if (span_is(key, "init.templatedir"))
        return add_path(&names->folders, value, NULL, home);
    if (span_is(key, "core.worktree"))
        return add_path(&names->trees, value, NULL, home);
    if (span_is(key, "core.attributesfile"))
        return add_path(&names->programs, value, NULL, home);

    bool escapes = span_eat(&value, "!");
    if (name_matches_any(key, ESCAPING_KEYS) ? escapes : name_matches_any(key, COMMAND_KEYS))
        return add_command(names, value, home);
    return 0;
}

int git_names_parse(struct git_names *names, struct span text, const char *folder, const char *home)
{
    AUTO(git_config_parser_free) struct git_config_parser parser = { .rest = text };
    int r = 0;

    while (r == 0 && git_config_next(&parser)) {
        if (parser.section.failed || parser.key.failed || parser.value.failed)
            return -ENOMEM;
        r = add_entry(names, buf_span(&parser.key), span_of(buf_string(&parser.value)), folder, home);
    }
    return r;
}

static struct config_copy *find_copy(const struct config_copies *copies, const char *path)
{
    FOR_EACH (struct config_copy, copy, copies->items, copies->count)
        if (strcmp(copy->path, path) == 0)
            return copy;
    return NULL;
}

/* Stamps the file that `path` leads to. */
static int stamp_target(const char *path, struct stamp *out)
{
    char real[PATH_MAX];

    *out = (struct stamp){ 0 };
    return realpath(path, real) ? stamp_take(AT_FDCWD, real, out) : -errno;
}

static int add_copy(struct config_copies *copies, const char *path, struct span text)
{
    struct config_copy *copy = APPEND(copies->items, copies->count);

    if (!copy)
        return -ENOMEM;
    if (!(copy->path = strdup(path))) {
        copies->count--;
        return -ENOMEM;
    }
    stamp_target(path, &copy->stamp);
    buf_add(&copy->text, text);
    return buf_status(&copy->text);
}

static int read_config(struct git_names *names, const char *path, struct config_copies *copies, struct buf *text)
{
    const struct config_copy *copy = find_copy(copies, path);
    struct stamp stamp;
    int r = file_read(AT_FDCWD, path, text, GIT_NAMES_MAX_CONFIG_BYTES);

    if (r == 0)
        return copies->takes_more && !copy ? add_copy(copies, path, buf_span(text)) : 0;
    if (r == -ENOENT || r == -ENOTDIR || r == -EISDIR || r == -EINVAL || r == -ELOOP || r == -ENAMETOOLONG)
        return 0;
    if (r != -EACCES)
        return r;
    /* Landlock has no say in access(), so this tells whether git would fail too. */
    if (access(path, R_OK) < 0)
        return errno_is_scarcity(errno) ? -errno : 0;
    names->is_partial |= !copy || stamp_target(path, &stamp) < 0 || !stamp_equal(&stamp, &copy->stamp);
    if (copy)
        buf_add(text, buf_span(&copy->text));
    return buf_status(text);
}

int git_names_read(struct git_names *names, const char *config, const char *home, struct config_copies *copies)
{
    size_t next = names->configs.count;
    char folder[PATH_MAX];
    int r = add_config(names, span_of(config), "/", home);

    /* Git gives up on includes that nest more deeply, so a loop with ever longer paths ends here too. */
    for (size_t depth = 0; depth <= 10 && r == 0; depth++) {
        for (size_t end = names->configs.count; next < end && r == 0; next++) {
            AUTO_BUF struct buf text = { 0 };
            const char *path = names->configs.items[next];

            if ((r = read_config(names, path, copies, &text)) == 0 && path_parent(folder, path))
                r = git_names_parse(names, buf_span(&text), folder, home);
        }
    }
    return r;
}
