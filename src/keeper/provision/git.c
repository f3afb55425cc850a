/* Git's settings in a guest: the caller's name and preferences, what to ignore, and placeholders as credentials. */
#include "workspace/git/git.h"

#include "keeper/provision/git_helper.h"

static void add_git_setting(struct buf *out, const char *key, const char *value)
{
    if (!value || !value[0])
        return;
    buf_printf(out, "\t%s = ", key);
    git_config_add_quoted(out, value);
    buf_add_char(out, '\n');
}

/* None of these can hold a credential, a path or a command, as an alias can. */
static void add_preferences(const struct git_config *callers, struct buf *out)
{
    static const char *const keys[] = {
        "core.autocrlf",     "core.eol",         "fetch.prune", "init.defaultbranch", "merge.conflictstyle",
        "merge.ff",          "pull.ff",          "pull.rebase", "push.default",       "push.autosetupremote",
        "rebase.autosquash", "rebase.autostash",
    };

    for (size_t i = 0; i < COUNT(keys); i++) {
        const char *value = git_config_get(callers, keys[i]), *dot = strchr(keys[i], '.');

        if (value)
            buf_printf(out, "[%.*s]\n", (int)(dot - keys[i]), keys[i]);
        add_git_setting(out, dot + 1, value);
    }
}

void give_git_settings(const struct provision *provision)
{
    AUTO(git_config_free) struct git_config callers = { 0 };
    AUTO_BUF struct buf config = { 0 };
    AUTO_BUF struct buf excludes = { 0 };
    const struct spec *spec = provision->spec;
    struct repository repository;
    char path[PATH_MAX];

    bool in_repository =
        spec->workspace[0] && path_join(path, spec->workspace, SPAN("-")) && git_find(path, &repository);
    callers.git_dir = in_repository ? repository.dir : "";
    git_load_callers_config(spec, &callers);
    config.failed |= callers.shortage < 0;

    const char *name = spec_caller(spec, "GIT_AUTHOR_NAME"), *email = spec_caller(spec, "GIT_AUTHOR_EMAIL");
    buf_add_string(&config, "[include]\n\tpath = /etc/gitconfig\n[user]\n");
    add_git_setting(&config, "name", name[0] ? name : git_config_get(&callers, "user.name"));
    add_git_setting(&config, "email", email[0] ? email : git_config_get(&callers, "user.email"));
    buf_add_string(&config, "[core]\n\texcludesFile = " GUEST_FILES_PATH "/gitignore\n");
    /* The top folder of the workspace's volume then belongs to root, whoever the guest is. */
    if (guest_has(provision->guest, BACKEND_SETS_UP_UNPRIVILEGED))
        buf_add_string(&config, "[safe]\n\tdirectory = *\n");
    add_preferences(&callers, &config);
    give_git_helper(provision, &callers, in_repository ? &repository : NULL, &config);
    give_settings(provision, "GIT_CONFIG_SYSTEM", "gitconfig", &config);

    const char *ignore = git_config_get(&callers, "core.excludesfile");
    if (git_config_path(&callers, ignore ? ignore : "~/.config/git/ignore", callers.home, path))
        give_read_source(spec, path, &excludes);
    buf_printf(&excludes, "\n%s", buf_string(&provision->guest->git_excludes));
    give_text(provision, "gitignore", &excludes);
}
