/*
 * Tells the guest's kernel of the host's changes, by making each again through the mount. The server answers those
 * calls as if it had carried them out, and changes nothing. So the kernel's caches follow the host, and the guest's
 * watchers get the events that they would get in the bare folder.
 *
 * FUSE's own notices of invalidation are not used, but for attributes. They raise no events, and they wait for locks
 * that a guest holds while it waits for the server. The waiter would have the device open, so a server that was killed
 * at that moment would hang for good. The replayer (workspace/view/replayer.h) has only the mount.
 */
#pragma once

#include "workspace/view/node.h"
#include "workspace/view/replayer.h"

/* Past this many changes, the rest are found by comparison once these are done. */
#define REPLAY_MAX_JOBS 65536

struct fuse_req;

struct replay {
    struct replayer replayer;
    pid_t pid; /* that the replayer's requests have */
    struct replay_job *first, *last;
    size_t length;
    uint64_t queued_count, done_count;
    bool is_active; /* the replayer is working on `first` */
    bool has_overflowed, is_comparing;
};

/* The name may lead elsewhere now. `replaced` is what the kernel knows it as, or NULL. */
void replay_entry(struct view *view, struct view_node *folder, const char *name, struct view_node *replaced,
                  bool was_folder);
void replay_move(struct view *view, struct view_node *from, const char *from_name, struct view_node *to,
                 const char *to_name, struct view_node *replaced);
/* `action` is REPLAY_WRITE, REPLAY_CLOSE or REPLAY_ATTRIBUTES. */
void replay_write(struct view *view, struct view_node *folder, const char *name, enum replay_action action);
/* These three raise no event. The last takes effect at once. */
void replay_refresh(struct view *view, struct view_node *folder, const char *name);
void replay_drop_pages(struct view *view, struct view_node *node);
void replay_drop_attributes(struct view *view, const struct view_node *node);

/* Takes the replayer's answer, if it has come, and gives it the next job. */
void replay_attend(struct view *view);

/* Whether the request is the replayer's, and so must change nothing. */
bool replay_is_asking(const struct view *view, struct fuse_req *request);
/* For the replayer's requests. Answers with what the name led to before the change, or returns false. */
bool replay_answer_lookup(struct fuse_req *request, const struct view_node *folder, const char *name);
bool replay_is_making(const struct view *view, const struct view_node *folder, const char *name);
