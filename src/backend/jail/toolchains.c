#include "backend/jail/toolchains.h"

#include "base/fd.h"
#include "base/listing.h"
#include "store/state.h"

#define FOLDER_MAX_ENTRIES 4096

/* Version managers' folders, below the home folder. They hold only installed programs. */
static const char managers[] = ".pyenv .rbenv .nodenv .goenv .jenv .nvm .asdf .volta .fnm .rustup .sdkman/candidates "
                               ".local/share/mise .local/share/fnm .local/share/pnpm .local/share/uv/python "
                               ".local/share/uv/tools .local/share/pipx/venvs .local/pipx/venvs .bun/install/global";
static const char package_markers[] = "pyvenv.cfg conda-meta lib/modules pkg/tool include/node lib/rustlib Cellar";
static const char companions[] = "lib lib64 libexec include share";
static const char credential_files[] = ".env .npmrc etc/npmrc .pypirc .netrc .condarc pip.conf credentials "
                                       "credentials.toml";

/* Whether a folder is too wide to share: it holds the home folder, or the unrelated files of many programs. */
static bool is_too_wide(const struct plan *plan, const char *real)
{
    const char *home = spec_caller(plan->spec, "REAL_HOME");
    char state[PATH_MAX];

    if (path_within(home, real) || path_within(spec_caller(plan->spec, "ACCOUNT_HOME"), real) ||
        spec_is_system_folder(real) || span_among(span_of(real), "/tmp /var/tmp /mnt /media /srv /run/user"))
        return true;
    if (path_within(real, home) && span_among(span_of(path_below(real, home)), ".local .local/share .config .cache"))
        return true;
    return strcmp(real, spec_caller(plan->spec, "XDG_RUNTIME_DIR")) == 0 ||
           (state_locate(plan->spec, state) && (path_within(state, real) || path_within(real, state)));
}

/* Refuses links in writable folders, and even in a read-only workspace: a guest or a stranger may have made them. */
static int refuse_guests_link(void *context, const char *component, const struct stat *status)
{
    const struct plan *plan = context;
    bool is_guests = layout_writes(&plan->layout, component) || path_within(component, plan->workspace);

    return S_ISLNK(status->st_mode) && is_guests ? -EXDEV : 0;
}

static bool is_callers(const struct plan *plan, const char *real)
{
    struct stat status;

    return !spec_is_system_folder(real) && stat(real, &status) == 0 &&
           (status.st_uid == geteuid() || path_within(real, spec_caller(plan->spec, "REAL_HOME")));
}

/* What is in no package may be the caller's own scripts, with keys in them, so the file view serves it. */
static void share(struct plan *plan, const char *path, bool is_packaged)
{
    char real[PATH_MAX], file[PATH_MAX];

    if (path_walk(path, real, refuse_guests_link, plan) < 0 || is_too_wide(plan, real))
        return;
    layout_add_links(&plan->layout, path, real);

    /* A toolchain may go into an empty folder or a lasting home, but not over what the caller mounted. */
    const struct layout_entry *around = layout_entry_at(&plan->layout, real);
    if (layout_shows(&plan->layout, real) || (around && around->named))
        return;

    struct layout_entry *entry = layout_add(&plan->layout, ENTRY_SYSTEM, real, real);
    if (entry && !is_packaged && is_callers(plan, real)) {
        entry->served = true;
        return;
    }
    for (struct span rest = span_of(credential_files); rest.len;)
        if (path_join(file, real, span_next(&rest, ' ')) && access(file, F_OK) == 0)
            strv_add(&plan->toolchain_credentials, span_of(file));
}

static bool find_manager(const struct plan *plan, const char *real, char *out)
{
    const char *home = spec_caller(plan->spec, "REAL_HOME");

    for (struct span rest = span_of(managers); rest.len && path_within(real, home);)
        if (path_join(out, home, span_next(&rest, ' ')) && path_within(real, out))
            return true;
    return false;
}

static bool has_marker(const char *folder)
{
    char name[NAME_MAX];

    for (struct span rest = span_of(package_markers); rest.len;)
        if (span_copy(span_next(&rest, ' '), name, sizeof(name)) && path_exists_in(folder, name))
            return true;
    return false;
}

static void follow_link(struct plan *plan, const char *link);

/* Shares what the programs in a real folder need. Returns whether it was recognised as part of a package. */
static bool share_package(struct plan *plan, const char *folder)
{
    char root[PATH_MAX], path[PATH_MAX];
    const char *modules = strstr(folder, "/node_modules/");

    if (modules && !find_manager(plan, folder, root))
        span_copy(span_make(folder, (size_t)(modules - folder) + strlen("/node_modules")), root, sizeof(root));
    else if (!find_manager(plan, folder, root)) {
        if (!span_among(span_of(path_base(folder)), "bin sbin shims condabin") || !path_join(root, folder, SPAN("")) ||
            !path_up(root))
            return false;
        if (strcmp(path_base(folder), "shims") != 0 && !has_marker(root)) {
            bool is_home = path_within(spec_caller(plan->spec, "REAL_HOME"), root);

            for (struct span rest = span_of(companions); rest.len && !is_home;)
                if (path_join(path, root, span_next(&rest, ' ')))
                    share(plan, path, true);
            return false;
        }
    }
    bool is_new = !layout_shows(&plan->layout, root);
    share(plan, root, true);
    /* A virtual environment runs on an interpreter that lies elsewhere. */
    if (is_new && layout_shows(&plan->layout, root) && path_join(path, folder, SPAN("python")))
        follow_link(plan, path);
    return true;
}

static void follow_link(struct plan *plan, const char *link)
{
    char real[PATH_MAX], folder[PATH_MAX], manager[PATH_MAX];
    struct stat status;

    if (!realpath(link, real) || stat(real, &status) < 0 || !S_ISREG(status.st_mode) || !(status.st_mode & 0111))
        return;
    /* A link that a guest could have made must not choose what the next guest sees. */
    if (path_walk(link, folder, refuse_guests_link, plan) < 0 && !find_manager(plan, real, manager))
        return;
    path_parent(folder, real);
    if (!layout_shows(&plan->layout, real) && !share_package(plan, folder))
        share(plan, real, false);
    layout_add_links(&plan->layout, link, real);
}

static void follow_links_in(struct plan *plan, const char *folder)
{
    AUTO_CLOSE int fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    AUTO_LISTING struct listing listing = { 0 };
    char link[PATH_MAX], target[PATH_MAX];

    plan->layout.failed |= listing_read(fd, NULL, 0, FOLDER_MAX_ENTRIES, &listing) == -ENOMEM;
    FOR_EACH (const struct listed, entry, listing.items, listing.count) {
        ssize_t len = entry->type == DT_LNK ? readlinkat(fd, entry->name, target, sizeof(target)) : 0;

        /* A target without a slash stays in this folder. */
        if (len > 0 && memchr(target, '/', (size_t)len) && path_join(link, folder, span_of(entry->name)))
            follow_link(plan, link);
    }
}

/* rustup's programs are all one proxy, which finds the toolchains through a variable or the home folder. */
static void share_rustup(struct plan *plan)
{
    const char *chosen = spec_caller(plan->spec, "RUSTUP_HOME");
    char path[PATH_MAX];

    if (!path_join(path, spec_caller(plan->spec, "HOME"), span_of(chosen[0] == '/' ? chosen : ".rustup")))
        return;
    share(plan, path, true);
    if (chosen[0] == '/')
        strv_set(&plan->guest->variables, SPAN("RUSTUP_HOME"), span_of(path));
}

static void share_path_folder(struct plan *plan, const char *folder)
{
    char real[PATH_MAX];

    if (path_walk(folder, real, refuse_guests_link, plan) < 0 || is_too_wide(plan, real) || !path_exists_in(real, "."))
        return;
    if (!layout_writes(&plan->layout, real)) {
        if (!layout_shows(&plan->layout, real))
            share_package(plan, real);
        share(plan, folder, false);
    }
    if (path_exists_in(real, "rustup"))
        share_rustup(plan);
    follow_links_in(plan, real);
}

void toolchains_plan(struct plan *plan)
{
    AUTO_STRV struct strv seen = { 0 };
    char folder[PATH_MAX];

    FOR_EACH_PART (entry, span_of(spec_caller(plan->spec, "PATH")), ':')
        if (span_starts(entry, "/") && path_join(folder, "/", entry) && !strv_has(&seen, folder) &&
            strv_add(&seen, span_of(folder)) == 0)
            share_path_folder(plan, folder);
    if (strv_has(&seen, "/usr/local/bin"))
        follow_links_in(plan, "/usr/local/bin");
    /* A project's own environment is used without being on PATH. */
    if (plan->workspace[0] && path_join(folder, plan->workspace, SPAN(".venv/bin/python")))
        follow_link(plan, folder);
}
