#include "workspace/view/attributes.h"

#include "workspace/view/file.h"
#include "workspace/view/hold.h"
#include "workspace/view/saving.h"
#include "workspace/view/top.h"

/* What the kernel shows for an owner who has no id in a user namespace. */
#define OVERFLOW_ID 65534

void attributes_show(const struct view *view, const struct view_node *node, struct stat *status)
{
    if (!view->owners) {
        /* The kernel lets nobody write or remove a file whose owner it does not know. The host still decides. */
        status->st_uid = status->st_uid == OVERFLOW_ID ? view->uid : status->st_uid;
        status->st_gid = status->st_gid == OVERFLOW_ID ? view->gid : status->st_gid;
    } else {
        const struct share_owner *owner = &view->owners[node->share];

        if (node->is_held || (owner->is_guest && status->st_uid == owner->uid))
            status->st_uid = view->uid;
        if (node->is_held || (owner->is_guest && status->st_gid == owner->gid))
            status->st_gid = view->gid;
    }
    /* The whole mount has one device number, so files of other file systems must differ by their inode numbers. */
    if (status->st_dev != view->roots[0].node->device)
        status->st_ino ^= (status->st_dev * 0x9e3779b97f4a7c15ULL) >> 49 << 48;
    if (node->is_hidden && S_ISFIFO(status->st_mode))
        status->st_mode = S_IFREG | (status->st_mode & ACCESSPERMS);
    if (node->is_hidden || node->snapshot) {
        status->st_size = content_size(node, status->st_size);
        status->st_blocks = (status->st_size + S_BLKSIZE - 1) / S_BLKSIZE;
    }
}

double attributes_lifetime(struct view_node *node, const struct stat *status)
{
    if (S_ISDIR(node->mode) || !node->names)
        return watch_lifetime(node);
    /* The host may write through another link, in a folder that is not watched or under a name that has gone. */
    node->was_linked |= status->st_nlink > 1;
    node->is_unsure = node->was_linked;
    return MIN(watch_lifetime(node->names->parent), node->was_linked ? WATCH_UNSURE_SECONDS : WATCH_SURE_SECONDS);
}

void attributes_drop_unsure(struct view *view)
{
    for (size_t i = 0; i < view->nodes.id_count; i++) {
        struct view_node *node = view->nodes.by_id[i];

        if (node && node->is_unsure) {
            node->is_unsure = false;
            replay_drop_attributes(view, node);
        }
    }
}

bool attributes_let_copy(const struct view *view, const struct view_node *node, const struct stat *status)
{
    struct stat shown = *status;

    attributes_show(view, node, &shown);
    return !view->owners || shown.st_uid == view->uid || (shown.st_mode & S_IROTH) ||
           (shown.st_gid == view->gid && (shown.st_mode & S_IRGRP));
}

bool attributes_give_owner(const struct view *view, const struct view_entry *entry, bool is_held, int dir_fd,
                           const char *name, uid_t uid, gid_t gid)
{
    const struct share_owner *owner = view->owners ? &view->owners[share_of_path(view, entry->path)] : NULL;

    if (owner && owner->is_guest) {
        uid = owner->uid;
        gid = owner->gid;
    }
    if (owner ? is_held || (uid == 0 && gid == 0) : uid == view->uid && gid == view->gid)
        return true;
    return fchownat(dir_fd, name, uid, entry->parent->mode & S_ISGID ? (gid_t)-1 : gid,
                    AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH) == 0;
}

int attributes_read_link(struct view *view, struct view_node *node, char *out)
{
    AUTO_CLOSE int fd = node ? node_open(view, node, O_PATH, &(struct stat){ 0 }) : -ESTALE;
    ssize_t len = fd < 0 ? 0 : readlinkat(fd, "", out, PATH_MAX - 1);

    if (fd < 0 || len < 0)
        return fd < 0 ? fd : -errno;
    out[len] = '\0';

    int r = value_mask_apply(view->values, out, (size_t)len, 0, NULL);
    return MIN(r, 0);
}

static void read_link(fuse_req_t request, fuse_ino_t id)
{
    struct view *view = fuse_req_userdata(request);
    char target[PATH_MAX];
    int r = attributes_read_link(view, node_by_id(view, id), target);

    if (r < 0)
        reply_status(request, r);
    else
        fuse_reply_readlink(request, target);
}

static void reply_attributes(fuse_req_t request, struct view_node *node, struct stat *status)
{
    struct view *view = fuse_req_userdata(request);

    node_observe(node, status);
    if (node->snapshot)
        content_refresh(view, node);
    attributes_show(view, node, status);
    fuse_reply_attr(request, status, attributes_lifetime(node, status));
}

static void get_attributes(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info)
{
    struct view *view = fuse_req_userdata(request);
    struct view_node *node = node_by_id(view, id);
    struct stat status;

    (void)info;
    if (!node) {
        top_get_attributes(request, id);
        return;
    }
    int r = node_stat(view, node, &status);
    /* A removed folder can still be a process's own. For a file, the error has the kernel look its path up again. */
    if (r == -ESTALE &&
        (node->follows_name || (node->is_retired && (S_ISDIR(node->mode) || replay_is_asking(view, request))))) {
        attributes_of_gone(view, node, &status);
        fuse_reply_attr(request, &status, 0);
    } else if (r < 0) {
        reply_status(request, r);
    } else {
        reply_attributes(request, node, &status);
    }
}

void attributes_of_gone(const struct view *view, const struct view_node *node, struct stat *out)
{
    *out = (struct stat){
        .st_dev = node->device, .st_ino = node->inode, .st_mode = node->mode, .st_nlink = node->follows_name
    };
    attributes_show(view, node, out);
    out->st_uid = view->uid;
    out->st_gid = view->gid;
}

int attributes_begin_change(struct view *view, struct view_node *node, mode_t mode, bool matters,
                            struct judgement *judgement)
{
    int r = content_judge(view, node, false, judgement);
    struct stat changed = judgement->status;

    changed.st_mode |= mode & (S_ISUID | S_ISGID);
    if (r < 0 || (changed.st_mode != judgement->status.st_mode &&
                  (r = node_judge(view, node, &changed, &judgement->verdict, judgement->path)) < 0))
        return r;
    if (judgement->verdict.writing == WRITING_REFUSED)
        return -EROFS;
    if (matters && !node->is_held && S_ISREG(node->mode) &&
        (judgement->verdict.writing != WRITING_THROUGH || content_is_replaced(node)))
        r = hold_node(view, node, judgement, 0);
    else if (!node->is_held)
        r = saving_before_attributes(view, node, judgement);
    if (r < 0 || !node->file)
        return r < 0 ? r : node_open(view, node, O_PATH, &changed);
    return (r = fcntl(node->file->fd, F_DUPFD_CLOEXEC, 0)) < 0 ? -errno : r;
}

int attributes_end_change(struct view *view, struct view_node *node, int fd, struct judgement *judgement)
{
    if (fstat(fd, &judgement->status) < 0)
        return -errno;
    if ((uint64_t)judgement->status.st_size == node->seen.size)
        node_accept(node, &judgement->status);
    if (!node->is_held)
        saving_after_file(view, judgement, &judgement->status);
    return 0;
}

static struct timespec time_to_set(struct timespec given, int wanted, int set_flag, int now_flag)
{
    return wanted & now_flag   ? (struct timespec){ .tv_nsec = UTIME_NOW }
           : wanted & set_flag ? given
                               : (struct timespec){ .tv_nsec = UTIME_OMIT };
}

/* Takes out of `wanted` what would change nothing. For root, that is every owner: the share's owner has all files. */
static int drop_needless(struct view *view, struct view_node *node, const struct stat *given, int wanted)
{
    struct stat shown;

    if (!(wanted & (FUSE_SET_ATTR_MODE | FUSE_SET_ATTR_UID | FUSE_SET_ATTR_GID)) || node_stat(view, node, &shown) < 0)
        return wanted;
    attributes_show(view, node, &shown);
    if (view->owners || given->st_uid == shown.st_uid)
        wanted &= ~FUSE_SET_ATTR_UID;
    if (view->owners || given->st_gid == shown.st_gid)
        wanted &= ~FUSE_SET_ATTR_GID;
    return (given->st_mode ^ shown.st_mode) & ALLPERMS ? wanted : wanted & ~FUSE_SET_ATTR_MODE;
}

/*
 * A folder's mode cannot be held. If any file in it would be a control file, the guest may neither let other users
 * write there, nor close it to the host's tools, which would turn the user's hooks off.
 */
static int check_folder_mode(struct view *view, const struct view_node *node, mode_t mode)
{
    struct path_verdict verdict;
    char folder[PATH_MAX], path[PATH_MAX];
    struct stat now;
    int r;

    if (!S_ISDIR(node->mode) || node->is_held || node->is_made || node_path(view, node, folder) < 0 ||
        lstat(folder, &now) < 0 ||
        !((mode & ~now.st_mode & (S_IWGRP | S_IWOTH)) | (now.st_mode & ~mode & (S_IRUSR | S_IXUSR))))
        return 0;
    if (!path_join(path, folder, SPAN("file")))
        return -ENAMETOOLONG;
    r = judge_path(view->judge, path, S_IFREG | 0644, NULL, &verdict);
    return r < 0 ? r : verdict.writing == WRITING_THROUGH ? 0 : -EPERM;
}

static int change(struct view *view, struct view_node *node, const struct stat *given, int wanted, struct stat *out)
{
    const int owner_flags = FUSE_SET_ATTR_UID | FUSE_SET_ATTR_GID;
    const int time_flags = FUSE_SET_ATTR_ATIME | FUSE_SET_ATTR_MTIME;
    const struct timespec times[] = {
        time_to_set(given->st_atim, wanted, FUSE_SET_ATTR_ATIME, FUSE_SET_ATTR_ATIME_NOW),
        time_to_set(given->st_mtim, wanted, FUSE_SET_ATTR_MTIME, FUSE_SET_ATTR_MTIME_NOW),
    };
    struct judgement judgement;
    int r = 0;

    wanted = drop_needless(view, node, given, wanted);
    if (!(wanted & (FUSE_SET_ATTR_MODE | owner_flags | time_flags)))
        return node_stat(view, node, out);
    if ((wanted & FUSE_SET_ATTR_MODE) && (r = check_folder_mode(view, node, given->st_mode)) < 0)
        return r;

    AUTO_CLOSE int fd = attributes_begin_change(view, node, wanted & FUSE_SET_ATTR_MODE ? given->st_mode : 0,
                                                wanted & (FUSE_SET_ATTR_MODE | owner_flags), &judgement);
    if (fd < 0)
        return fd;
    if (((wanted & owner_flags) &&
         fchownat(fd, "", wanted & FUSE_SET_ATTR_UID ? given->st_uid : (uid_t)-1,
                  wanted & FUSE_SET_ATTR_GID ? given->st_gid : (gid_t)-1, AT_EMPTY_PATH) < 0) ||
        ((wanted & FUSE_SET_ATTR_MODE) && chmod(fd_path(fd).text, given->st_mode & ALLPERMS) < 0) ||
        ((wanted & time_flags) && utimensat(fd, "", times, AT_EMPTY_PATH) < 0))
        r = -errno;

    int ended = attributes_end_change(view, node, fd, &judgement);
    *out = judgement.status;
    return r < 0 ? r : ended;
}

static void set_attributes(fuse_req_t request, fuse_ino_t id, struct stat *given, int wanted,
                           struct fuse_file_info *info)
{
    struct view *view = fuse_req_userdata(request);
    struct view_node *node = node_by_id(view, id);
    struct stat status;
    int r = node ? 0 : -EROFS;

    (void)info;
    if (replay_is_asking(view, request))
        wanted = 0;
    if (r == 0 && (wanted & FUSE_SET_ATTR_SIZE))
        r = file_truncate(view, node, (uint64_t)given->st_size);
    if (r == 0)
        r = change(view, node, given, wanted, &status);
    if (r < 0)
        reply_status(request, r);
    else
        reply_attributes(request, node, &status);
}

static void describe_file_system(fuse_req_t request, fuse_ino_t id)
{
    struct view *view = fuse_req_userdata(request);
    const struct view_node *node = node_by_id(view, id);
    struct statvfs status;

    if (fstatvfs(view->roots[node ? node->root : 0].fd, &status) < 0)
        reply_status(request, -errno);
    else
        fuse_reply_statfs(request, &status);
}

void attributes_add_operations(struct fuse_lowlevel_ops *operations)
{
    operations->getattr = get_attributes;
    operations->setattr = set_attributes;
    operations->readlink = read_link;
    operations->statfs = describe_file_system;
}
