#include "workspace/view/top.h"

#include "proto/view_messages.h"
#include "workspace/view/attributes.h"

enum {
    GIT_FOLDER_ID = FUSE_ROOT_ID + 1,
    FIRST_GIT_FILE_ID,
};

static bool is_git_file(fuse_ino_t id)
{
    return id >= FIRST_GIT_FILE_ID && id < FIRST_GIT_FILE_ID + COMMIT_GUARD_FILE_COUNT;
}

static struct stat status_of(const struct view *view, fuse_ino_t id)
{
    return (struct stat){
        .st_ino = id,
        .st_mode = is_git_file(id) ? S_IFREG | 0444 : S_IFDIR | 0555,
        .st_nlink = 1,
        .st_uid = view->uid,
        .st_gid = view->gid,
        .st_size = is_git_file(id) ? (off_t)buf_len(&view->git_files[id - FIRST_GIT_FILE_ID]) : 0,
    };
}

static double lifetime_of(fuse_ino_t id)
{
    return is_git_file(id) ? 0 : WATCH_SURE_SECONDS;
}

static int describe_root(struct view *view, struct view_node *node, struct fuse_entry_param *out)
{
    struct judgement judgement;
    /* The folder of a file that is shared by itself is no share, and shows nothing else. */
    int r = view->roots[node->root].only ? node_stat(view, node, &judgement.status)
                                         : content_judge(view, node, false, &judgement);

    if (r < 0)
        return r;
    watch_folder(view, node);
    out->ino = node->id;
    out->attr = judgement.status;
    out->attr_timeout = attributes_lifetime(node, &out->attr);
    attributes_show(view, node, &out->attr);
    return 0;
}

void top_look_up(fuse_req_t request, fuse_ino_t parent_id, const char *name)
{
    struct view *view = fuse_req_userdata(request);
    struct fuse_entry_param entry = { .entry_timeout = WATCH_SURE_SECONDS };
    uint64_t index;
    int r = 0;

    if (parent_id == FUSE_ROOT_ID && strcmp(name, VIEW_GIT_FOLDER) == 0)
        entry.ino = GIT_FOLDER_ID;
    for (size_t i = 0; i < COMMIT_GUARD_FILE_COUNT && parent_id == GIT_FOLDER_ID; i++)
        if (strcmp(name, commit_guard_file_names[i]) == 0)
            entry.ino = FIRST_GIT_FILE_ID + i;
    if (entry.ino) {
        entry.attr = status_of(view, entry.ino);
        entry.attr_timeout = lifetime_of(entry.ino);
    } else if (parent_id == FUSE_ROOT_ID && span_to_number(span_of(name), view->root_count - 1, &index)) {
        r = describe_root(view, view->roots[index].node, &entry);
    }
    if (r < 0)
        reply_status(request, r);
    else
        fuse_reply_entry(request, &entry);
}

void top_get_attributes(fuse_req_t request, fuse_ino_t id)
{
    struct stat status = status_of(fuse_req_userdata(request), id);

    if (id >= NODE_FIRST_ID)
        reply_status(request, -ESTALE);
    else
        fuse_reply_attr(request, &status, lifetime_of(id));
}

int top_open(struct view *view, fuse_ino_t id, struct fuse_file_info *info)
{
    if (!is_git_file(id) || (info->flags & O_ACCMODE) != O_RDONLY)
        return is_git_file(id) ? -EROFS : -ESTALE;

    struct buf *content = &view->git_files[id - FIRST_GIT_FILE_ID];
    buf_free(content);
    info->direct_io = info->noflush = true;

    int r = commit_guard_make_file(view->commits, (enum commit_guard_file)(id - FIRST_GIT_FILE_ID), content);
    /* The caller's own excludes may have a value. */
    if (r == 0 && buf_len(content))
        r = value_mask_apply(view->values, content->memory + content->start, buf_len(content), 0, NULL);
    if (r < 0)
        buf_free(content);
    return MIN(r, 0);
}

int top_read(const struct view *view, fuse_ino_t id, uint64_t offset, size_t len, struct span *out)
{
    if (!is_git_file(id))
        return -EBADF;
    *out = span_head(span_skip(buf_span(&view->git_files[id - FIRST_GIT_FILE_ID]), offset), len);
    return 0;
}
