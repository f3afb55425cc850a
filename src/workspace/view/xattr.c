#include "workspace/view/xattr.h"

#include "workspace/view/attributes.h"

#include <sys/xattr.h>

/* overlayfs would obey its own attributes, in the workspace under a :cow layer and in the held layer. */
static bool is_shown(struct span name)
{
    return span_starts(name, "user.") && !span_starts(name, "user.overlay.");
}

/* Reads the value of `name`, or with NULL the list of names, into `scratch`. */
static int read_all(struct view *view, struct view_node *node, const char *name)
{
    if (!node || node->is_hidden || (name && !is_shown(span_of(name))))
        return !name ? 0 : span_starts(span_of(name), "system.") ? -EOPNOTSUPP : -ENODATA;

    AUTO_CLOSE int fd = node_open(view, node, O_PATH, &(struct stat){ 0 });
    char *room = buf_reserve(&view->scratch, XATTR_SIZE_MAX);
    if (fd == -ESTALE && node->follows_name)
        return name ? -ENODATA : 0;
    if (fd < 0 || !room)
        return fd < 0 ? fd : -ENOMEM;

    ssize_t len = name ? getxattr(fd_path(fd).text, name, room, XATTR_SIZE_MAX)
                       : listxattr(fd_path(fd).text, room, XATTR_LIST_MAX);
    if (len < 0)
        return -errno;
    buf_commit(&view->scratch, (size_t)len);

    int r = value_mask_apply(view->values, room, (size_t)len, 0, NULL);
    return MIN(r, 0);
}

static void reply_bytes(fuse_req_t request, int r, struct span bytes, size_t room)
{
    if (r < 0 || (room && bytes.len > room))
        reply_status(request, r < 0 ? r : -ERANGE);
    else if (room)
        fuse_reply_buf(request, bytes.data, bytes.len);
    else
        fuse_reply_xattr(request, bytes.len);
}

static void get_one(fuse_req_t request, fuse_ino_t id, const char *name, size_t room)
{
    struct view *view = fuse_req_userdata(request);
    int r = read_all(view, node_by_id(view, id), name);

    reply_bytes(request, r, buf_span(&view->scratch), room);
}

/* An ACL can be neither read nor set, but is listed, so that a careful program writes such a file in place. */
static void list_names(fuse_req_t request, fuse_ino_t id, size_t room)
{
    struct view *view = fuse_req_userdata(request);
    AUTO_BUF struct buf names = { 0 };
    struct view_node *node = node_by_id(view, id);
    int r = read_all(view, node, NULL);

    if (node)
        node->lister = fuse_req_ctx(request)->pid;
    FOR_EACH_PART (name, buf_span(&view->scratch), '\0') {
        if (is_shown(name) || span_is(name, "system.posix_acl_access")) {
            buf_add(&names, name);
            buf_add_char(&names, '\0');
        }
    }
    reply_bytes(request, r < 0 ? r : buf_status(&names), buf_span(&names), room);
}

/* A NULL `value` removes the attribute. */
static int change_one(struct view *view, struct view_node *node, const char *name, const char *value, size_t len,
                      int flags)
{
    struct judgement judgement;

    if (!node || !is_shown(span_of(name)))
        return node ? -EOPNOTSUPP : -EROFS;

    AUTO_CLOSE int fd = attributes_begin_change(view, node, 0, true, &judgement);
    if (fd < 0)
        return fd;

    int r = (value ? setxattr(fd_path(fd).text, name, value, len, flags) : removexattr(fd_path(fd).text, name)) < 0
                ? -errno
                : 0;
    attributes_end_change(view, node, fd, &judgement);
    return r;
}

static void set_one(fuse_req_t request, fuse_ino_t id, const char *name, const char *value, size_t len, int flags)
{
    struct view *view = fuse_req_userdata(request);

    reply_status(request, change_one(view, node_by_id(view, id), name, value ? value : "", len, flags));
}

static void remove_one(fuse_req_t request, fuse_ino_t id, const char *name)
{
    struct view *view = fuse_req_userdata(request);

    reply_status(request, change_one(view, node_by_id(view, id), name, NULL, 0, 0));
}

void xattr_add_operations(struct fuse_lowlevel_ops *operations)
{
    operations->getxattr = get_one;
    operations->listxattr = list_names;
    operations->setxattr = set_one;
    operations->removexattr = remove_one;
}
