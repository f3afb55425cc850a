/* A named sandbox's files. The agent does the guest's side, so paths there mean what they mean to the guest. */
#include "lib/process.h"
#include "lib/show.h"
#include "proto/cp_messages.h"
#include "proto/tree_messages.h"
#include "store/output.h"

#include <stdio.h>

#define LISTING_MAX_BYTES (16 * MIB)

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

/* Has the keeper run the host's end of a copy, whose other end is `builtin`. */
static int run_copy(struct hushbox_sandbox *sandbox, struct builtin *builtin, struct cp_task *task, struct error *error)
{
    AUTO_HELPER struct helper keeper = HELPER_INIT(KEEPER_HELPER);
    AUTO_MESSAGE struct message request = { .type = CONTROL_CP };
    AUTO_MESSAGE struct message answer = { 0 };
    AUTO_TREE_RESULT struct tree_result result = { 0 };
    int r = sandbox_connect(sandbox, &keeper, error);

    task->stream_fd = task->is_out ? builtin->out_fd : builtin->in_fd;
    cp_task_identify(task);
    cp_task_put(&request, task);
    if (r == 0 && (r = helper_ask(&keeper, &request, &answer, error)) == 0 &&
        (r = tree_result_get(buf_span(&answer.body), &result)) < 0)
        r = error_set(error, r, "hear how the copy went");
    for (size_t i = 0; i < result.notices.count; i++)
        handle_notify(sandbox->caller, HUSHBOX_EVENT_NOTICE, "%s", result.notices.items[i]);
    for (size_t i = 0; i < result.warnings.count; i++)
        handle_notify(sandbox->caller, HUSHBOX_EVENT_WARNING, "%s", result.warnings.items[i]);
    return builtin_finish(builtin, r, error);
}

int hushbox_sandbox_copy_in(struct hushbox_sandbox *sandbox, const char *host_path, const char *guest_path,
                            struct hushbox_error *error)
{
    AUTO_BUILTIN struct builtin builtin = BUILTIN_INIT;
    AUTO_HANDLE struct hushbox_spec *handle = NULL;
    char name[NAME_MAX + 1], source[PATH_MAX];
    const char *const words[] = { BUILTIN_RECEIVE, guest_path, name, NULL };
    int r;

    builtin.values = FILES_NEED_VALUES;
    if ((r = name_of(host_path, name, inner(error))) < 0 ||
        (r = sandbox_read_spec(sandbox->caller, sandbox->name, &handle, inner(error))) < 0 ||
        (r = resolve_on_host(&handle->spec, host_path, source, inner(error))) < 0 ||
        (r = builtin_start(&builtin, sandbox, words, true, inner(error))) < 0)
        return r;
    return run_copy(sandbox, &builtin, &(struct cp_task){ .path = source }, inner(error));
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

    builtin.values = FILES_WANT_VALUES;
    if ((r = name_of(guest_path, name, inner(error))) < 0 ||
        (r = choose_destination(sandbox, host_path, destination, inner(error))) < 0 ||
        (r = builtin_start(&builtin, sandbox, words, true, inner(error))) < 0)
        return r;
    return run_copy(sandbox, &builtin, &(struct cp_task){ true, destination, name }, inner(error));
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
