#include "backend/vm/helper/initramfs.h"

#include "backend/vm/helper/modules.h"
#include "base/fd.h"
#include "base/process.h"

#include <archive.h>
#include <archive_entry.h>
#include <stdio.h>

#define AGENT_MAX_BYTES (16 * MIB)

static int explain(struct archive *writer, struct error *error)
{
    return error_set(error, -archive_errno(writer), "write the initramfs");
}

static int add(struct archive *writer, const char *name, mode_t mode, struct span content, struct error *error)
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
    return is_written ? 0 : explain(writer, error);
}

static int add_all(struct archive *writer, const struct kernel *kernel, struct error *error)
{
    AUTO_BUF struct buf content = { 0 };
    char path[PATH_MAX];
    int r = process_find_helper("hushbox-agent", path, error);

    if (r == 0 && (r = file_read(AT_FDCWD, path, &content, AGENT_MAX_BYTES)) < 0)
        return error_set(error, r, "read %s", path);
    if (r < 0 || (r = add(writer, "init", S_IFREG | 0755, buf_span(&content), error)) < 0 ||
        (r = add(writer, "modules", S_IFDIR | 0755, SPAN(""), error)) < 0)
        return r;
    for (size_t i = 0; i < kernel->needed.count && r == 0; i++) {
        buf_clear(&content);
        snprintf(path, sizeof(path), "modules/%03zu-%s", i, path_base(kernel->needed.items[i]));
        if ((r = modules_read(kernel->needed.items[i], &content, error)) == 0)
            r = add(writer, path, S_IFREG | 0644, buf_span(&content), error);
    }
    return r;
}

int initramfs_write(const char *path, const struct kernel *kernel, struct error *error)
{
    struct archive *writer = archive_write_new();
    int r;

    if (!writer)
        return error_memory(error);
    if (archive_write_set_format_cpio_newc(writer) != ARCHIVE_OK ||
        archive_write_open_filename(writer, path) != ARCHIVE_OK)
        r = explain(writer, error);
    else if ((r = add_all(writer, kernel, error)) == 0 && archive_write_close(writer) != ARCHIVE_OK)
        r = explain(writer, error);
    archive_write_free(writer);
    return r;
}
