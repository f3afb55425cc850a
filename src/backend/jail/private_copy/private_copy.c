#include "backend/jail/private_copy/private_copy.h"

#include "backend/jail/private_copy/slots.h"
#include "backend/spec_rules.h"
#include "base/fd.h"
#include "base/tree.h"
#include "store/state.h"

#include <stdio.h>

bool private_copy_has_work(const struct guest *guest)
{
    char mark[sizeof(guest->spec->storage.folder) + sizeof(FOLDER_UNFETCHED)];

    snprintf(mark, sizeof(mark), "%s/" FOLDER_UNFETCHED, guest->spec->storage.folder);
    return guest->spec->storage.is_named && guest->folders_fd >= 0 && faccessat(guest->folders_fd, mark, F_OK, 0) == 0;
}

static bool is_written(const struct path_share *share)
{
    return share->is_writable && !share->is_layered;
}

/* Whether the copy of another share serves for this one too. */
static bool is_covered(const struct path_rules *rules, const struct path_share *share)
{
    FOR_EACH (const struct path_share, other, rules->shares, rules->share_count) {
        bool is_same = strcmp(other->path, share->path) == 0;

        if (other == share || !path_within(share->path, other->path))
            continue;
        if (is_same && other->is_writable == share->is_writable
                ? other < share
                : !share->is_writable || (is_written(other) && is_written(share)))
            return true;
    }
    return false;
}

static int add_copy(struct guest_copies *copies, const struct path_share *share, struct error *error)
{
    struct workspace_copy *copy = APPEND(copies->items, copies->count);

    if (!copy)
        return error_memory(error);
    *copy = (struct workspace_copy)WORKSPACE_COPY_INIT;
    copy->is_layered = share->is_layered;
    copy->returns = is_written(share);
    span_copy(span_of(share->path), copy->path, sizeof(copy->path));
    if (S_ISDIR(path_type(share->path)))
        return 0;
    span_copy(span_of(path_base(share->path)), copy->only, sizeof(copy->only));
    path_up(copy->path);
    return 0;
}

static int check_spec(const struct guest *guest, const char *why, struct error *error)
{
    const struct spec *spec = guest->spec;
    char real[PATH_MAX];

    FOR_EACH (const struct spec_mount, mount, spec->mounts, spec->mount_count)
        if (mount->source[0] == '/' && !mount->is_direct && realpath(mount->source, real) &&
            spec_rules_find_share(&guest->rules, real))
            return error_refuse(error, "-v %s can be shared only with :direct, which hides and holds nothing, as %s",
                                mount->source, why);
    if (strcmp(spec->workspace, "/") == 0 && !spec->workspace_is_direct)
        return error_refuse(error,
                            "--workspace / can be shared only with :direct, which hides and holds nothing, as %s", why);
    return 0;
}

int private_copy_plan(struct guest *guest, size_t state_bytes, const char *why, struct error *error)
{
    const struct path_rules *rules = &guest->rules;
    int r = check_spec(guest, why, error);

    if (r < 0 || !(guest->copies = malloc(sizeof(*guest->copies))))
        return r < 0 ? r : error_memory(error);
    *guest->copies = (struct guest_copies){ .state_bytes = state_bytes, .cancel_fd = -1 };
    for (size_t i = 0; i < rules->share_count && r == 0; i++)
        if (!is_covered(rules, &rules->shares[i]))
            r = add_copy(guest->copies, &rules->shares[i], error);
    strv_printf(&guest->notices, "the guest has a private copy of your files, synced around each command, as %s", why);
    return r;
}

/*
 * A named sandbox keeps what it writes in its own folder. The first such copy has its state at the top, where `rm`
 * looks for FOLDER_UNFETCHED.
 */
static int take_own_folder(struct workspace_copy *copy, const struct guest *guest, bool is_first, char *path,
                           struct error *error)
{
    char name[NAME_MAX + 1], real[PATH_MAX];

    snprintf(name, sizeof(name), FOLDERS_NAME "/%s", guest->spec->storage.folder);
    if (!is_first)
        snprintf(name + strlen(name), sizeof(name) - strlen(name), "/copy-%016llx",
                 (unsigned long long)span_hash(SPAN_HASH_START, span_of(copy->path)));

    int r = state_folder(guest->spec, name, true, real, error);
    if (r < 0)
        return r;
    copy->folder_fd = realpath(real, path) ? tree_open_real(path, O_RDONLY | O_DIRECTORY) : -errno;
    r = copy->folder_fd < 0 ? copy->folder_fd : copy_slot_open_files(copy);
    return r < 0 ? error_set(error, r, "make a private copy in %s", real) : 0;
}

static bool has_path(const struct workspace_copy *copy, const char *path)
{
    return path_within(path, copy->path) && (!copy->only[0] || strcmp(path_below(path, copy->path), copy->only) == 0);
}

static const struct workspace_copy *find_innermost(const struct guest_copies *copies, const char *path)
{
    const struct workspace_copy *found = NULL;

    FOR_EACH (const struct workspace_copy, copy, copies->items, copies->count)
        if (has_path(copy, path) && (!found || strlen(copy->path) > strlen(found->path)))
            found = copy;
    return found;
}

static int redirect(struct layout *layout, const struct guest_copies *copies, const struct workspace_copy *copy,
                    const char *folder)
{
    char source[PATH_MAX];

    FOR_EACH (struct layout_entry, entry, layout->entries, layout->entry_count) {
        if (!entry->served || find_innermost(copies, entry->source) != copy)
            continue;
        if (!path_join(source, folder, SPAN(COPY_SLOT_FILES)) ||
            !path_join(source, source, span_of(path_below(entry->source, copy->path))))
            return -ENAMETOOLONG;

        char *owned = strdup(source);
        if (!owned)
            return -ENOMEM;
        free(entry->source);
        entry->source = owned;
        entry->served = false;
    }
    return 0;
}

static int start_copies(struct guest *guest, struct layout *layout, struct error *error)
{
    struct guest_copies *copies = guest->copies;
    bool is_first_own = true;
    char folder[PATH_MAX];

    FOR_EACH (struct workspace_copy, copy, copies->items, copies->count) {
        bool is_own = copy->returns && guest->spec->storage.is_named;
        int r = is_own ? take_own_folder(copy, guest, is_first_own, folder, error)
                       : copy_slot_take(copy, guest, folder, error);

        is_first_own &= !is_own;
        if (r < 0 || (r = workspace_copy_push(copy, guest, !is_own, error)) < 0 ||
            (copy->returns && !is_own && (r = copy_slot_note_run(copy, guest, error)) < 0))
            return r;
        if ((r = redirect(layout, copies, copy, folder)) < 0)
            return error_set(error, r, "share the copy of %s", copy->path);
    }
    return 0;
}

int private_copy_start(struct guest *guest, struct layout *layout, struct error *error)
{
    struct guest_copies *copies = guest->copies;
    int r = guest_copies_take_values(guest, error);

    copies->cancel_fd = PROCESS_CONTROL_FD;
    if (r == 0)
        r = start_copies(guest, layout, error);
    copies->cancel_fd = -1;
    buf_free(&copies->values);
    if (r == 0)
        copy_slots_expire(guest);
    for (size_t i = 0; i < copies->count && r == 0; i++)
        r = workspace_copy_mark_unfetched(&copies->items[i], error);
    return r;
}

int private_copy_sync(struct guest *guest, enum sync_moment moment, struct error *error)
{
    const struct guest_copies *copies = guest->copies;
    bool is_whole = true;
    int r = 0;

    /* Backwards, so that the first copy keeps its mark for as long as any does. */
    for (size_t i = copies->count; i-- && r == 0;) {
        const struct workspace_copy *copy = &copies->items[i];

        if (moment == SYNC_BEFORE_COMMAND)
            r = workspace_copy_push(copy, guest, false, error);
        else
            r = workspace_copy_pull(copy, guest, moment == SYNC_AT_END && is_whole, error);
        is_whole &= !guest->spec->storage.is_named || !workspace_copy_is_unfetched(copy);
    }
    if (r < 0 && moment == SYNC_AT_END)
        strv_printf(&guest->warnings, "the guest's last changes are still in its private copy; they come back %s",
                    guest->spec->storage.is_named ? "after the sandbox's next command"
                                                  : "at the next run in this workspace");
    return r;
}

void private_copy_free(struct guest *guest)
{
    struct guest_copies *copies = TAKE(guest->copies);

    if (!copies)
        return;
    FOR_EACH (struct workspace_copy, copy, copies->items, copies->count) {
        fd_close(&copy->files_fd);
        fd_close(&copy->folder_fd);
    }
    free(copies->items);
    free(copies);
}
