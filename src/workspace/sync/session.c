#include "workspace/sync/session.h"

#include "base/clock.h"
#include "workspace/review/review.h"

bool sync_whole_path(const struct sync *sync, const struct sync_node *node, char *out)
{
    return path_join(out, sync->task->workspace, span_of(sync_node_path(node).text));
}

bool sync_node_is_too_large(const struct sync_node *node)
{
    return S_ISREG(node->remote_now.mode) && node->remote_now.size > (uint64_t)REVIEW_MAX_FILE_GIB << 30;
}

int sync_ask(struct sync *sync, enum sync_frame type, struct sync_node *node)
{
    if (!array_append(&sync->batch, &sync->batch_count, sizeof(struct sync_node *)))
        return -ENOMEM;
    sync->batch[sync->batch_count - 1] = node;
    sync->is_out_of_step = true;
    return sync_path_put(&sync->io, type, sync_node_path(node).text);
}

int sync_go(struct sync *sync, int (*take)(struct sync *sync, struct sync_node *node, void *context), void *context)
{
    int r = 0;

    if (sync->batch_count && (r = sync_path_put(&sync->io, SYNC_FRAME_GO, "")) == 0)
        r = frame_io_flush(&sync->io);
    for (size_t i = 0; i < sync->batch_count && r == 0; i++)
        r = clock_is_due(sync->io.deadline_ms) ? -ETIMEDOUT : take(sync, sync->batch[i], context);
    sync->batch_count = 0;
    sync->is_out_of_step = r < 0;
    return r;
}

static int take_file(struct sync *sync, struct sync_node *node, void *inbox)
{
    struct stamp sent;
    int r = sync_receive_file(&sync->io, inbox, sync_node_path(node).text, &sent);

    if (r == 0 && S_ISDIR(sent.mode))
        return -EPROTO;
    if (r == 0)
        node->remote_now = sent;
    return MIN(r, 0);
}

/* The inbox has an item for each node of the last batch. Returns whether the disk was full. */
static bool note_failures(struct sync *sync, const struct sync_inbox *inbox)
{
    bool is_full = false;

    for (size_t i = 0; i < inbox->count; i++) {
        int code = inbox->items[i].code;

        if (code == ENOSPC || code == EDQUOT)
            is_full = true;
        /* ENOENT and ESTALE mean that a running guest has changed the file since the scan. */
        else if (code && code != ENOENT && code != ESTALE)
            sync_mention(sync, REASON_UNREADABLE, sync->batch[i]);
        sync->batch[i]->has_failed = code != 0;
    }
    return is_full;
}

int sync_fetch(struct sync *sync, struct sync_inbox *inbox, struct error *error)
{
    int r = sync_go(sync, take_file, inbox);

    if (r < 0)
        return sync_fail(r, error);
    sync_inbox_place(inbox);
    return note_failures(sync, inbox)
               ? error_set(error, -ENOSPC, "fetch the guest's changes; free some space in the store")
               : 0;
}

void sync_mention(struct sync *sync, enum sync_reason reason, const struct sync_node *node)
{
    path_list_add(&sync->mentions[reason], node->parent ? sync_node_path(node).text : ".");
}

int sync_defer(struct sync *sync, enum sync_reason reason, struct sync_node *node)
{
    sync_mention(sync, reason, node);
    node->has_failed = true;
    return 0;
}

void sync_report_mentions(struct sync *sync)
{
    static const char *const texts[REASON_COUNT][2] = {
        [REASON_IGNORED] = { "not brought back, as git ignores it:",
                             "; to have a path copied, make it here and add --show PATH" },
        [REASON_GUARDED] = { "left out", ": hidden or protected from the guest" },
        [REASON_WAS_HIDDEN] = { "hidden from the guest:",
                                ", which was hidden under an earlier name; to share it, put a copy in its place" },
        [REASON_REFUSED] = { "not copied:",
                             ", which may have credentials and can have no stand-in; to share it, add --show PATH" },
        [REASON_UNREADABLE] = { "not copied:", ", which could not be read" },
        [REASON_DEEP] = { "not copied whole:", ", which is nested too deeply" },
        [REASON_LARGE] = { "left out", ": too large to bring back" },
        [REASON_READ_ONLY] = { "left out", ": in a folder that you cannot write to" },
        [REASON_LOCKED] = { "not brought back yet:", ", which git has locked here" },
        [REASON_DELETION_WAITS] = { "not deleted:",
                                    "; deletions wait until what cannot come back is removed or ignored" },
    };

    for (enum sync_reason reason = 0; reason < REASON_COUNT; reason++) {
        struct path_list *mention = &sync->mentions[reason];

        if (mention->count)
            strv_printf(reason == REASON_IGNORED ? &sync->result->notices : &sync->result->warnings, "%s %s%s",
                        texts[reason][0], path_list_end(mention), texts[reason][1]);
    }
}

int sync_fail(int code, struct error *error)
{
    if (code == -EDQUOT)
        return error_report(error, code,
                            "the guest changed more than %d control files and stand-ins, or the store is full; apply "
                            "or discard what is held, or free some space",
                            HELD_MAX_FILES);
    if (code == -E2BIG || code == -EFBIG)
        return error_report(error, code,
                            "the workspace or its copy is past the limits of %d paths, %d in one folder, or %d GiB of "
                            "changes; name what need not be copied in .gitignore",
                            SYNC_STATE_MAX_NODES, SYNC_STATE_MAX_CHILDREN, REVIEW_MAX_TOTAL_GIB);
    if (code == -EPROTO)
        return error_report(error, code, "the other machine sent nonsense about the workspace; check hushbox there");
    if (code == -ETIMEDOUT)
        return error_report(error, code,
                            "copying the workspace stalled for %d s, or took %d minutes; check the connection, or "
                            "name what need not be copied in .gitignore",
                            SYNC_PATIENCE_MS / 1000, SYNC_MAX_MS / 60000);
    return error_set(error, code, "copy the workspace%s", code == -EPIPE ? "; start the sandbox again" : "");
}
