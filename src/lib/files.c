/* A named sandbox's files. The agent does the guest's side, so paths there mean what they mean to the guest. */
#include "base/tree.h"
#include "lib/process.h"
#include "lib/show.h"
#include "lib/values.h"
#include "proto/cp.h"
#include "store/output.h"

#include <stdio.h>

#define LISTING_MAX_BYTES (16 * MIB)
#define COPY_PATIENCE_MS 60000

/* The name that a copy of `path` gets inside a folder. As with cp(1), "DIR/." stands for DIR's contents. */
static int name_of(const char *path, char *out, struct error *error)
{
    struct span rest = span_of(path), name = SPAN(".");

    FOR_EACH_PART (part, rest, '/')
        name = part.len ? part : name;
    if (!path[0] || !span_copy(span_is(name, "..") ? SPAN(".") : name, out, NAME_MAX + 1))
        return error_refuse(error, "a path is empty, or its last name is too long; give another");
    return 0;
}

static int make_absolute(const char *host_path, char *out, struct error *error)
{
    char current[PATH_MAX] = "/";

    if (!host_path[0] || (host_path[0] != '/' && !getcwd(current, sizeof(current))) ||
        !path_join(out, current, span_of(host_path)))
        return error_refuse(error,
                            "the host's path is empty, too long, or in a folder that is gone; give its full path");
    return 0;
}

/* Makes the path absolute, and resolves every link but a last component that no slash follows. */
static int resolve_on_host(const struct spec *spec, const char *host_path, char *out, struct error *error)
{
    const char *last = path_base(host_path);
    char folder[PATH_MAX];
    int r = make_absolute(host_path, folder, error);

    if (r < 0)
        return r;
    if (!last[0] || span_among(span_of(last), ". .."))
        last = "";
    else
        path_up(folder);
    if ((r = output_resolve(spec, folder, out)) == -EXDEV)
        return error_refuse(error, "%s leads through the link %s, which a guest may have made; name the real path",
                            host_path, out);
    if (r == 0 || r == -ENOENT)
        r = path_join(out, out, span_of(last)) ? 0 : -ENAMETOOLONG;
    return r < 0 ? error_set(error, r, "use %s", host_path) : 0;
}

/* The files that a sandbox's brokered values come from, as they are now. */
struct source_files {
    const struct hushbox_spec *caller;
    struct strv paths;
    struct stat *files; /* for each path; zeroed if it is not there */
};

static void sources_free(struct source_files *sources)
{
    strv_free(&sources->paths);
    free(sources->files);
}

static int find_sources(const struct hushbox_spec *handle, struct source_files *out, struct error *error)
{
    if (values_list_source_files(handle, &out->paths) < 0 ||
        !(out->files = calloc(out->paths.count + 1, sizeof(*out->files))))
        return error_memory(error);
    for (size_t i = 0; i < out->paths.count; i++)
        if (stat(out->paths.items[i], &out->files[i]) < 0 && errno_is_scarcity(errno))
            return error_set(error, -errno, "look at %s", out->paths.items[i]);
    return 0;
}

static const char *source_that_is(const struct source_files *sources, const struct stat *file)
{
    for (size_t i = 0; i < sources->paths.count; i++)
        if (sources->files[i].st_dev == file->st_dev && sources->files[i].st_ino == file->st_ino)
            return sources->paths.items[i];
    return NULL;
}

static bool leave_out_source(void *context, const struct stat *file)
{
    const struct source_files *sources = context;
    const char *path = source_that_is(sources, file);

    if (path)
        handle_notify(sources->caller, HUSHBOX_EVENT_WARNING, "left out %s, which has the sandbox's secrets", path);
    return path;
}

static struct frame_io copy_frames(const struct builtin *builtin)
{
    return (struct frame_io){ builtin->out_fd, builtin->in_fd, .cancel_fd = -1, .patience_ms = COPY_PATIENCE_MS };
}

int hushbox_sandbox_copy_in(struct hushbox_sandbox *sandbox, const char *host_path, const char *guest_path,
                            struct hushbox_error *error)
{
    AUTO_BUILTIN struct builtin builtin = BUILTIN_INIT;
    AUTO_HANDLE struct hushbox_spec *handle = NULL;
    AUTO(sources_free) struct source_files sources = { sandbox->caller };
    const struct cp_filter filter = { leave_out_source, &sources };
    char name[NAME_MAX + 1], folder[PATH_MAX], last[NAME_MAX + 1];
    struct stat status;
    int r;

    if ((r = name_of(host_path, name, inner(error))) < 0 ||
        (r = sandbox_read_spec(sandbox->caller, sandbox->name, &handle, inner(error))) < 0 ||
        (r = resolve_on_host(&handle->spec, host_path, folder, inner(error))) < 0 ||
        (r = name_of(folder, last, inner(error))) < 0 || (r = find_sources(handle, &sources, inner(error))) < 0)
        return r;
    if (lstat(folder, &status) == 0 && source_that_is(&sources, &status))
        return error_refuse(inner(error),
                            "%s has the sandbox's secrets, which the guest must not get; copy a file without them",
                            host_path);
    path_up(folder);

    AUTO_CLOSE int folder_fd = tree_open_real(folder, O_PATH | O_DIRECTORY);
    if (folder_fd < 0)
        return error_set(inner(error), folder_fd, "read %s", host_path);
    if ((r = builtin_start(&builtin, sandbox, (const char *[]){ BUILTIN_RECEIVE, guest_path, name, NULL }, true,
                           inner(error))) < 0)
        return r;

    AUTO_FRAME_IO struct frame_io io = copy_frames(&builtin);
    return builtin_finish(&builtin, cp_send(&io, folder_fd, last, &filter, inner(error)), inner(error));
}

/* A copy replaces its target, which for root could be /dev/null, or the link /dev/stdout. */
static bool is_device_or_pipe(const char *path)
{
    char folder[PATH_MAX];
    struct stat status;

    if (stat(path, &status) < 0 || S_ISDIR(status.st_mode))
        return false;
    return !S_ISREG(status.st_mode) || (lstat(path, &status) == 0 && S_ISLNK(status.st_mode) &&
                                        path_parent(folder, path) && strcmp(folder, "/dev") == 0);
}

static int choose_destination(const struct hushbox_sandbox *sandbox, const char *host_path, char *out,
                              struct error *error)
{
    AUTO_HANDLE struct hushbox_spec *handle = NULL;
    bool has_slash = span_ends(span_of(host_path), "/");
    struct stat status;
    int r = make_absolute(host_path, out, error);

    if (r == 0 && is_device_or_pipe(out))
        return error_refuse(
            error, "%s is a device or a pipe, which the copy would replace; copy to '-', and redirect that", host_path);
    if (r == 0 && !has_slash && lstat(out, &status) == 0 && S_ISLNK(status.st_mode) && stat(out, &status) == 0 &&
        S_ISDIR(status.st_mode))
        return error_refuse(error,
                            "%s is a link, which a guest may have made; to copy into the folder that it leads to, "
                            "add a final slash",
                            host_path);
    if (r == 0 && (r = sandbox_read_spec(sandbox->caller, sandbox->name, &handle, error)) == 0 &&
        (r = resolve_on_host(&handle->spec, host_path, out, error)) == 0 && has_slash)
        memcpy(out + strlen(out), "/", sizeof("/"));
    return r;
}

int hushbox_sandbox_copy_out(struct hushbox_sandbox *sandbox, const char *guest_path, const char *host_path,
                             struct hushbox_error *error)
{
    AUTO_BUILTIN struct builtin builtin = BUILTIN_INIT;
    const char *const words[] = { BUILTIN_SEND, guest_path, NULL };
    char name[NAME_MAX + 1], destination[PATH_MAX + 1];
    int r;

    if ((r = name_of(guest_path, name, inner(error))) < 0 ||
        (r = choose_destination(sandbox, host_path, destination, inner(error))) < 0 ||
        (r = builtin_start(&builtin, sandbox, words, true, inner(error))) < 0)
        return r;

    AUTO_FRAME_IO struct frame_io io = copy_frames(&builtin);
    return builtin_finish(&builtin, cp_receive(&io, destination, true, name, inner(error)), inner(error));
}

int hushbox_sandbox_read_file(struct hushbox_sandbox *sandbox, const char *path, hushbox_reader *reader, void *context,
                              struct hushbox_error *error)
{
    AUTO_BUILTIN struct builtin builtin = BUILTIN_INIT;
    AUTO_BUF struct buf chunk = { 0 };
    int r = builtin_start(&builtin, sandbox, (const char *[]){ BUILTIN_READ, path, NULL }, true, inner(error));
    ssize_t n;

    if (r < 0)
        return r;
    for (; (n = fd_read_some(builtin.out_fd, &chunk, CHANNEL_CHUNK_BYTES)) > 0 || n == -EINTR; buf_clear(&chunk))
        if (n > 0 && reader(context, STDOUT_FILENO, buf_string(&chunk), buf_len(&chunk)) != 0)
            return 0;
    return builtin_finish(&builtin, n < 0 ? error_set(inner(error), (int)n, "read %s", path) : 0, inner(error));
}

int hushbox_sandbox_write_file(struct hushbox_sandbox *sandbox, const char *path, const void *bytes, size_t len,
                               struct hushbox_error *error)
{
    AUTO_BUILTIN struct builtin builtin = BUILTIN_INIT;
    char length[24];

    snprintf(length, sizeof(length), "%zu", len);

    int r = builtin_start(&builtin, sandbox, (const char *[]){ BUILTIN_WRITE, path, length, NULL }, true, inner(error));
    if (r < 0)
        return r;
    r = fd_send_all(builtin.in_fd, span_make(bytes, len));
    return builtin_finish(&builtin, r < 0 ? error_set(inner(error), r, "write %s", path) : 0, inner(error));
}

static void add_entry(struct show_table *table, const struct builtin_entry *entry)
{
    const char *type = S_ISREG(entry->mode)   ? "file"
                       : S_ISDIR(entry->mode) ? "folder"
                       : S_ISLNK(entry->mode) ? "link"
                                              : "other";
    struct show row = table_row(table);

    show_text(&row, "name", entry->name);
    show_text(&row, "type", type);
    show_number(&row, "size", entry->bytes & INT64_MAX);
    show_number(&row, "mode", entry->mode & ALLPERMS);
    show_time(&row, "modified", entry->modified_seconds * 1000);
    table_cell(table, "%s", entry->name);
    table_cell(table, "%s", type);
    table_cell_size(table, entry->bytes);
}

int hushbox_sandbox_list_files(struct hushbox_sandbox *sandbox, const char *path, unsigned flags, char **text,
                               struct hushbox_error *error)
{
    AUTO_TABLE struct show_table table = table_begin(flags, "NAME,TYPE,SIZE");
    AUTO_BUILTIN struct builtin builtin = BUILTIN_INIT;
    AUTO_BUF struct buf listing = { 0 };
    AUTO_BUF struct buf out = { 0 };
    int r = builtin_start(&builtin, sandbox, (const char *[]){ BUILTIN_LIST, path, NULL }, true, inner(error));

    if (r < 0)
        return r;
    if ((r = fd_read_all(builtin.out_fd, &listing, LISTING_MAX_BYTES)) < 0)
        return error_set(inner(error), r, "list %s%s", path, r == -EFBIG ? "; it has too many entries" : "");
    if ((r = builtin_finish(&builtin, 0, inner(error))) < 0)
        return r;

    struct builtin_entry entry;
    for (struct span rest = buf_span(&listing); builtin_entry_get(&rest, &entry) == 0;)
        add_entry(&table, &entry);
    table_end(&table, &out);
    return lib_give_text(&out, text, inner(error));
}
