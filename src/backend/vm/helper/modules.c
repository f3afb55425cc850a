#include "backend/vm/helper/modules.h"

#include "base/fd.h"
#include "base/walk.h"

#include <archive.h>

#define MODULE_MAX_BYTES (64 * MIB)
#define MAX_DEPTH 16

static const char required[] =
    "virtio_mmio virtio_console 9pnet_virtio 9p overlay nft_chain_nat nft_redir nf_conntrack_netlink";
/* Some kernels ask for this module only as they load the others, and the guest has no modprobe to answer. */
static const char asked_for_later[] = "crc32c_generic";

struct module_catalog {
    struct strv modules; /* NAME=PATH; a built-in module has no path */
    struct kernel *kernel;
};

static void catalog_free(struct module_catalog *catalog)
{
    strv_free(&catalog->modules);
}

/* File names have "-" where the kernel has "_". `out` holds NAME_MAX bytes. */
static bool name_of(struct span file, char *out)
{
    const char *slash = memrchr(file.data, '/', file.len);

    if (!span_copy(span_until(span_skip(file, slash ? (size_t)(slash + 1 - file.data) : 0), "."), out, NAME_MAX))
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
    else if (entry->listed->type == DT_REG && strstr(entry->name, ".ko") && name_of(span_of(entry->name), name))
        strv_printf(walk->context, "%s=%s", name, buf_string(&walk->path));
    return 0;
}

static void list_modules(struct module_catalog *catalog)
{
    AUTO_CLOSE int fd = open(catalog->kernel->modules, O_PATH | O_DIRECTORY | O_CLOEXEC);
    AUTO_WALK struct walk walk = { .visit = list_module, .context = &catalog->modules };
    AUTO_BUF struct buf built_in = { 0 };
    char name[NAME_MAX], path[PATH_MAX];

    buf_add_string(&walk.path, catalog->kernel->modules);
    walk_tree(&walk, fd, -1, NULL);
    if (path_join(path, catalog->kernel->modules, SPAN("modules.builtin")))
        file_read(AT_FDCWD, path, &built_in, MODULE_MAX_BYTES);
    for (struct span lines = buf_span(&built_in); lines.len;)
        if (name_of(span_next(&lines, '\n'), name))
            strv_printf(&catalog->modules, "%s=", name);
}

int modules_read(const char *path, struct buf *out, struct error *error)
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

static int add_module(struct module_catalog *catalog, struct span wanted, unsigned depth, struct error *error)
{
    static const char mark[] = "\0depends=";
    AUTO_BUF struct buf module = { 0 };
    char name[NAME_MAX];
    const char *path = name_of(wanted, name) ? strv_get(&catalog->modules, name) : NULL;
    int r;

    if (!path || depth > MAX_DEPTH)
        return error_refuse(
            error,
            "%s lacks the module %.*s, as cloud kernels do; name a generic one with 'hushbox vm setup --kernel PATH'",
            catalog->kernel->image, SPAN_ARG(wanted));
    if (!path[0] || strv_has(&catalog->kernel->needed, path))
        return 0;
    if ((r = modules_read(path, &module, error)) < 0)
        return r;

    const char *found = memmem(buf_string(&module), buf_len(&module), mark, sizeof(mark) - 1);
    for (struct span rest = span_of(found ? found + sizeof(mark) - 1 : NULL); rest.len;)
        if ((r = add_module(catalog, span_next(&rest, ','), depth + 1, error)) < 0)
            return r;
    return strv_add(&catalog->kernel->needed, span_of(path)) < 0 ? error_memory(error) : 0;
}

int modules_resolve(struct kernel *kernel, struct error *error)
{
    AUTO(catalog_free) struct module_catalog catalog = { .kernel = kernel };
    int r = 0;

    list_modules(&catalog);
    if (catalog.modules.failed)
        return error_memory(error);
    if (strv_get(&catalog.modules, asked_for_later))
        r = add_module(&catalog, span_of(asked_for_later), 0, error);
    for (struct span rest = span_of(required); rest.len && r == 0;)
        r = add_module(&catalog, span_next(&rest, ' '), 0, error);
    return r;
}
