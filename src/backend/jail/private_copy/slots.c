#include "backend/jail/private_copy/slots.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/listing.h"
#include "base/tree.h"
#include "store/state.h"

#include <sha2.h>
#include <stdio.h>
#include <sys/file.h>

#define RUN_FILE "run"
#define RUN_FILE_MAX_BYTES (64 * MIB)
#define KEY_DIGITS 24

/* Without a usable state folder, the run's record has found another place. */
static int open_slots(const struct guest *guest, char *path, struct error *error)
{
    int r = state_folder(guest->spec, COPY_SLOTS_NAME, true, path, error);

    if (r < 0 && (guest->record.fd < 0 || !path_parent(path, guest->record.path) ||
                  !path_join(path, path, SPAN(COPY_SLOTS_NAME)) || path_make_folders(path, 0700) < 0))
        return r;

    char real[PATH_MAX];
    int fd = realpath(path, real) ? tree_open_real(real, O_RDONLY | O_DIRECTORY) : -errno;
    if (fd < 0)
        return error_set(error, fd, "open %s", path);
    span_copy(span_of(real), path, PATH_MAX);
    return fd;
}

/* -EWOULDBLOCK if another run has the slot, or has just removed it. */
static int lock_slot(int slots_fd, const char *name)
{
    AUTO_CLOSE int fd = tree_open_folder(slots_fd, name);

    if (fd < 0)
        return fd == -ENOENT ? -EWOULDBLOCK : fd;
    if (flock(fd, LOCK_EX | LOCK_NB) < 0)
        return -errno;
    return fd_is_at(fd, slots_fd, name) ? fd_take(&fd) : -EWOULDBLOCK;
}

int copy_slot_open_files(struct workspace_copy *copy)
{
    struct stat host;

    /* The state goes first, or all that a new folder lacks could come to count as deleted. */
    if (faccessat(copy->folder_fd, COPY_SLOT_FILES, F_OK, AT_SYMLINK_NOFOLLOW) < 0 &&
        ((unlinkat(copy->folder_fd, FOLDER_SYNC_STATE, 0) < 0 && errno != ENOENT) ||
         mkdirat(copy->folder_fd, COPY_SLOT_FILES, 0700) < 0))
        return -errno;
    /* An earlier guest may have closed the folder. If another of its users owns it, the sync gets in all the same. */
    if (stat(copy->path, &host) == 0 &&
        fchmodat(copy->folder_fd, COPY_SLOT_FILES, (host.st_mode & ACCESSPERMS) | S_IRWXU, 0) < 0 && errno != EPERM)
        return -errno;
    copy->files_fd = tree_open(copy->folder_fd, COPY_SLOT_FILES, O_PATH | O_DIRECTORY);
    return MIN(copy->files_fd, 0);
}

int copy_slot_note_run(const struct workspace_copy *copy, const struct guest *guest, struct error *error)
{
    struct path_rules rules = guest->rules;
    AUTO_FREE struct spec_stand_in *sources = calloc(rules.source_count + 1, sizeof(*sources));
    AUTO_BUF struct buf bytes = { 0 };

    if (!sources)
        return error_memory(error);
    /* A pull needs only the paths. A source's content has variables. */
    for (size_t i = 0; i < rules.source_count; i++)
        sources[i].path = rules.sources[i].path;
    rules.sources = sources;
    rules.caller = (struct strv){ 0 };
    body_put_string(&bytes, guest->record.path);
    path_rules_put(&bytes, &rules);

    int r = bytes.failed ? -ENOMEM : file_replace_unflushed(copy->folder_fd, RUN_FILE, buf_span(&bytes), 0600);
    return r < 0 ? error_set(error, r, "make a file in the store; free some space there") : 0;
}

/* What the earlier run would have held goes into its own record, or if that has gone, into this run's. */
static int pull_for_earlier_run(struct workspace_copy *copy, struct guest *guest, struct error *error)
{
    AUTO_PATH_RULES struct path_rules rules = { 0 };
    AUTO_BUF struct buf bytes = { 0 };
    int r = file_read(copy->folder_fd, RUN_FILE, &bytes, RUN_FILE_MAX_BYTES);
    struct reader reader = reader_of(buf_span(&bytes));
    const char *record = body_get_string(&reader, PATH_MAX - 1);

    path_rules_get(&reader, &rules);
    if (r < 0 || reader.failed || strv_add_all(&rules.caller, &guest->rules.caller) < 0)
        return error_set(error, r < 0 ? r : -EBADMSG, "read what that run was");
    if ((r = copy_slot_open_files(copy)) < 0)
        return error_set(error, r, "open its copy");

    AUTO_CLOSE int record_fd = open(record, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    r = workspace_copy_recover(copy, guest, &rules, record_fd >= 0 ? record_fd : guest->record.fd, error);
    fd_close(&copy->files_fd);
    return r;
}

/* Returns whether the slot is free of an earlier run's work. */
static bool recover(struct workspace_copy copy, struct guest *guest, const char *slots, const char *name)
{
    struct error why = { "some of them cannot come back" };

    if (!workspace_copy_is_unfetched(&copy))
        return true;
    if (pull_for_earlier_run(&copy, guest, &why) == 0 && !workspace_copy_is_unfetched(&copy)) {
        strv_printf(&guest->notices, "an earlier run was cut short; its changes to %s have come back now", copy.path);
        return true;
    }
    strv_printf(&guest->warnings,
                "changes of an earlier run are still in %s/%s/" COPY_SLOT_FILES
                ": %s; take what you need, and remove %s/%s",
                slots, name, why.message, slots, name);
    return false;
}

/* A copy that a guest writes to is not one for reading, and an image's users may own files in theirs. */
static int make_key(const struct workspace_copy *copy, const struct spec *spec, char *digest)
{
    AUTO_BUF struct buf key = { 0 };

    buf_printf(&key, "%d %d %s\n%s/%s", copy->returns, copy->returns && spec->storage.has_root,
               copy->returns ? spec_user(spec) : "", copy->path, copy->only);
    SHA256Data((const uint8_t *)buf_string(&key), buf_len(&key), digest);
    digest[KEY_DIGITS] = '\0';
    return buf_status(&key);
}

/* Looks into every slot of the key that nobody has, and keeps the first that is fit for use. */
static int take_existing(struct workspace_copy *copy, struct guest *guest, int slots_fd, const char *slots,
                         const char *key, char *name)
{
    AUTO_LISTING struct listing listing = { 0 };
    int r = listing_read(slots_fd, ".", LISTING_SORTED, 0, &listing);

    for (size_t i = 0; i < listing.count && r == 0; i++) {
        struct workspace_copy other = *copy;
        AUTO_CLOSE int fd =
            span_starts(span_of(listing.items[i].name), key) ? lock_slot(slots_fd, listing.items[i].name) : -1;

        other.folder_fd = fd;
        if (fd >= 0 && recover(other, guest, slots, listing.items[i].name) && copy->folder_fd < 0) {
            copy->folder_fd = fd_take(&fd);
            span_copy(span_of(listing.items[i].name), name, NAME_MAX + 1);
        }
    }
    return r;
}

static int take_new(struct workspace_copy *copy, int slots_fd, const char *key, char *name)
{
    for (int i = 0; i < COPY_SLOT_MAX_COUNT; i++) {
        snprintf(name, NAME_MAX + 1, "%s.%d", key, i);

        int fd = mkdirat(slots_fd, name, 0700) < 0 ? -errno : lock_slot(slots_fd, name);
        if (fd != -EEXIST && fd != -EWOULDBLOCK)
            return MIN(copy->folder_fd = fd, 0);
    }
    return -EBUSY;
}

int copy_slot_take(struct workspace_copy *copy, struct guest *guest, char *path, struct error *error)
{
    char key[SHA256_DIGEST_STRING_LENGTH], name[NAME_MAX + 1];
    AUTO_CLOSE int slots_fd = open_slots(guest, path, error);
    int r;

    if (slots_fd < 0)
        return slots_fd;
    if ((r = make_key(copy, guest->spec, key)) == 0 &&
        (r = take_existing(copy, guest, slots_fd, path, key, name)) == 0 && copy->folder_fd < 0)
        r = take_new(copy, slots_fd, key, name);
    if (r == -EBUSY)
        return error_report(error, r, "%d runs have a copy of %s; wait for some to finish", COPY_SLOT_MAX_COUNT,
                            copy->path);
    if (r == 0 && !path_join(path, path, span_of(name)))
        r = -ENAMETOOLONG;
    if (r == 0)
        r = futimens(copy->folder_fd, NULL) < 0 ? -errno : copy_slot_open_files(copy);
    return r < 0 ? error_set(error, r, "make a private copy in %s", path) : 0;
}

void copy_slots_expire(const struct guest *guest)
{
    const uint64_t max_age_ms = (uint64_t)COPY_SLOT_MAX_DAYS * 24 * 3600 * 1000;
    char path[PATH_MAX], doomed[FOLDER_NAME_BYTES + 1];
    AUTO_CLOSE int slots_fd = open_slots(guest, path, NULL);
    AUTO_LISTING struct listing listing = { 0 };

    if (slots_fd >= 0)
        listing_read(slots_fd, ".", LISTING_STAMPED, 0, &listing);
    FOR_EACH (const struct listed, slot, listing.items, listing.count) {
        /* A name without a key is that of a slot whose removal was cut short. */
        bool is_due = !strchr(slot->name, '.') || slot->stamp.modified_ns / 1000000 + max_age_ms < clock_wall_ms();
        AUTO_CLOSE int fd = is_due ? lock_slot(slots_fd, slot->name) : -1;

        /* Renamed first, so that no run takes half a slot. */
        if (fd >= 0 && faccessat(fd, FOLDER_UNFETCHED, F_OK, 0) < 0 && errno == ENOENT &&
            folder_choose_name(doomed) == 0 && renameat(slots_fd, slot->name, slots_fd, doomed) == 0)
            folder_remove(slots_fd, doomed, spec_caller(guest->spec, "USER"), NULL);
    }
}
