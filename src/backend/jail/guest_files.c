#include "backend/jail/guest_files.h"

#include "backend/jail/ids.h"
#include "base/account.h"
#include "base/fd.h"
#include "base/tree.h"
#include "proto/trust_files.h"
#include "store/folder.h"

#define RESOLV_CONF "nameserver 127.0.0.1\noptions timeout:10\n"
#define HOSTS "127.0.0.1 localhost " JAIL_HOST_NAME "\n::1 localhost ip6-localhost\n"
#define SYSTEM_JAVA_STORE "/etc/ssl/certs/java/cacerts"

/* Opens a path in the topmost layer that has it. The content is untrusted: an image or a guest wrote it. */
static int open_in_layers(const struct plan *plan, const char *path, int flags)
{
    const struct strv *layers = &plan->spec->storage.layers;
    int fd = -ENOENT;

    for (size_t i = layers->count + 1; plan->guest->folders_fd >= 0 && fd == -ENOENT && i--;) {
        AUTO_CLOSE int folder_fd = i == layers->count ? tree_open(plan->guest->data_fd, "", O_PATH)
                                                      : tree_open(plan->guest->folders_fd, layers->items[i], O_PATH);
        AUTO_CLOSE int files_fd = tree_open(folder_fd, FOLDER_FILES, O_PATH | O_DIRECTORY);

        if (files_fd >= 0)
            fd = tree_open_in_root(files_fd, path, flags);
    }
    return fd;
}

static void read_from_layers(const struct plan *plan, const char *path, struct buf *out)
{
    AUTO_CLOSE int fd = open_in_layers(plan, path, O_RDONLY | O_NONBLOCK | O_NOCTTY);

    if (S_ISREG(fd_type(fd)))
        fd_read_all(fd, out, ACCOUNT_FILE_MAX_BYTES);
}

int guest_files_find_user(struct plan *plan, struct error *error)
{
    const char *wanted = spec_user(plan->spec), *folder = strv_get(&plan->spec->storage.image, "workdir");
    struct guest *guest = plan->guest;
    AUTO_BUF struct buf passwd = { 0 };
    AUTO_BUF struct buf groups = { 0 };
    struct account account = { 0 };

    if (wanted[0] || spec_get(plan->spec, OPTION_HOME)) {
        read_from_layers(plan, "/etc/passwd", &passwd);
        read_from_layers(plan, "/etc/group", &groups);
    }
    if (!account_find(span_of(wanted), buf_span(&passwd), buf_span(&groups), &account) && plan->for_real)
        return error_refuse(error, "the image has no user or group '%s'; give -u a number, or a name that it has",
                            wanted);
    guest->uid = account.uid;
    guest->gid = account.gid;
    if (!path_join(guest->home, "/", account.home) || path_has_dot_dot(guest->home) || strcmp(guest->home, "/") == 0)
        span_copy(span_of(account.uid ? "/home/guest" : "/root"), guest->home, sizeof(guest->home));
    return path_join(guest->folder, "/", span_of(folder)) ? 0
                                                          : error_set(error, -ENAMETOOLONG, "use the image's folder");
}

static void link_to_file(struct plan *plan, const char *path, const char *file)
{
    char target[PATH_MAX];

    if (!layout_entry_at(&plan->layout, path) && path_join(target, GUEST_FILES_PATH, span_of(file)))
        layout_add(&plan->layout, ENTRY_LINK, path, target);
}

/* Links each of the space-separated `names` that the image has in `folder`. */
static void link_if_present(struct plan *plan, const char *folder, struct span names, const char *file)
{
    char path[PATH_MAX];

    FOR_EACH_PART (name, names, ' ') {
        AUTO_CLOSE int fd = path_join(path, folder, name) ? open_in_layers(plan, path, O_PATH | O_NOFOLLOW) : -1;

        if (fd >= 0 && !path_has_dot_dot(path))
            link_to_file(plan, path, file);
    }
}

/* An image gets links and not mounts, because installing a package replaces these files. */
static void link_trust(struct plan *plan)
{
    AUTO_STRV struct strv variables = { 0 };
    struct span bundles = SPAN(SPEC_TRUST_BUNDLES);
    char path[PATH_MAX];

    /* The first bundle is where most programs look, so it is linked even in an image that has none. */
    if (span_copy(span_next(&bundles, ' '), path, sizeof(path)))
        link_to_file(plan, path, GUEST_FILE_BUNDLE);
    link_if_present(plan, "/", bundles, GUEST_FILE_BUNDLE);
    /* update-ca-certificates takes the CA from this folder into the bundle that it writes. */
    link_to_file(plan, "/usr/local/share/ca-certificates/hushbox.crt", GUEST_FILE_CA);
    link_if_present(plan, "/", SPAN(SYSTEM_JAVA_STORE), GUEST_FILE_JAVA_TRUST);
    strv_get_all(&plan->spec->storage.image, "env", &variables);

    const char *java = strv_get(&variables, "JAVA_HOME");
    if (java && java[0] == '/')
        link_if_present(plan, java, SPAN(TRUST_JAVA_STORES), GUEST_FILE_JAVA_TRUST);
}

static void replace_with(struct plan *plan, const char *path, struct span content)
{
    const struct layout_entry *entry = layout_entry_at(&plan->layout, path);
    char target[PATH_MAX];

    if (entry && entry->named)
        return;
    layout_add_file(&plan->layout, path_base(path), content);
    /* In a frozen folder, the host's link is an entry of its own, with no mount to guard. */
    if (entry && entry->kind == ENTRY_LINK && strcmp(entry->path, path) == 0 &&
        path_join(target, GUEST_FILES_PATH, span_of(path_base(path))))
        layout_add(&plan->layout, ENTRY_LINK, path, target);
    else
        layout_guard_guest(&plan->layout, GUARD_REPLACE, path, path_base(path));
}

/* Adds a line for the caller to /etc/passwd or /etc/group if it has none, as with LDAP. Many programs need one. */
static void complete_accounts(struct plan *plan, const char *path, unsigned id, const char *rest_of_line)
{
    const char *name = spec_caller(plan->spec, "USER");
    AUTO_BUF struct buf text = { 0 };
    uint64_t number;

    if (file_read(AT_FDCWD, path, &text, ACCOUNT_FILE_MAX_BYTES) < 0)
        return;
    FOR_EACH_PART (fields, buf_span(&text), '\n') {
        span_next(&fields, ':');
        span_next(&fields, ':');
        if (span_to_number(span_next(&fields, ':'), UINT32_MAX, &number) && number == id)
            return;
    }
    buf_printf(&text, "%s%s:x:%u:%s\n", span_ends(buf_span(&text), "\n") ? "" : "\n",
               spec_name_is_valid(span_of(name)) ? name : "guest", id, rest_of_line);
    replace_with(plan, path, buf_span(&text));
}

static void plan_identity(struct plan *plan)
{
    AUTO_BUF struct buf account = { 0 };

    replace_with(plan, "/etc/resolv.conf", SPAN(RESOLV_CONF));
    replace_with(plan, "/etc/hosts", SPAN(HOSTS));
    buf_printf(&account, "%u::%s:/bin/sh", getegid(), plan->guest->home);
    complete_accounts(plan, "/etc/passwd", geteuid(), buf_string(&account));
    complete_accounts(plan, "/etc/group", getegid(), "");
}

/* Covers each of the space-separated `names` in `folder` with `file`, unless the guest can write it. */
static void replace_stores(struct plan *plan, const char *folder, const char *names, const char *file)
{
    char path[PATH_MAX], real[PATH_MAX];

    FOR_EACH_PART (name, span_of(names), ' ')
        if (path_join(path, folder, name) && realpath(path, real) && layout_shows(&plan->layout, real) &&
            !layout_writes(&plan->layout, real))
            layout_guard_guest(&plan->layout, GUARD_REPLACE, real, file);
}

/* Java prints a notice for any variable of options that it reads, so each runtime's own store is replaced instead. */
static void cover_trust(struct plan *plan)
{
    const char *java_home = strv_get(&plan->spec->variables, "JAVA_HOME");
    char path[PATH_MAX], real[PATH_MAX];

    replace_stores(plan, "/", SPEC_TRUST_BUNDLES, GUEST_FILE_BUNDLE);
    replace_stores(plan, "/", SYSTEM_JAVA_STORE " /etc/pki/java/cacerts", GUEST_FILE_JAVA_TRUST);
    for (struct span rest = span_of(spec_caller(plan->spec, "PATH")); rest.len;)
        if (path_join(path, "/", span_next(&rest, ':')) && path_exists_in(path, "java") &&
            path_join(path, path, SPAN("java")) && realpath(path, real) && path_up(real) && path_up(real))
            replace_stores(plan, real, TRUST_JAVA_STORES, GUEST_FILE_JAVA_TRUST);
    if (java_home && java_home[0] == '/')
        replace_stores(plan, java_home, TRUST_JAVA_STORES, GUEST_FILE_JAVA_TRUST);
    layout_add_file(&plan->layout, GUEST_FILE_BUNDLE, SPAN(""));
    layout_add_file(&plan->layout, GUEST_FILE_JAVA_TRUST, SPAN(""));
}

void guest_files_plan(struct plan *plan)
{
    if (plan->layout.has_root) {
        layout_add_file(&plan->layout, "resolv.conf", SPAN(RESOLV_CONF));
        layout_add_file(&plan->layout, "hosts", SPAN(HOSTS));
        link_to_file(plan, "/etc/resolv.conf", "resolv.conf");
        link_to_file(plan, "/etc/hosts", "hosts");
        if (spec_needs_trust_files(plan->spec))
            link_trust(plan);
    } else {
        plan_identity(plan);
        if (spec_needs_trust_files(plan->spec))
            cover_trust(plan);
    }
}

/* The grant that holds `home`/`name`, or NULL. `path` and `host_path` get that path in the guest and on the host. */
static const struct layout_entry *find_share(const struct layout *layout, const char *home, const char *name,
                                             char *path, char *host_path)
{
    const struct layout_entry *entry = path_join(path, home, span_of(name)) ? layout_entry_at(layout, path) : NULL;

    return entry && entry->kind == ENTRY_GRANT && !entry->is_volume &&
                   path_join(host_path, entry->source, span_of(path_below(path, entry->path)))
               ? entry
               : NULL;
}

/* Whether the path names a regular file, through no link. */
static bool is_plain_file(const char *host_path)
{
    char real[PATH_MAX];

    return realpath(host_path, real) && strcmp(real, host_path) == 0 && S_ISREG(path_type(real));
}

static bool cover_nss_modules(struct layout *layout, const char *home, const char *name)
{
    char path[PATH_MAX], host_path[PATH_MAX];

    if (!find_share(layout, home, name, path, host_path) || !is_plain_file(host_path))
        return false;
    layout_guard_guest(layout, GUARD_REPLACE, path, NSS_MODULES_FILE);
    return true;
}

/* Puts a scratch folder in place of ~/.pki. Mounting makes an empty ~/.pki where the caller has none. */
static bool add_nss_folder(struct layout *layout, const char *home)
{
    char path[PATH_MAX], host_path[PATH_MAX];
    const struct layout_entry *share = find_share(layout, home, ".pki", path, host_path);
    struct stat status;

    if (!share || strcmp(share->path, path) == 0)
        return false;
    if (lstat(host_path, &status) == 0 ? !S_ISDIR(status.st_mode)
                                       : !share->writable || !path_up(host_path) || access(host_path, W_OK) < 0)
        return false;
    layout_add(layout, ENTRY_SCRATCH, path, "755");
    return path_join(path, home, SPAN(NSS_OLD_FOLDER "/" NSS_MODULES_FILE)) &&
           layout_add(layout, ENTRY_LINK, path, GUEST_FILES_PATH "/" NSS_MODULES_FILE);
}

/*
 * The agent writes nothing to a home folder that is the caller's. The caller's NSS databases show as they are, with
 * hushbox's list of modules mounted over the caller's list.
 */
void guest_files_plan_shared_home(struct plan *plan)
{
    const char *chosen = strv_get(&plan->spec->variables, "HOME");
    const char *home = chosen && chosen[0] == '/' ? chosen : plan->guest->home;
    struct layout *layout = &plan->layout;
    char real[PATH_MAX];

    if (!layout->has_root && realpath(home, real))
        home = real;
    if (path_has_dot_dot(home))
        return;

    bool has_old = cover_nss_modules(layout, home, NSS_OLD_FOLDER "/" NSS_MODULES_FILE);
    bool has_new = cover_nss_modules(layout, home, NSS_NEW_FOLDER "/" NSS_MODULES_FILE);
    if (has_old || has_new || add_nss_folder(layout, home))
        layout_add_file(layout, NSS_MODULES_FILE, SPAN(NSS_MODULE));
}
