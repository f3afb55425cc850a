#include "image/worker/pack.h"

#include "base/fd.h"
#include "base/tree.h"
#include "base/walk.h"
#include "image/format/manifest.h"
#include "image/limits.h"
#include "image/worker/unpack.h"
#include "store/folder.h"

#include <archive_entry.h>
#include <sys/xattr.h>

#define CHUNK_BYTES (256 * KIB)

struct packer {
    struct archive *tar;
    struct archive_entry *entry;
    struct archive_entry_linkresolver *links;
    struct walk walk;
};

#define OUTPUT_BLOCK_BYTES (256 * 1024)

struct layout_output {
    const struct oci_layout *layout;
    struct archive *archive;
    int failure; /* of a write */
};

struct blob {
    struct hash hash;
    struct archive *archive; /* NULL while the blob is only measured */
};

struct archive *tar_begin(archive_write_callback *write, void *context, int block_bytes)
{
    AUTO_TAR struct archive *tar = archive_write_new();

    /* Names are bytes, in whatever encoding. */
    if (!tar || archive_write_set_format_pax(tar) != ARCHIVE_OK ||
        archive_write_set_options(tar, "hdrcharset=BINARY,xattrheader=SCHILY") != ARCHIVE_OK ||
        archive_write_set_bytes_per_block(tar, block_bytes) != ARCHIVE_OK ||
        archive_write_set_bytes_in_last_block(tar, 1) != ARCHIVE_OK ||
        archive_write_open(tar, context, NULL, write, NULL) != ARCHIVE_OK)
        return NULL;
    return TAKE(tar);
}

void tar_abandon(struct archive **tar)
{
    if (*tar)
        archive_write_fail(*tar);
    archive_write_free(TAKE(*tar));
}

static void begin_entry(struct packer *packer, const char *path, const struct stat *status)
{
    struct archive_entry *entry = archive_entry_clear(packer->entry);

    archive_entry_copy_stat(entry, status);
    archive_entry_unset_atime(entry);
    archive_entry_unset_ctime(entry);
    archive_entry_copy_pathname(entry, path);
}

static int write_header(struct packer *packer)
{
    struct archive_entry *spare = NULL;

    archive_entry_linkify(packer->links, &packer->entry, &spare);
    return archive_write_header(packer->tar, packer->entry) < ARCHIVE_WARN ? -EIO : 0;
}

/* Writes an empty file, whose path is `folder`, `prefix` and `name` in a row. */
static int write_marker(struct packer *packer, struct span folder, const char *prefix, const char *name)
{
    AUTO_BUF struct buf path = { 0 };

    buf_printf(&path, "%.*s%s%s", SPAN_ARG(folder), prefix, name);
    begin_entry(packer, buf_string(&path), &(struct stat){ .st_mode = S_IFREG | 0600, .st_nlink = 1 });
    return path.failed ? -ENOMEM : write_header(packer);
}

static void add_attributes(struct archive_entry *entry, int fd)
{
    static char names[XATTR_LIST_MAX], value[XATTR_SIZE_MAX];
    ssize_t len = flistxattr(fd, names, sizeof(names)), size;

    for (const char *name = names; name < names + MAX(len, 0); name += strlen(name) + 1)
        if (attribute_is_kept(name) && (size = fgetxattr(fd, name, value, sizeof(value))) >= 0)
            archive_entry_xattr_add_entry(entry, name, value, (size_t)size);
}

static void add_extents(struct archive_entry *entry, int fd, off_t size)
{
    off_t end = 0;

    for (off_t at; (at = lseek(fd, end, SEEK_DATA)) >= 0 && at < size;) {
        end = lseek(fd, at, SEEK_HOLE);
        end = end <= at ? size : MIN(end, size);
        archive_entry_sparse_add_entry(entry, at, end - at);
    }
    if (end == 0)
        archive_entry_sparse_add_entry(entry, size, 0);
}

/* Writes a range of a file. For a hole, `fd` is -1: libarchive wants a hole's bytes too, but does not look at them. */
static int write_range(struct packer *packer, int fd, off_t at, off_t end)
{
    static char bytes[CHUNK_BYTES];

    while (at < end) {
        size_t len = MIN((size_t)(end - at), sizeof(bytes));
        ssize_t n = fd < 0 ? (ssize_t)len : pread(fd, bytes, len, at);

        if (n < 0)
            return -errno;
        if (n == 0 || archive_write_data(packer->tar, bytes, (size_t)n) != n)
            return -EIO;
        at += n;
    }
    return 0;
}

static int write_data(struct packer *packer, int fd, off_t size)
{
    la_int64_t at, len, end = 0;
    int r;

    if (archive_entry_sparse_reset(packer->entry) == 0)
        return write_range(packer, fd, 0, size);
    for (; archive_entry_sparse_next(packer->entry, &at, &len) == ARCHIVE_OK; end = at + len)
        if ((r = write_range(packer, -1, end, at)) < 0 || (r = write_range(packer, fd, at, at + len)) < 0)
            return r;
    return write_range(packer, -1, end, size);
}

static int pack_file(struct packer *packer, int dir_fd, const char *name, const struct stat *status)
{
    AUTO_CLOSE int fd = openat(dir_fd, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    int r;

    if (fd < 0)
        return -errno;
    add_attributes(packer->entry, fd);
    if (status->st_blocks * S_BLKSIZE < status->st_size)
        add_extents(packer->entry, fd, status->st_size);
    if ((r = write_header(packer)) < 0 || archive_entry_hardlink(packer->entry))
        return r;
    return write_data(packer, fd, status->st_size);
}

static int pack_link(struct packer *packer, int dir_fd, const char *name)
{
    static char target[PATH_MAX];
    ssize_t len = readlinkat(dir_fd, name, target, sizeof(target) - 1);

    if (len < 0)
        return -errno;
    target[len] = '\0';
    archive_entry_copy_symlink(packer->entry, target);
    return write_header(packer);
}

static int pack_folder(struct packer *packer, const struct walk_entry *entry)
{
    AUTO_CLOSE int fd = tree_open_folder(entry->folder->fd, entry->name);
    char opaque;
    int r;

    if (fd < 0)
        return fd;
    add_attributes(packer->entry, fd);
    if ((r = write_header(packer)) < 0)
        return r;
    if (fgetxattr(fd, FOLDER_OPAQUE_ATTRIBUTE, &opaque, 1) == 1 && opaque == 'y')
        r = write_marker(packer, span_of(walk_relative_path(&packer->walk)), "/", WHITEOUT_OPAQUE);
    return r < 0 ? r : walk_into(entry, fd, -1, NULL);
}

static int pack_entry(struct walk *walk, const struct walk_entry *entry)
{
    struct packer *packer = walk->context;
    const char *path = walk_relative_path(walk), *name = entry->name;
    int dir_fd = entry->folder->fd;
    struct stat status;

    if (fstatat(dir_fd, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return -errno;
    if (S_ISCHR(status.st_mode) || S_ISBLK(status.st_mode) || S_ISSOCK(status.st_mode))
        return write_marker(packer, span_make(path, strlen(path) - strlen(name)), WHITEOUT_PREFIX, name);

    /* Nothing is written that could not be imported as it is. */
    if (span_starts(span_of(name), WHITEOUT_PREFIX))
        return -EILSEQ;
    if (entry->folder->depth >= LIMIT_PATH_DEPTH || strlen(path) >= PATH_MAX)
        return -ENAMETOOLONG;
    begin_entry(packer, path, &status);
    if (S_ISDIR(status.st_mode))
        return pack_folder(packer, entry);
    if (S_ISREG(status.st_mode))
        return pack_file(packer, dir_fd, name, &status);
    return S_ISLNK(status.st_mode) ? pack_link(packer, dir_fd, name) : write_header(packer);
}

int pack(int folder_fd, struct archive *tar, struct error *error)
{
    AUTO_CLOSE int fd = tree_open_folder(folder_fd, FOLDER_FILES);
    struct packer packer = {
        .tar = tar,
        .entry = archive_entry_new(),
        .links = archive_entry_linkresolver_new(),
        .walk = { .visit = pack_entry, .context = &packer },
    };
    int r = fd < 0 ? fd : tar && packer.entry && packer.links ? 0 : -ENOMEM;

    if (r == 0) {
        archive_entry_linkresolver_set_strategy(packer.links, archive_format(tar));
        r = walk_tree(&packer.walk, fd, -1, NULL);
    }
    if (r == 0 && archive_write_close(tar) != ARCHIVE_OK)
        r = -EIO;
    if (r == -EILSEQ)
        r = error_refuse(error,
                         "/%.200s would be read as a deletion, since its name starts with " WHITEOUT_PREFIX
                         "; rename it, and make the snapshot again",
                         walk_relative_path(&packer.walk));
    else if (r < 0)
        r = error_set(error, r, "export /%.200s%s", walk_relative_path(&packer.walk),
                      r == -ENAMETOOLONG ? "; remove it, and make the snapshot again" : "");
    archive_entry_linkresolver_free(packer.links);
    archive_entry_free(packer.entry);
    walk_free(&packer.walk);
    return r;
}

/*
 * The OCI archive. Its layers are plain tars, as those of `docker save` are. A blob's digest and size precede the blob,
 * so each layer is packed twice: to measure it, and to write it.
 */

static la_ssize_t write_output(struct archive *archive, void *context, const void *bytes, size_t len)
{
    struct layout_output *output = context;

    (void)archive;
    if (output->failure == 0)
        output->failure = fd_write_all(output->layout->fd, span_make(bytes, len));
    return output->failure < 0 ? ARCHIVE_FATAL : (la_ssize_t)len;
}

static la_ssize_t write_blob(struct archive *tar, void *context, const void *bytes, size_t len)
{
    struct blob *blob = context;

    (void)tar;
    hash_add(&blob->hash, span_make(bytes, len));
    return !blob->archive || archive_write_data(blob->archive, bytes, len) == (la_ssize_t)len ? (la_ssize_t)len
                                                                                              : ARCHIVE_FATAL;
}

static int pack_blob(int folder_fd, struct archive *archive, struct descriptor *out, struct error *error)
{
    struct blob blob = { .archive = archive };
    struct archive *tar = tar_begin(write_blob, &blob, 0);
    int r = pack(folder_fd, tar, error);

    tar_abandon(&tar);
    out->size = blob.hash.bytes;
    if (r == 0)
        r = hash_finish(&blob.hash, &out->digest, error);
    hash_free(&blob.hash);
    return r;
}

/* A path that ends in a slash is a folder. */
static int begin_file(const struct layout_output *output, const char *path, uint64_t size, struct error *error)
{
    struct archive_entry *entry = archive_entry_new();

    if (!entry)
        return error_memory(error);
    archive_entry_copy_pathname(entry, path);
    archive_entry_set_mode(entry, span_ends(span_of(path), "/") ? S_IFDIR | 0755 : S_IFREG | 0644);
    archive_entry_set_size(entry, (la_int64_t)size);
    archive_entry_set_uid(entry, output->layout->uid);
    archive_entry_set_gid(entry, output->layout->gid);

    int r = archive_write_header(output->archive, entry);
    archive_entry_free(entry);
    return r == ARCHIVE_OK ? 0 : error_set(error, -EIO, "write the archive");
}

static int add_file(const struct layout_output *output, const char *path, struct span text, struct error *error)
{
    int r = begin_file(output, path, text.len, error);

    if (r == 0 && archive_write_data(output->archive, text.data, text.len) < 0)
        return error_set(error, -EIO, "write the archive");
    return r;
}

static int add_document(const struct layout_output *output, const struct buf *text, struct descriptor *out,
                        struct error *error)
{
    char path[CATALOG_BLOB_PATH_BYTES];
    int r = digest_of(buf_span(text), &out->digest, error);

    out->size = buf_len(text);
    return r < 0 ? r : add_file(output, catalog_blob_path(&out->digest, path), buf_span(text), error);
}

static int add_layer(const struct layout_output *output, const struct descriptor *blob, int folder_fd,
                     struct error *error)
{
    char path[CATALOG_BLOB_PATH_BYTES];
    struct descriptor written;
    int r;

    if ((r = begin_file(output, catalog_blob_path(&blob->digest, path), blob->size, error)) < 0 ||
        (r = pack_blob(folder_fd, output->archive, &written, error)) < 0)
        return r;
    if (!digest_equal(&written.digest, &blob->digest))
        return error_refuse(error, "a layer changed while it was exported; try again");
    return 0;
}

static int add_documents(const struct layout_output *output, const struct image *image, struct error *error)
{
    AUTO_BUF struct buf mark = { 0 };
    AUTO_BUF struct buf config = { 0 };
    AUTO_BUF struct buf manifest = { 0 };
    AUTO_BUF struct buf index = { 0 };
    struct descriptor blob;
    int r;

    if (json_write(json_pack("{ss}", "imageLayoutVersion", "1.0.0"), &mark) < 0)
        return error_memory(error);
    if ((r = add_file(output, CATALOG_OCI_MARK, buf_span(&mark), error)) < 0 ||
        (r = begin_file(output, "blobs/", 0, error)) < 0 || (r = begin_file(output, CATALOG_BLOBS, 0, error)) < 0 ||
        (r = config_write(image, &config, error)) < 0 || (r = add_document(output, &config, &blob, error)) < 0 ||
        (r = manifest_write(image, &blob, &manifest, error)) < 0 ||
        (r = add_document(output, &manifest, &blob, error)) < 0 ||
        (r = manifest_write_index(output->layout->name, &blob, &index, error)) < 0)
        return r;
    return add_file(output, CATALOG_OCI, buf_span(&index), error);
}

int layout_write(const struct oci_layout *layout, struct image *image, const int *folder_fds, struct error *error)
{
    struct layout_output output = { .layout = layout };
    int r;

    for (size_t i = 0; i < image->layer_count; i++) {
        if ((r = pack_blob(folder_fds[i], NULL, &image->layers[i].blob, error)) < 0)
            return r;
        if (image->layers[i].blob.size > LIMIT_TAR_BYTES)
            return error_refuse(error,
                                "a layer is larger than %d GiB, so it could not be imported; make a smaller snapshot",
                                LIMIT_TAR_GIB);
        image->layers[i].diff_id = image->layers[i].blob.digest;
    }

    AUTO_TAR struct archive *archive = output.archive = tar_begin(write_output, &output, OUTPUT_BLOCK_BYTES);
    r = archive ? add_documents(&output, image, error) : error_memory(error);
    for (size_t i = 0; i < image->layer_count && r == 0; i++)
        if (!image_repeats_layer(image, i))
            r = add_layer(&output, &image->layers[i].blob, folder_fds[i], error);
    if (r == 0 && archive_write_close(archive) != ARCHIVE_OK)
        r = error_set(error, -EIO, "write the archive");
    if (output.failure < 0)
        return error_set(error, output.failure, "write the archive%s",
                         output.failure == -EPIPE ? "" : "; free some space there, or write it elsewhere");
    return r;
}
