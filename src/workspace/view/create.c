#include "workspace/view/create.h"

#include "base/listing.h"
#include "base/tree.h"
#include "workspace/view/attributes.h"
#include "workspace/view/file.h"
#include "workspace/view/hold.h"
#include "workspace/view/lookup.h"
#include "workspace/view/saving.h"
#include "workspace/view/vetting.h"

/* What the kernel gives as the name with O_TMPFILE. */
#define NAME_OF_NAMELESS "/"

struct creation {
    mode_t mode;
    const char *target; /* of a symbolic link */
    int fd;             /* of a regular file, once it is made */
    mode_t mask;        /* the guest's umask, which the host applies unless the folder has a default ACL */
};

static void creation_free(struct creation *creation)
{
    fd_close(&creation->fd);
}

static int make_unmasked(int dir_fd, const char *name, struct creation *creation)
{
    mode_t permissions = creation->mode & ALLPERMS;

    switch (creation->mode & S_IFMT) {
    case S_IFREG:
        return creation->fd = openat(dir_fd, name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, permissions);
    case S_IFDIR:
        return mkdirat(dir_fd, name, permissions);
    case S_IFLNK:
        return symlinkat(creation->target ? creation->target : "", dir_fd, name);
    case S_IFIFO:
    case S_IFSOCK:
        return mknodat(dir_fd, name, creation->mode, 0);
    default:
        errno = EPERM;
        return -1;
    }
}

/* As the system calls, returns -1 and sets errno. */
static int make_in(int dir_fd, const char *name, struct creation *creation)
{
    umask(creation->mask);

    int r = make_unmasked(dir_fd, name, creation);
    umask(0);
    return r;
}

/*
 * The guest removed a folder that the host had to keep, for a held file in it, and now makes it again. What is left in
 * the host's stays removed, and all that is new goes to the host, as after `rm -r node_modules && npm ci`.
 */
static int revive_folder(struct view *view, struct view_entry *entry, mode_t mode)
{
    AUTO_CLOSE int host_fd = tree_open_folder(entry->host_fd, entry->name);
    AUTO_LISTING struct listing left = { 0 };
    int r = host_fd < 0 ? host_fd : listing_read(host_fd, NULL, 0, HELD_MAX_FILES, &left);

    if (r < 0 || unlinkat(entry->layer_fd, entry->name, 0) < 0 || mkdirat(entry->layer_fd, entry->name, mode) < 0)
        return r < 0 ? r : -errno;

    AUTO_CLOSE int layer_fd = tree_open_folder(entry->layer_fd, entry->name);
    for (size_t i = 0; i < left.count; i++)
        if (layer_fd < 0 || mknodat(layer_fd, left.items[i].name, S_IFCHR, 0) < 0)
            return layer_fd < 0 ? layer_fd : -errno;
    return entry_look(view, entry, entry->name);
}

static int make_held(struct view *view, struct view_entry *entry, struct creation *creation)
{
    bool has_whiteout = entry->layer.st_mode;
    int r = hold_begin(view, entry);

    if (r < 0 || (has_whiteout && unlinkat(entry->layer_fd, entry->name, 0) < 0))
        return r < 0 ? r : -errno;
    if (make_in(entry->layer_fd, entry->name, creation) >= 0)
        return entry_look(view, entry, entry->name);
    r = -errno;
    if (has_whiteout)
        mknodat(entry->layer_fd, entry->name, S_IFCHR, 0);
    return r;
}

/* Finds an entry at which the guest may make something of that mode. Returns whether that must be held. */
static int find_place(struct view *view, fuse_ino_t parent_id, const char *name, mode_t mode, struct view_entry *entry)
{
    int r = entry_find(view, node_by_id(view, parent_id), name, entry);

    if (r < 0 || entry_status(entry) || (r = entry_judge_change(view, entry, mode)) < 0)
        return r < 0 ? r : -EEXIST;
    return entry->layer.st_mode || entry->host_fd < 0 || entry->verdict.writing != WRITING_THROUGH ||
           entry->verdict.is_index;
}

static void note_made(const struct view *view, struct view_node *node)
{
    node->generation = view->generation;
    node->has_value = false;
    /* Not if the host has been quicker to write it. */
    node->is_made = node->is_guests = node->is_searched = !S_ISREG(node->mode) || node->seen.size == 0;
}

static int make(fuse_req_t request, fuse_ino_t parent_id, const char *name, struct creation *creation,
                struct view_entry *entry, struct view_node **out)
{
    const struct fuse_ctx *maker = fuse_req_ctx(request);
    struct view *view = fuse_req_userdata(request);
    int is_held = find_place(view, parent_id, name, creation->mode, entry), r = is_held;

    if (r > 0 && S_ISDIR(creation->mode) && S_ISDIR(entry->host.st_mode))
        return (r = revive_folder(view, entry, entry->host.st_mode & ACCESSPERMS)) < 0 ? r
                                                                                       : entry_node(view, entry, out);
    if (r > 0)
        r = make_held(view, entry, creation);
    else if (r == 0 && (r = saving_before_create(view, entry)) == 0)
        r = make_in(entry->host_fd, name, creation) < 0 ? saving_after_entry(view, entry, -1) : 0;
    if (r < 0)
        return r;
    attributes_give_owner(view, entry, is_held, is_held ? entry->layer_fd : entry->host_fd, name, maker->uid,
                          maker->gid);
    if ((r = is_held ? entry_look(view, entry, name) : saving_after_entry(view, entry, 0)) < 0 ||
        (r = entry_node(view, entry, out)) < 0)
        return r;
    note_made(view, *out);
    return 0;
}

static void make_and_reply(fuse_req_t request, fuse_ino_t parent_id, const char *name, mode_t mode, const char *target)
{
    AUTO(creation_free) struct creation creation = { mode, target, -1, fuse_req_ctx(request)->umask };
    struct view *view = fuse_req_userdata(request);
    struct view_node *node;
    DECLARE_ENTRY(entry);

    if (!replay_is_asking(view, request))
        lookup_reply(request, &entry, make(request, parent_id, name, &creation, &entry, &node));
    else if (replay_is_making(view, node_by_id(view, parent_id), name))
        lookup_reply(request, &entry, entry_find(view, node_by_id(view, parent_id), name, &entry));
    else
        reply_status(request, -EEXIST);
}

static void make_node(fuse_req_t request, fuse_ino_t parent_id, const char *name, mode_t mode, dev_t device)
{
    (void)device;
    make_and_reply(request, parent_id, name, mode, NULL);
}

static void make_folder(fuse_req_t request, fuse_ino_t parent_id, const char *name, mode_t mode)
{
    make_and_reply(request, parent_id, name, S_IFDIR | (mode & ALLPERMS), NULL);
}

static void make_symbolic_link(fuse_req_t request, const char *target, fuse_ino_t parent_id, const char *name)
{
    make_and_reply(request, parent_id, name, S_IFLNK | ACCESSPERMS, target);
}

static int make_and_open(fuse_req_t request, fuse_ino_t parent_id, const char *name, mode_t mode,
                         struct fuse_file_info *info, struct fuse_entry_param *out)
{
    AUTO(creation_free)
    struct creation creation = { S_IFREG | (mode & ALLPERMS), NULL, -1, fuse_req_ctx(request)->umask };
    struct view *view = fuse_req_userdata(request);
    struct view_node *node;
    DECLARE_ENTRY(entry);
    int r = make(request, parent_id, name, &creation, &entry, &node);

    /* The host has just made the file. At this error, the kernel looks it up and opens it. */
    if (r == -EEXIST && !(info->flags & O_EXCL))
        return -ESTALE;
    if (r < 0 || (r = file_attach(view, node, fd_take(&creation.fd), O_RDWR)) < 0)
        return r;
    info->flags &= ~O_TRUNC;
    if ((r = file_complete_open(view, node, info)) == 0 &&
        ((r = file_note_made(view, node)) < 0 || (r = lookup_describe(view, &entry, out)) < 0))
        file_detach(view, node);
    return r;
}

/* For O_TMPFILE. The file is judged by the name that a link gives it, if it ever gets one. */
static int make_nameless(fuse_req_t request, fuse_ino_t parent_id, mode_t mode, struct fuse_file_info *info,
                         struct fuse_entry_param *out)
{
    struct view *view = fuse_req_userdata(request);
    struct view_node *node;
    DECLARE_ENTRY(folder);
    int r = entry_enter(view, node_by_id(view, parent_id), &folder);

    if (r < 0 || (r = entry_judge_change(view, &folder, S_IFDIR)) < 0)
        return r;

    bool is_held = folder.host_fd < 0;
    AUTO_CLOSE int fd =
        openat(is_held ? folder.layer_fd : folder.host_fd, ".", O_TMPFILE | O_RDWR | O_CLOEXEC | (info->flags & O_EXCL),
               mode & ACCESSPERMS & ~fuse_req_ctx(request)->umask);
    if (fd < 0)
        return -errno;
    attributes_give_owner(view, &folder, is_held, fd, "", fuse_req_ctx(request)->uid, fuse_req_ctx(request)->gid);
    *out = (struct fuse_entry_param){ 0 };
    if (fstat(fd, &out->attr) < 0)
        return -errno;
    if ((r = node_of(view, folder.parent->root, &out->attr, is_held, &node)) < 0 ||
        (r = file_attach(view, node, fd_take(&fd), O_RDWR)) < 0)
        return r;
    node->share = folder.parent->share;
    node->file->verdict = (struct path_verdict){ READING_PLAIN };
    note_made(view, node);
    if ((r = file_complete_open(view, node, info)) < 0)
        return r;
    attributes_show(view, node, &out->attr);
    out->ino = node->id;
    node->lookups++;
    return 0;
}

static void create_file(fuse_req_t request, fuse_ino_t parent_id, const char *name, mode_t mode,
                        struct fuse_file_info *info)
{
    struct fuse_entry_param described;
    int r = strcmp(name, NAME_OF_NAMELESS) == 0 ? make_nameless(request, parent_id, mode, info, &described)
                                                : make_and_open(request, parent_id, name, mode, info, &described);

    if (r < 0)
        reply_status(request, r);
    else
        fuse_reply_create(request, &described, info);
}

/* A link to or from what is guarded would get round the guard, so it becomes a copy of what the guest reads. */
static int link_or_copy(struct view *view, struct view_node *node, fuse_ino_t parent_id, const char *name,
                        struct view_entry *entry)
{
    struct judgement source;
    int r = node ? content_judge(view, node, true, &source) : -EXDEV;

    if (r < 0 || (r = find_place(view, parent_id, name, node->mode, entry)) < 0)
        return r;
    if (S_ISDIR(node->mode) || entry->parent->root != node->root)
        return S_ISDIR(node->mode) ? -EPERM : -EXDEV;
    if (r > 0 || node->is_held || source.verdict.writing != WRITING_THROUGH || source.verdict.is_index ||
        content_is_replaced(node)) {
        /* A file with no name is being given one, and what is written to it later belongs there too. */
        enum copy_flags flags = (r > 0 ? COPY_HELD : 0) | (node->names || node->follows_name ? 0 : COPY_MOVES);

        if ((r = hold_copy(view, node, entry, flags)) < 0 || (r = entry_node(view, entry, &node)) < 0)
            return r;
        node->is_made = node->is_guests = true;
        if (!entry->verdict.is_index)
            return 0;
        vetting_settle_index(view, node);
        return entry_find(view, entry->parent, name, entry);
    }
    AUTO_CLOSE int fd = node_open(view, node, O_PATH, &source.status);
    if (fd < 0 || (r = saving_before_create(view, entry)) < 0)
        return fd < 0 ? fd : r;
    r = saving_after_entry(view, entry, linkat(AT_FDCWD, fd_path(fd).text, entry->host_fd, name, AT_SYMLINK_FOLLOW));
    if (r == 0 && source.path[0])
        judge_note_move(view->judge, source.path, entry->path);
    return r;
}

static void make_link(fuse_req_t request, fuse_ino_t id, fuse_ino_t parent_id, const char *name)
{
    struct view *view = fuse_req_userdata(request);
    DECLARE_ENTRY(entry);

    lookup_reply(request, &entry, link_or_copy(view, node_by_id(view, id), parent_id, name, &entry));
}

void create_add_operations(struct fuse_lowlevel_ops *operations)
{
    operations->mknod = make_node;
    operations->mkdir = make_folder;
    operations->symlink = make_symbolic_link;
    operations->create = create_file;
    operations->link = make_link;
}
