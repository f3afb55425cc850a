/* The part of a plan for a guest whose root is an image. All that is read here is the image's or a guest's work. */
#include "backend/jail/ids.h"
#include "backend/jail/plan.h"
#include "base/account.h"
#include "base/fd.h"
#include "base/tree.h"
#include "proto/trust_files.h"
#include "store/folder.h"

/* From the topmost layer that has it. A descriptor, or a negative errno. */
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
    struct stat status;

    if (fd >= 0 && fstat(fd, &status) == 0 && S_ISREG(status.st_mode))
        fd_read_all(fd, out, ACCOUNT_FILE_MAX_BYTES);
}

int plan_image_user(struct plan *plan, struct error *error)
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

    if (!view_entry_at(&plan->view, path) && path_join(target, GUEST_FILES_PATH, span_of(file)))
        view_add(&plan->view, ENTRY_LINK, path, target);
}

static void link_if_present(struct plan *plan, const char *folder, struct span name, const char *file)
{
    char path[PATH_MAX];
    AUTO_CLOSE int fd = path_join(path, folder, name) ? open_in_layers(plan, path, O_PATH | O_NOFOLLOW) : -1;

    if (fd >= 0 && !path_has_dot_dot(path))
        link_to_file(plan, path, file);
}

/* Links and not mounts, because installing a package replaces these files. */
static void link_trust(struct plan *plan)
{
    AUTO_STRV struct strv variables = { 0 };
    struct span bundles = SPAN(SPEC_TRUST_BUNDLES);
    char path[PATH_MAX];

    /* The first is where most programs look, so it is there even in an image that has none. */
    if (span_copy(span_next(&bundles, ' '), path, sizeof(path)))
        link_to_file(plan, path, GUEST_FILE_BUNDLE);
    while (bundles.len)
        link_if_present(plan, "/", span_next(&bundles, ' '), GUEST_FILE_BUNDLE);
    /* From here, update-ca-certificates puts it into the bundle that it writes. */
    link_to_file(plan, "/usr/local/share/ca-certificates/hushbox.crt", GUEST_FILE_CA);
    link_if_present(plan, "/", SPAN("/etc/ssl/certs/java/cacerts"), GUEST_FILE_JAVA_TRUST);
    strv_get_all(&plan->spec->storage.image, "env", &variables);

    const char *java = strv_get(&variables, "JAVA_HOME");
    for (struct span rest = SPAN(TRUST_JAVA_STORES); java && java[0] == '/' && rest.len;)
        link_if_present(plan, java, span_next(&rest, ' '), GUEST_FILE_JAVA_TRUST);
}

void plan_image_links(struct plan *plan)
{
    view_add_file(&plan->view, "resolv.conf", SPAN(JAIL_RESOLV_CONF));
    view_add_file(&plan->view, "hosts", SPAN(JAIL_HOSTS));
    link_to_file(plan, "/etc/resolv.conf", "resolv.conf");
    link_to_file(plan, "/etc/hosts", "hosts");
    if (spec_needs_trust_files(plan->spec))
        link_trust(plan);
}
