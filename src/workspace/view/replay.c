#include "workspace/view/replay.h"

#include "workspace/sync/transfer.h"
#include "workspace/view/changes.h"
#include "workspace/view/lookup.h"

#include <stdio.h>

/* A file that takes another's place is replayed as a rename, so that the watchers of the old file hear of it. */
#define UNKNOWN_SOURCE WORKSPACE_DRAFT_PREFIX

struct replay_place {
    struct view_node *folder; /* pinned */
    char *name;
};

struct replay_job {
    struct replay_job *next;
    uint64_t number;
    enum replay_action action; /* REPLAY_CREATE stands for any change of an entry, until the job starts */
    struct replay_place at, from;
    struct view_node *replaced, *moved; /* pinned, or NULL */
    bool was_folder;
};

static void job_free(struct view *view, struct replay_job *job)
{
    node_unpin(view, job->at.folder);
    node_unpin(view, job->from.folder);
    node_unpin(view, job->replaced);
    node_unpin(view, job->moved);
    free(job->at.name);
    free(job->from.name);
    free(job);
}

static bool place_is(const struct replay_place *place, const struct view_node *folder, const char *name)
{
    return folder && place->folder == folder && strcmp(place->name, name) == 0;
}

static bool place_set(struct replay_place *place, struct view_node *folder, const char *name)
{
    place->name = strdup(name);
    place->folder = place->name ? node_pin(folder) : NULL;
    return place->name;
}

static struct replay_job *job_new(struct view *view, enum replay_action action, struct view_node *folder,
                                  const char *name)
{
    struct replay_job *job = calloc(1, sizeof(*job));

    if (job && place_set(&job->at, folder, name)) {
        job->action = action;
        return job;
    }
    free(job);
    view->replay.has_overflowed = true;
    return NULL;
}

/* Returns the job, or NULL if there is no need or no room for it. */
static struct replay_job *enqueue(struct view *view, enum replay_action action, struct view_node *folder,
                                  const char *name)
{
    struct replay *replay = &view->replay;
    struct replay_job *last = replay->last, *job;

    if (last && action != REPLAY_MOVE && last->action == action && place_is(&last->at, folder, name) &&
        !(last == replay->first && replay->is_active))
        return action == REPLAY_CREATE ? last : NULL;
    if (replay->length >= REPLAY_MAX_JOBS && !replay->is_comparing) {
        replay->has_overflowed = true;
        return NULL;
    }
    if (!(job = job_new(view, action, folder, name)))
        return NULL;
    job->number = ++replay->queued_count;
    replay->last = *(last ? &last->next : &replay->first) = job;
    replay->length++;
    return job;
}

void replay_entry(struct view *view, struct view_node *folder, const char *name, struct view_node *replaced,
                  bool was_folder)
{
    struct replay_job *job = enqueue(view, REPLAY_CREATE, folder, name);

    if (job && !job->replaced) {
        job->replaced = node_pin(replaced);
        job->was_folder = was_folder;
    }
}

void replay_move(struct view *view, struct view_node *from, const char *from_name, struct view_node *to,
                 const char *to_name, struct view_node *replaced)
{
    struct replay_job *job = enqueue(view, REPLAY_MOVE, to, to_name);

    if (!job)
        return;
    job->replaced = node_pin(replaced);
    if (!place_set(&job->from, from, from_name)) {
        job->action = REPLAY_CREATE;
        view->replay.has_overflowed = true;
    }
}

void replay_write(struct view *view, struct view_node *folder, const char *name, enum replay_action action)
{
    enqueue(view, action, folder, name);
}

void replay_refresh(struct view *view, struct view_node *folder, const char *name)
{
    enqueue(view, REPLAY_REFRESH, folder, name);
}

void replay_drop_pages(struct view *view, struct view_node *node)
{
    replay_drop_attributes(view, node);
    if (node->names)
        enqueue(view, REPLAY_DROP_PAGES, node->names->parent, node->names->text);
}

void replay_drop_attributes(struct view *view, const struct view_node *node)
{
    /* With a negative offset, the kernel touches no page, and waits for nothing. */
    if (node->lookups)
        fuse_lowlevel_notify_inval_inode(view->session, node->id, -1, 0);
}

static bool describe_place(const struct view *view, const struct replay_place *place, struct replayer_place *out)
{
    char path[PATH_MAX];

    /* The guest's watchers would be told the name. */
    return !value_mask_finds(view->values, span_of(place->name)) && node_path(view, place->folder, path) == 0 &&
           snprintf(out->folder, sizeof(out->folder), "%u/%s", place->folder->root,
                    root_relative(&view->roots[place->folder->root], path)) < (int)sizeof(out->folder) &&
           span_copy(span_of(place->name), out->name, sizeof(out->name));
}

/* Chooses the call that takes the kernel from what it knows to what is there now. */
static void choose_action(struct view *view, struct replay_job *job, const struct view_entry *entry, mode_t *type)
{
    const struct stat *status = entry_status(entry);
    const struct view_name *known = name_find(view, job->at.folder, job->at.name);
    /* To pretend that a folder is not there yet would take it from the processes that are in it. */
    bool is_in_use = status && S_ISDIR(status->st_mode) && known && !known->is_unseen;

    *type = status ? status->st_mode & S_IFMT : 0;
    if (job->action != REPLAY_CREATE && job->action != REPLAY_MOVE)
        return;
    if (is_in_use || S_ISCHR(*type) || S_ISBLK(*type) || (!status && job->action == REPLAY_MOVE)) {
        job->action = REPLAY_REFRESH;
    } else if (!status) {
        job->action = REPLAY_REMOVE;
        if (!job->replaced && node_make_ghost(view, job->was_folder ? S_IFDIR : S_IFREG, &job->replaced) == 0)
            node_pin(job->replaced);
        *type = job->replaced ? job->replaced->mode & S_IFMT : S_IFREG;
    } else if (job->action == REPLAY_MOVE || (job->replaced && !S_ISDIR(job->replaced->mode) && !S_ISDIR(*type))) {
        bool has_source = job->from.folder || place_set(&job->from, job->at.folder, UNKNOWN_SOURCE);

        job->action = has_source && entry_node(view, entry, &job->moved) == 0 ? REPLAY_MOVE : REPLAY_REFRESH;
        node_pin(job->moved);
    }
}

/* Its entries stay stale in the kernel, so wherever the guest finds the folder again, it must get a new node. */
static void give_up_folder(struct view *view, struct view_node *folder)
{
    if (!folder->follows_name && node_stat(view, folder, &(struct stat){ 0 }) == -ESTALE)
        name_drop(view, folder->names);
}

static bool start_job(struct view *view, struct replay_job *job)
{
    struct replayer_task *task = &view->replay.replayer.task;
    DECLARE_ENTRY(entry);

    /* The host may have moved the folder since the events were read. */
    int r = entry_find(view, job->at.folder, job->at.name, &entry);
    if (r == -ESTALE) {
        watch_drain(view, WATCH_AFTER_HOST);
        r = entry_find(view, job->at.folder, job->at.name, &entry);
    }
    if (r < 0 || !describe_place(view, &job->at, &task->at)) {
        give_up_folder(view, job->at.folder);
        return false;
    }
    choose_action(view, job, &entry, &task->type);
    task->action = job->action;
    return (job->action != REPLAY_MOVE || describe_place(view, &job->from, &task->from)) &&
           replayer_start_task(&view->replay.replayer);
}

/* Puts a job ahead of all others, as part of the one that has just ended. */
static void follow_up(struct view *view, const struct replay_job *ended, enum replay_action action,
                      const struct replay_place *place)
{
    struct replay *replay = &view->replay;
    struct replay_job *job = job_new(view, action, place->folder, place->name);

    if (!job)
        return;
    job->number = ended->number;
    job->next = replay->first;
    replay->first = job;
    replay->last = replay->last ? replay->last : job;
    replay->length++;
}

static void end_job(struct view *view, bool has_worked)
{
    struct replay *replay = &view->replay;
    struct replay_job *job = replay->first;

    replay->is_active = false;
    replay->first = job->next;
    replay->last = job->next ? replay->last : NULL;
    replay->length--;
    /* The kernel may have known either name as something else again, so have it ask. */
    if (job->from.folder && (!has_worked || strcmp(job->from.name, UNKNOWN_SOURCE) != 0))
        follow_up(view, job, REPLAY_REFRESH, &job->from);
    if (job->action == REPLAY_MOVE)
        follow_up(view, job, has_worked ? REPLAY_REFRESH : REPLAY_CREATE, &job->at);
    else if (job->action == REPLAY_REMOVE && !has_worked)
        follow_up(view, job, REPLAY_REFRESH, &job->at);
    job_free(view, job);
}

void replay_attend(struct view *view)
{
    struct replay *replay = &view->replay;
    int r = replay->is_active ? replayer_take_result(&replay->replayer) : -EINPROGRESS;

    if (r != -EINPROGRESS)
        end_job(view, r == 0);
    if (!replay->first && replay->has_overflowed) {
        replay->has_overflowed = false;
        replay->is_comparing = true;
        changes_find_all(view);
        replay->is_comparing = false;
    }
    while (replay->first && !replay->is_active && !(replay->is_active = start_job(view, replay->first)))
        end_job(view, false);
    replay->done_count = replay->first ? replay->first->number - 1 : replay->queued_count;
}

bool replay_is_asking(const struct view *view, fuse_req_t request)
{
    return view->replay.is_active && fuse_req_ctx(request)->pid == view->replay.pid;
}

bool replay_answer_lookup(fuse_req_t request, const struct view_node *folder, const char *name)
{
    struct view *view = fuse_req_userdata(request);
    const struct replay_job *job = view->replay.first;
    bool is_source = job->action == REPLAY_MOVE && place_is(&job->from, folder, name);
    struct view_node *node = is_source ? job->moved : job->action == REPLAY_CREATE ? NULL : job->replaced;

    if (!is_source && (!place_is(&job->at, folder, name) ||
                       (job->action != REPLAY_CREATE && job->action != REPLAY_REMOVE && job->action != REPLAY_MOVE)))
        return false;
    lookup_reply_past(request, node);
    return true;
}

bool replay_is_making(const struct view *view, const struct view_node *folder, const char *name)
{
    return view->replay.first->action == REPLAY_CREATE && place_is(&view->replay.first->at, folder, name);
}
