/* The guards of a copied workspace are read off the plan for a jail that has nothing else of this machine. */
#include "backend/remote/workspace_copy.h"

#include "backend/jail/workspace_guards.h"
#include "base/fd.h"
#include "base/text.h"
#include "base/tree.h"
#include "proto/helper.h"
#include "proto/tree_messages.h"
#include "store/folder.h"

#include <poll.h>

void workspace_copy_free(struct workspace_copy *sync)
{
    strv_free(&sync->ever_hidden);
    buf_free(&sync->guards);
    buf_free(&sync->description);
}

static void add_guard(struct workspace_copy *sync, enum sync_guard kind, const char *path, struct span content)
{
    tree_guard_put(&sync->guards, &(struct tree_guard){ kind, span_of(path_below(path, sync->path)), content });
}

static void describe_line(struct workspace_copy *sync, const char *label, const char *path)
{
    buf_printf(&sync->description, "  %-11s ", label);
    text_add_plain(&sync->description, span_of(path));
    buf_add_char(&sync->description, '\n');
}

static struct span find_stand_in(const struct layout *layout, const char *name)
{
    for (size_t i = 0; name && i < layout->file_count; i++)
        if (strcmp(layout->files[i].name, name) == 0)
            return buf_span(&layout->files[i].content);
    return SPAN("");
}

static void take_guards(struct workspace_copy *sync, const struct layout *layout)
{
    FOR_EACH (const struct layout_guard, guard, layout->guards, layout->guard_count) {
        const char *path = guard->host_path;

        if (!path || !path_within(path, sync->path))
            continue;
        if (guard->kind == GUARD_PIN) {
            add_guard(sync, SYNC_GUARD_PIN, path, SPAN(""));
        } else if (guard->kind == GUARD_READ_ONLY) {
            add_guard(sync, SYNC_GUARD_PROTECT, path, SPAN(""));
            describe_line(sync, "protected", path);
        } else {
            /* An env file's stand-in is not sent, as it has plain values, which must not reach a disk. The guest has
             * those values as variables anyway. */
            add_guard(sync, SYNC_GUARD_HIDE, path, find_stand_in(layout, guard->yields ? guard->file : NULL));
            describe_line(sync, guard->yields && guard->file ? "replaced" : "hidden", path);
            if (!guard->yields && !strv_has(&sync->ever_hidden, path))
                strv_add(&sync->ever_hidden, span_of(path));
        }
    }
    /* Paths that were ever hidden stay hidden, because the spec forgets the source of a revoked secret. They come last,
     * so that they win over other guards. */
    for (size_t i = 0; i < sync->ever_hidden.count; i++)
        add_guard(sync, SYNC_GUARD_HIDE, sync->ever_hidden.items[i], SPAN(""));
    for (size_t i = 0; i < layout->shown.count; i++)
        if (path_within(layout->shown.items[i], sync->path))
            add_guard(sync, SYNC_GUARD_SHOW, layout->shown.items[i], SPAN(""));
}

struct local_plan {
    struct spec spec; /* a shallow copy */
    struct guest guest;
    struct plan plan;
};

static void local_plan_free(struct local_plan *local)
{
    plan_free(&local->plan);
    guest_free(&local->guest);
}

static void borrow_spec(struct local_plan *local, const struct spec *spec, bool is_first)
{
    struct strv *options = local->spec.options;

    local->spec = *spec;
    options[OPTION_USER] = options[OPTION_HOME] = options[OPTION_WORKDIR] = (struct strv){ 0 };
    if (!is_first)
        options[OPTION_HIDE] = (struct strv){ 0 };
    local->spec.mount_count = 0;
    local->spec.storage = (struct spec_storage){ .is_named = spec->storage.is_named, .has_root = true };
}

/* Plans afresh for each copy, as the caller may have added credentials. `told` is NULL after the first plan. */
static int make_plan(struct workspace_copy *sync, struct local_plan *local, const struct spec *spec, bool for_real,
                     struct guest *told, struct error *error)
{
    const struct guest *guest = &local->guest;
    struct plan *plan = &local->plan;

    borrow_spec(local, spec, told);
    guest_init(&local->guest, &local->spec);
    *plan = (struct plan){ .guest = &local->guest, .spec = &local->spec, .for_real = for_real };

    int r = plan_make(plan, error);
    if (r < 0)
        return r;
    if (told) {
        span_copy(span_of(plan->workspace), sync->path, sizeof(sync->path));
        span_copy(span_of(guest->folder), sync->folder, sizeof(sync->folder));
        strv_add_all(&told->notices, &guest->notices);
        strv_add_all(&told->warnings, &guest->warnings);
        buf_add(&told->git_excludes, buf_span(&guest->git_excludes));
    }
    buf_clear(&sync->guards);
    buf_clear(&sync->description);
    if (!sync->path[0])
        return 0;
    if (strcmp(plan->workspace, sync->path) != 0)
        return error_refuse(error, "the workspace %s now leads to another folder; start the sandbox again",
                            spec->workspace);
    for (size_t i = 0; told && i < plan->layout.entry_count; i++)
        if (plan->layout.entries[i].kind == ENTRY_GRANT && !plan->layout.entries[i].named &&
            !path_within(plan->layout.entries[i].source, sync->path))
            strv_printf(&told->notices,
                        ".git leads out of the workspace, and that is not copied, so git will not work");
    describe_line(sync,
                  spec->workspace_mode == WORKSPACE_WRITABLE ? "synced"
                  : spec->workspace_mode == WORKSPACE_COW    ? "cow copy"
                                                             : "read-only",
                  sync->path);
    take_guards(sync, &plan->layout);
    return sync->guards.failed || sync->ever_hidden.failed ? error_memory(error) : 0;
}

int workspace_copy_plan(struct workspace_copy *sync, struct guest *guest, bool for_real, struct error *error)
{
    static const enum option_id paths[] = { OPTION_HIDE, OPTION_SHOW };
    const struct spec *spec = guest->spec;
    AUTO(local_plan_free) struct local_plan local = { 0 };
    char real[PATH_MAX];
    int r = make_plan(sync, &local, spec, for_real, guest, error);

    if (r == 0 && strcmp(sync->path, "/") == 0)
        return error_refuse(error, "--workspace / cannot be copied to another machine; name a project's folder");
    /* A pod accepts a --hide outside the workspace, as `hushbox serve` hides its own files wherever they are. */
    for (size_t p = !guest_has(guest, BACKEND_USES_REMOTE_STORE); p < COUNT(paths); p++)
        for (size_t i = 0; i < spec->options[paths[p]].count && r == 0; i++)
            if (!sync->path[0] || !realpath(spec->options[paths[p]].items[i], real) || !path_within(real, sync->path))
                r = error_refuse(error,
                                 "--%s %s is outside the workspace, which is all that a guest on another machine has "
                                 "of this one; leave it out",
                                 option_table[paths[p]].name, spec->options[paths[p]].items[i]);
    return r;
}

void workspace_copy_describe(const struct workspace_copy *sync, struct buf *out)
{
    buf_add(out, buf_span(&sync->description));
}

bool workspace_copy_shows(const struct workspace_copy *sync, const char *path)
{
    char real[PATH_MAX];
    bool shows = sync->path[0] && realpath(path, real) && path_within(real, sync->path);

    for (size_t i = 0; i < sync->ever_hidden.count && shows; i++)
        shows = !path_within(real, sync->ever_hidden.items[i]);
    return shows;
}

static int copy(struct workspace_copy *sync, struct guest *guest, uint32_t flags, struct error *error)
{
    const struct spec *spec = guest->spec;
    AUTO(local_plan_free) struct local_plan local = { 0 };
    AUTO_HELPER struct helper helper = HELPER_INIT(TREE_HELPER);
    AUTO_MESSAGE struct message request = { 0 };
    AUTO_MESSAGE struct message answer = { 0 };
    AUTO_CLOSE int workspace_fd = tree_open_real(sync->path, O_RDONLY | O_DIRECTORY);
    int r = workspace_fd < 0 ? error_set(error, workspace_fd, "open the workspace %s", sync->path)
                             : make_plan(sync, &local, spec, true, NULL, error);

    if (r < 0)
        return r;
    tree_task_put(&request, &(struct tree_task){
                                .type = TREE_SYNC,
                                .user = spec_caller(spec, "USER"),
                                .name = spec_get(spec, OPTION_NAME),
                                .flags = flags | (spec->workspace_mode == WORKSPACE_COW ? SYNC_APART : 0),
                                .caller = spec->caller,
                                .workspace = sync->path,
                                .guards = buf_span(&sync->guards),
                                .folder_fd = sync->folder_fd,
                                .workspace_fd = workspace_fd,
                                .input_fd = sync->in_fd,
                                .output_fd = sync->out_fd,
                            });
    if ((r = helper_send(&helper, &request, error)) == 0)
        r = fd_await(helper.fd, POLLIN, sync->cancel_fd, 0) == -ECANCELED
                ? error_set(error, -ECANCELED, "copy the workspace")
                : helper_receive(&helper, &answer, error);
    /* Review the workspace, as a git index that came back may now track a file of credentials. */
    if ((flags & SYNC_PULL) && spec->workspace_mode == WORKSPACE_WRITABLE) {
        strv_free(&local.guest.warnings);
        workspace_guards_review(&local.plan);
        strv_add_all(&guest->warnings, &local.guest.warnings);
    }
    if (r < 0)
        return r;

    AUTO_TREE_RESULT struct tree_result result = { 0 };
    /* The copy has been made, even if its notes are lost. */
    tree_result_get(buf_span(&answer.body), &result);
    strv_add_all(&guest->notices, &result.notices);
    strv_add_all(&guest->warnings, &result.warnings);
    return 0;
}

int workspace_copy_push(struct workspace_copy *sync, struct guest *guest, bool resets, struct error *error)
{
    return sync->path[0] ? copy(sync, guest, resets ? SYNC_RESET : 0, error) : 0;
}

bool workspace_copy_returns(const struct workspace_copy *sync, const struct spec *spec)
{
    return sync->path[0] && (spec->workspace_mode == WORKSPACE_WRITABLE ||
                             (spec->workspace_mode == WORKSPACE_COW && spec->storage.is_named));
}

int workspace_copy_pull(struct workspace_copy *sync, struct guest *guest, bool is_last, struct error *error)
{
    return workspace_copy_returns(sync, guest->spec) ? copy(sync, guest, SYNC_PULL | (is_last ? SYNC_LAST : 0), error)
                                                     : 0;
}

int workspace_copy_mark_unfetched(const struct workspace_copy *sync, const struct spec *spec, struct error *error)
{
    int r = workspace_copy_returns(sync, spec) && mknodat(sync->folder_fd, FOLDER_UNFETCHED, S_IFREG | 0600, 0) < 0 &&
                    errno != EEXIST
                ? -errno
                : 0;

    return r < 0 ? error_set(error, r, "make a file in the store; free some space there") : 0;
}

bool workspace_copy_is_unfetched(const struct workspace_copy *sync)
{
    return sync->folder_fd >= 0 && faccessat(sync->folder_fd, FOLDER_UNFETCHED, F_OK, 0) == 0;
}
