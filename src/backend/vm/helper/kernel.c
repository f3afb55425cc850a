#include "backend/vm/helper/kernel.h"

#include "backend/vm/protocol.h"
#include "base/fd.h"
#include "base/process.h"
#include "base/tree.h"
#include "base/walk.h"
#include "proto/helper.h"

#include <archive.h>
#include <archive_entry.h>
#include <glob.h>
#include <stdio.h>

#define MODULE_MAX_BYTES (64 * MIB)
#define DEPENDENCY_MAX_DEPTH 16

#define INSTALLED_FOLDER "/boot"

/* From the kernel's boot protocol. */
#define HEADER_MAGIC_AT 0x202
#define HEADER_VERSION_POINTER_AT 0x20e
#define HEADER_VERSION_BASE 0x200
#define HEADER_MAX_BYTES (64 * KIB)

#define META_PACKAGE "linux-image-amd64"
#define PACKAGE_FOLDER "package"
#define DRAFT_FOLDER "package.new"
#define CURE "install a kernel, or name one with 'hushbox vm setup --kernel PATH'"

#define AGENT_MAX_BYTES (16 * MIB)

static const char required_modules[] =
    "virtio_mmio virtio_console 9pnet_virtio 9p overlay nft_chain_nat nft_redir nf_conntrack_netlink";
/* Some kernels ask for this module only as they load the others, and the guest has no modprobe to answer. */
static const char late_module[] = "crc32c_generic";

/* File names have "-" where the kernel has "_". `out` holds NAME_MAX bytes. */
static bool name_module(struct span file, char *out)
{
    if (!span_copy(span_until(span_take_last(&file, '/'), "."), out, NAME_MAX))
        return false;
    for (char *c = out; (c = strchr(c, '-'));)
        *c = '_';
    return true;
}

static int list_module(struct walk *walk, const struct walk_entry *entry)
{
    char name[NAME_MAX];

    if (entry->listed->type == DT_DIR)
        walk_descend(entry, NULL);
    else if (entry->listed->type == DT_REG && strstr(entry->name, ".ko") && name_module(span_of(entry->name), name))
        strv_printf(walk->context, "%s=%s", name, buf_string(&walk->path));
    return 0;
}

/* `catalog` gets NAME=PATH for each module. A built-in module has no path. */
static void list_modules(const struct kernel *kernel, struct strv *catalog)
{
    AUTO_CLOSE int fd = open(kernel->modules, O_PATH | O_DIRECTORY | O_CLOEXEC);
    AUTO_WALK struct walk walk = { .visit = list_module, .context = catalog };
    AUTO_BUF struct buf built_in = { 0 };
    char name[NAME_MAX], path[PATH_MAX];

    buf_add_string(&walk.path, kernel->modules);
    walk_tree(&walk, fd, -1, NULL);
    if (path_join(path, kernel->modules, SPAN("modules.builtin")))
        file_read(AT_FDCWD, path, &built_in, MODULE_MAX_BYTES);
    for (struct span lines = buf_span(&built_in); lines.len;)
        if (name_module(span_next(&lines, '\n'), name))
            strv_printf(catalog, "%s=", name);
}

/* Appends the module, decompressed. */
static int read_module(const char *path, struct buf *out, struct error *error)
{
    struct archive *reader = archive_read_new();
    struct archive_entry *entry;
    ssize_t n = -1;
    char *room;

    if (reader && archive_read_support_filter_xz(reader) == ARCHIVE_OK &&
        archive_read_support_filter_zstd(reader) == ARCHIVE_OK &&
        archive_read_support_filter_gzip(reader) == ARCHIVE_OK &&
        archive_read_support_format_raw(reader) == ARCHIVE_OK &&
        archive_read_open_filename(reader, path, MIB) == ARCHIVE_OK &&
        archive_read_next_header(reader, &entry) == ARCHIVE_OK)
        while (buf_len(out) < MODULE_MAX_BYTES && (room = buf_reserve(out, MIB)) &&
               (n = archive_read_data(reader, room, MIB)) > 0)
            buf_commit(out, (size_t)n);

    const char *why = reader && n < 0 ? archive_error_string(reader) : NULL;
    int r = n ? error_refuse(error, "cannot read %s: %s", path, why ? why : "it is too large") : 0;
    archive_read_free(reader);
    return r;
}

/* A package has no modules.dep, so each module is asked what it depends on. */
static int add_module(struct kernel *kernel, const struct strv *catalog, struct span wanted, unsigned depth,
                      struct error *error)
{
    static const char mark[] = "\0depends=";
    AUTO_BUF struct buf module = { 0 };
    char name[NAME_MAX];
    const char *path = name_module(wanted, name) ? strv_get(catalog, name) : NULL;
    int r;

    if (!path || depth > DEPENDENCY_MAX_DEPTH)
        return error_refuse(
            error,
            "%s lacks the module %.*s, as cloud kernels do; name a generic one with 'hushbox vm setup --kernel PATH'",
            kernel->image, SPAN_ARG(wanted));
    if (!path[0] || strv_has(&kernel->needed, path))
        return 0;
    if ((r = read_module(path, &module, error)) < 0)
        return r;

    const char *found = memmem(buf_string(&module), buf_len(&module), mark, sizeof(mark) - 1);
    for (struct span rest = span_of(found ? found + sizeof(mark) - 1 : NULL); rest.len;)
        if ((r = add_module(kernel, catalog, span_next(&rest, ','), depth + 1, error)) < 0)
            return r;
    return strv_add(&kernel->needed, span_of(path)) < 0 ? error_memory(error) : 0;
}

static int find_needed_modules(struct kernel *kernel, struct error *error)
{
    AUTO_STRV struct strv catalog = { 0 };
    int r = 0;

    list_modules(kernel, &catalog);
    if (catalog.failed)
        return error_memory(error);
    if (strv_get(&catalog, late_module))
        r = add_module(kernel, &catalog, span_of(late_module), 0, error);
    for (struct span rest = span_of(required_modules); rest.len && r == 0;)
        r = add_module(kernel, &catalog, span_next(&rest, ' '), 0, error);
    return r;
}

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

/* Finds the modules of a kernel's image, and checks that the kernel has all that a guest needs. */
static int open_image(const char *image, struct kernel *out, struct error *error)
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
            return find_needed_modules(out, error);
    return error_refuse(error, "the modules of %s are missing; put them in %s/../lib/modules/%s", image, folder,
                        release);
}

static bool find_one(const char *pattern, char *out)
{
    glob_t found = { 0 };
    bool exists = glob(pattern, 0, NULL, &found) == 0 && realpath(found.gl_pathv[0], out);

    globfree(&found);
    return exists;
}

static int name_package(const struct maker *maker, char *name, struct error *error)
{
    const char *argv[] = { "/usr/bin/apt-cache", "depends", META_PACKAGE, NULL };
    AUTO_BUF struct buf text = { 0 };

    if (access(argv[0], X_OK) < 0)
        return error_refuse(error, "there is no kernel for a VM, and no apt to get one; " CURE);
    maker_run_program(maker, argv, maker->apt_variables, NULL, &text, NULL);
    for (struct span lines = buf_span(&text); lines.len;) {
        struct span line = span_trim(span_next(&lines, '\n'));

        if (span_eat(&line, "Depends: ") && span_starts(line, "linux-image-") && span_copy(line, name, NAME_MAX))
            return 0;
    }
    return error_refuse(error, "there is no kernel for a VM, and apt knows no " META_PACKAGE
                               "; run 'sudo apt-get update', or " CURE);
}

static int remove_unless_needed(struct walk *walk, const struct walk_entry *entry)
{
    if (entry->listed->type == DT_DIR) {
        walk_descend(entry, NULL);
        unlinkat(entry->folder->fd, entry->name, AT_REMOVEDIR);
    } else if (entry->listed->type == DT_REG && strstr(entry->name, ".ko") &&
               !strv_has(walk->context, buf_string(&walk->path))) {
        unlinkat(entry->folder->fd, entry->name, 0);
    }
    return 0;
}

/* Removes the package's other modules, which are hundreds of megabytes of drivers. */
static void keep_only_needed(struct kernel *kernel)
{
    AUTO_CLOSE int fd = tree_open_folder(AT_FDCWD, kernel->modules);
    AUTO_WALK struct walk walk = { .visit = remove_unless_needed, .context = &kernel->needed };

    buf_add_string(&walk.path, kernel->modules);
    walk_tree(&walk, fd, -1, NULL);
}

static int unpack_here(const struct maker *maker, const char *name, struct error *error)
{
    AUTO(kernel_free) struct kernel kernel = { 0 };
    AUTO_BUF struct buf said = { 0 };
    char path[PATH_MAX];
    int r;

    helper_tell(VM_NOTICE, "downloading the kernel %s", name);
    if ((r = maker_run_program(maker, (const char *[]){ "/usr/bin/apt-get", "-qq", "download", name, NULL },
                               maker->apt_variables, ".", &said, error)) < 0)
        return error_wrap(error, r, "cannot download a kernel (try 'sudo apt-get update')");
    helper_tell(VM_NOTICE, "unpacking it");
    if (!find_one("*.deb", path) ||
        (r = maker_run_program(maker, (const char *[]){ "/usr/bin/dpkg-deb", "-x", path, "root", NULL },
                               maker->apt_variables, ".", &said, error)) < 0 ||
        unlink(path) < 0 || !find_one("root/boot/vmlinuz-*", path))
        return r < 0 ? r : error_refuse(error, "%s has no kernel in it; " CURE, name);
    if ((r = open_image(path, &kernel, error)) < 0)
        return r;
    keep_only_needed(&kernel);
    return symlink("root", name) < 0 ? error_set(error, -errno, "write in %s", maker->folder) : 0;
}

static int download(const struct maker *maker, const char *name, struct error *error)
{
    tree_remove(maker->folder_fd, DRAFT_FOLDER);
    if (mkdir(DRAFT_FOLDER, 0700) < 0 || chdir(DRAFT_FOLDER) < 0)
        return error_set(error, -errno, "write in %s", maker->folder);

    int r = unpack_here(maker, name, error);
    if (fchdir(maker->folder_fd) < 0 ||
        (r == 0 && (tree_remove(maker->folder_fd, PACKAGE_FOLDER) < 0 || rename(DRAFT_FOLDER, PACKAGE_FOLDER) < 0)))
        r = error_set(error, -errno, "write in %s", maker->folder);
    tree_remove(maker->folder_fd, DRAFT_FOLDER);
    return r;
}

/*
 * Downloads and unpacks the distribution's kernel package, unless an earlier set-up has; apt checks the signature.
 * `image` gets the kernel's path. Enters the folder of all templates, to which the package's paths are relative.
 */
static int get_package(const struct maker *maker, char *image, struct error *error)
{
    static const char pattern[] = PACKAGE_FOLDER "/root/boot/vmlinuz-*";
    char name[NAME_MAX];
    int r;

    if (fchdir(maker->folder_fd) < 0)
        return error_set(error, -errno, "enter %s", maker->folder);
    if (!maker->is_asked_for && find_one(pattern, image))
        return 0;
    /* An unpacked package leaves a link with its name in PACKAGE_FOLDER, so it is not downloaded twice. */
    if ((r = name_package(maker, name, error)) < 0 ||
        (!path_exists_in(PACKAGE_FOLDER, name) && (r = download(maker, name, error)) < 0))
        return r;
    return find_one(pattern, image)
               ? 0
               : error_refuse(error, "the kernel is gone from %s; remove that folder", maker->folder);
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
            path_join(path, INSTALLED_FOLDER, span_of(names.items[i])) && open_image(path, out, NULL) == 0)
            return true;
    return false;
}

static int open_default(struct maker *maker, struct kernel *out, struct error *error)
{
    char image[PATH_MAX];
    int r;

    template_add_part(&maker->template, INSTALLED_FOLDER, "");
    if (open_installed(out))
        return 0;
    return (r = get_package(maker, image, error)) < 0 ? r : open_image(image, out, error);
}

/* Keeps the path as it was named, so that the path may be a link that follows upgrades. */
static int remember_choice(const struct maker *maker, const char *named, struct error *error)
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
        r = (r = open_image(named, out, error)) < 0 ? r : remember_choice(maker, named, error);
    else if (readlink(choice, earlier, sizeof(earlier) - 1) > 0)
        r = open_image(earlier, out, error);
    else
        r = open_default(maker, out, error);
    template_add_part(&maker->template, choice, "");
    for (size_t i = 0; i < out->needed.count; i++)
        template_add_part(&maker->template, out->needed.items[i], "");
    template_add_part(&maker->template, out->image, "");
    return r;
}

static int explain_archive(struct archive *writer, struct error *error)
{
    return error_set(error, -archive_errno(writer), "write the initramfs");
}

static int add_entry(struct archive *writer, const char *name, mode_t mode, struct span content, struct error *error)
{
    struct archive_entry *entry = archive_entry_new();

    if (!entry)
        return error_memory(error);
    archive_entry_set_pathname(entry, name);
    archive_entry_set_mode(entry, mode);
    archive_entry_set_nlink(entry, 1);
    archive_entry_set_size(entry, (la_int64_t)content.len);

    bool is_written = archive_write_header(writer, entry) == ARCHIVE_OK &&
                      archive_write_data(writer, content.data, content.len) == (la_ssize_t)content.len;
    archive_entry_free(entry);
    return is_written ? 0 : explain_archive(writer, error);
}

static int add_entries(struct archive *writer, const struct kernel *kernel, struct error *error)
{
    AUTO_BUF struct buf content = { 0 };
    char path[PATH_MAX];
    int r = process_find_helper("hushbox-agent", path, error);

    if (r == 0 && (r = file_read(AT_FDCWD, path, &content, AGENT_MAX_BYTES)) < 0)
        return error_set(error, r, "read %s", path);
    if (r < 0 || (r = add_entry(writer, "init", S_IFREG | 0755, buf_span(&content), error)) < 0 ||
        (r = add_entry(writer, "modules", S_IFDIR | 0755, SPAN(""), error)) < 0)
        return r;
    for (size_t i = 0; i < kernel->needed.count && r == 0; i++) {
        buf_clear(&content);
        snprintf(path, sizeof(path), "modules/%03zu-%s", i, path_base(kernel->needed.items[i]));
        if ((r = read_module(kernel->needed.items[i], &content, error)) == 0)
            r = add_entry(writer, path, S_IFREG | 0644, buf_span(&content), error);
    }
    return r;
}

int kernel_write_initramfs(const char *path, const struct kernel *kernel, struct error *error)
{
    struct archive *writer = archive_write_new();
    int r;

    if (!writer)
        return error_memory(error);
    if (archive_write_set_format_cpio_newc(writer) != ARCHIVE_OK ||
        archive_write_open_filename(writer, path) != ARCHIVE_OK)
        r = explain_archive(writer, error);
    else if ((r = add_entries(writer, kernel, error)) == 0 && archive_write_close(writer) != ARCHIVE_OK)
        r = explain_archive(writer, error);
    archive_write_free(writer);
    return r;
}
