/* The part of a plan that has the guest's clients find the sandbox's CA. agent/trust.h has the rest. */
#include "backend/jail/plan.h"
#include "proto/trust_files.h"

#include <unistd.h>

static const char system_java_stores[] = "/etc/ssl/certs/java/cacerts /etc/pki/java/cacerts";

static void replace_store(struct plan *plan, const char *folder, struct span name, const char *file)
{
    char path[PATH_MAX], real[PATH_MAX];

    if (path_join(path, folder, name) && realpath(path, real) && view_shows(&plan->view, real) &&
        !view_writes(&plan->view, real))
        view_guard_guest(&plan->view, GUARD_REPLACE, real, file);
}

static void replace_java_store(struct plan *plan, const char *runtime)
{
    for (struct span rest = SPAN(TRUST_JAVA_STORES); rest.len;)
        replace_store(plan, runtime, span_next(&rest, ' '), GUEST_FILE_JAVA_TRUST);
}

/* Java reads no variable without printing so, hence each runtime's own store is replaced. */
void plan_trust_stores(struct plan *plan)
{
    const char *java_home = strv_get(&plan->spec->variables, "JAVA_HOME");
    char path[PATH_MAX], real[PATH_MAX];

    for (struct span rest = SPAN(SPEC_TRUST_BUNDLES); rest.len;)
        replace_store(plan, "/", span_next(&rest, ' '), GUEST_FILE_BUNDLE);
    for (struct span rest = span_of(system_java_stores); rest.len;)
        replace_store(plan, "/", span_next(&rest, ' '), GUEST_FILE_JAVA_TRUST);
    for (struct span rest = span_of(spec_caller(plan->spec, "PATH")); rest.len;)
        if (path_join(path, "/", span_next(&rest, ':')) && path_exists_in(path, "java") &&
            path_join(path, path, SPAN("java")) && realpath(path, real) && path_up(real) && path_up(real))
            replace_java_store(plan, real);
    if (java_home && java_home[0] == '/')
        replace_java_store(plan, java_home);
    view_add_file(&plan->view, GUEST_FILE_BUNDLE, SPAN(""));
    view_add_file(&plan->view, GUEST_FILE_JAVA_TRUST, SPAN(""));
}

/* The caller's folder in which the guest's path `home`/`name` lies, or NULL; and that path on both sides. */
static const struct view_entry *find_share(const struct view *view, const char *home, const char *name, char *path,
                                           char *host_path)
{
    const struct view_entry *entry = path_join(path, home, span_of(name)) ? view_entry_at(view, path) : NULL;

    return entry && entry->kind == ENTRY_GRANT && !entry->is_volume &&
                   path_join(host_path, entry->source, span_of(path_below(path, entry->path)))
               ? entry
               : NULL;
}

/* Whether it is a file, and no link is on the way to it. */
static bool is_plain_file(const char *host_path)
{
    char real[PATH_MAX];
    struct stat status;

    return realpath(host_path, real) && strcmp(real, host_path) == 0 && stat(real, &status) == 0 &&
           S_ISREG(status.st_mode);
}

static bool cover_nss_modules(struct view *view, const char *home, const char *name)
{
    char path[PATH_MAX], host_path[PATH_MAX];

    if (!find_share(view, home, name, path, host_path) || !is_plain_file(host_path))
        return false;
    view_guard_guest(view, GUARD_REPLACE, path, NSS_MODULES_FILE);
    return true;
}

/* A folder that only the guest has, in place of ~/.pki. Mounting it makes an empty one where the caller has none. */
static bool add_nss_folder(struct view *view, const char *home)
{
    char path[PATH_MAX], host_path[PATH_MAX];
    const struct view_entry *share = find_share(view, home, ".pki", path, host_path);
    struct stat status;

    if (!share || strcmp(share->path, path) == 0)
        return false;
    if (lstat(host_path, &status) == 0 ? !S_ISDIR(status.st_mode)
                                       : !share->writable || !path_up(host_path) || access(host_path, W_OK) < 0)
        return false;
    view_add(view, ENTRY_SCRATCH, path, "755");
    return path_join(path, home, SPAN(NSS_OLD_FOLDER "/" NSS_MODULES_FILE)) &&
           view_add(view, ENTRY_LINK, path, GUEST_FILES_PATH "/" NSS_MODULES_FILE);
}

/*
 * The agent writes nothing to a home folder that is the caller's. The caller's databases show as they are, with our
 * list of modules mounted over theirs.
 */
void plan_trust_in_shared_home(struct plan *plan)
{
    const char *chosen = strv_get(&plan->spec->variables, "HOME");
    const char *home = chosen && chosen[0] == '/' ? chosen : plan->guest->home;
    struct view *view = &plan->view;
    char real[PATH_MAX];

    if (!view->has_root && realpath(home, real))
        home = real;
    if (path_has_dot_dot(home))
        return;

    bool has_old = cover_nss_modules(view, home, NSS_OLD_FOLDER "/" NSS_MODULES_FILE);
    bool has_new = cover_nss_modules(view, home, NSS_NEW_FOLDER "/" NSS_MODULES_FILE);
    if (has_old || has_new || add_nss_folder(view, home))
        view_add_file(view, NSS_MODULES_FILE, SPAN(NSS_MODULE));
}
