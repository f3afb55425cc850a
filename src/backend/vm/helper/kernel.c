#include "backend/vm/helper/kernel.h"

#include "backend/vm/helper/modules.h"
#include "backend/vm/helper/package.h"
#include "base/fd.h"
#include "base/tree.h"

#define INSTALLED_FOLDER "/boot"

/* From the kernel's boot protocol. */
#define HEADER_MAGIC_AT 0x202
#define HEADER_VERSION_POINTER_AT 0x20e
#define HEADER_VERSION_BASE 0x200
#define HEADER_MAX_BYTES (64 * KIB)

void kernel_free(struct kernel *kernel)
{
    strv_free(&kernel->needed);
}

static int read_release(const char *image, char *release, struct error *error)
{
    AUTO_CLOSE int fd = open(image, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    AUTO_BUF struct buf header = { 0 };

    if (fd < 0)
        return error_set(error, -errno, "read the kernel %s; name another with 'hushbox vm setup --kernel PATH'",
                         image);
    fd_read_some(fd, &header, HEADER_MAX_BYTES);

    struct reader pointer = reader_of(span_skip(buf_span(&header), HEADER_VERSION_POINTER_AT));
    size_t at = HEADER_VERSION_BASE + __builtin_bswap16(wire_get_u16(&pointer));
    struct span text = span_until(span_skip(buf_span(&header), at), " /");
    if (!span_starts(span_skip(buf_span(&header), HEADER_MAGIC_AT), "HdrS") || text.len == 0 ||
        !span_copy(text, release, NAME_MAX))
        return error_refuse(error, "%s is not an x86 kernel; give --kernel a vmlinuz or a bzImage", image);
    return 0;
}

int kernel_open(const char *image, struct kernel *out, struct error *error)
{
    /* Where modules may be, from the image's folder: in a system or an unpacked package, or around the image. */
    static const char places[] = "../lib/modules ../usr/lib/modules .. /lib/modules";
    char release[NAME_MAX], folder[PATH_MAX], path[PATH_MAX];
    int r = read_release(image, release, error);

    kernel_free(out);
    if (r < 0 || !realpath(image, out->image) || !realpath(image, folder) || !path_up(folder))
        return r < 0 ? r : error_set(error, -errno, "find %s", image);
    for (struct span rest = span_of(places); rest.len;)
        if (path_join(path, folder, span_next(&rest, ' ')) && path_join(path, path, span_of(release)) &&
            path_exists_in(path, "modules.builtin") && realpath(path, out->modules))
            return modules_resolve(out, error);
    return error_refuse(error, "the modules of %s are missing; put them in %s/../lib/modules/%s", image, folder,
                        release);
}

static int compare_newest_first(const void *a, const void *b)
{
    return strverscmp(*(char *const *)b, *(char *const *)a);
}

static bool open_installed(struct kernel *out)
{
    AUTO_CLOSE int fd = open(INSTALLED_FOLDER, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    AUTO_STRV struct strv names = { 0 };
    char path[PATH_MAX];

    if (fd < 0 || tree_list(fd, &names) < 0 || names.count == 0)
        return false;
    qsort(names.items, names.count, sizeof(*names.items), compare_newest_first);
    for (size_t i = 0; i < names.count; i++)
        if (span_starts(span_of(names.items[i]), "vmlinuz-") &&
            path_join(path, INSTALLED_FOLDER, span_of(names.items[i])) && kernel_open(path, out, NULL) == 0)
            return true;
    return false;
}

static int open_default(struct maker *maker, struct kernel *out, struct error *error)
{
    char image[PATH_MAX];
    int r = template_add_part(&maker->template, INSTALLED_FOLDER, "", error);

    if (r < 0 || open_installed(out))
        return r;
    return (r = package_get(maker, image, error)) < 0 ? r : kernel_open(image, out, error);
}

/* Keeps the path as it was named, so that the path may be a link that follows upgrades. */
static int remember(const struct maker *maker, const char *named, struct error *error)
{
    if ((unlinkat(maker->folder_fd, TEMPLATES_KERNEL_CHOICE, 0) < 0 && errno != ENOENT) ||
        symlinkat(named, maker->folder_fd, TEMPLATES_KERNEL_CHOICE) < 0)
        return error_set(error, -errno, "write in %s", maker->folder);
    return 0;
}

int kernel_choose(struct maker *maker, const char *named, struct kernel *out, struct error *error)
{
    char choice[PATH_MAX], earlier[PATH_MAX] = "";
    int r;

    if (!path_join(choice, maker->folder, SPAN(TEMPLATES_KERNEL_CHOICE)))
        return error_set(error, -ENAMETOOLONG, "use %s", maker->folder);
    if (named[0])
        r = (r = kernel_open(named, out, error)) < 0 ? r : remember(maker, named, error);
    else if (readlink(choice, earlier, sizeof(earlier) - 1) > 0)
        r = kernel_open(earlier, out, error);
    else
        r = open_default(maker, out, error);
    if (r < 0 || (r = template_add_part(&maker->template, choice, "", error)) < 0)
        return r;
    for (size_t i = 0; i < out->needed.count && r == 0; i++)
        r = template_add_part(&maker->template, out->needed.items[i], "", error);
    return r < 0 ? r : template_add_part(&maker->template, out->image, "", error);
}
