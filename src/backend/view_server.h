/* The process that serves a guest's file view: see proto/view_messages.h. keeper/view_link.h talks to it once it runs.
 */
#pragma once

#include "backend/guest.h"
#include "proto/view_messages.h"

#define VIEW_DEVICE "/dev/fuse"
/* How long the server may take over a request, or its start, while the sandbox runs. It may be saving a large file. */
#define VIEW_ANSWER_MAX_MS 60000

/* 0 if the caller can open VIEW_DEVICE; otherwise the cause and the cure. */
int view_server_check_device(struct error *error);
/* Lists the shares that lie in no other. */
int view_server_list_roots(const struct path_rules *rules, struct strv *out);
/* Starts the server as the guest's `view`, and does not wait for it. Sets the descriptors in `start` itself. */
int view_server_start(struct guest *guest, struct view_start *start, int *attach_fd, struct error *error);
/* The rules and the values to keep from the guest, as they are now. */
void view_server_put_settings(struct buf *out, const struct guest *guest);
/* After the mount has failed for want of a server: says why that has ended. */
int view_server_explain_loss(struct guest *guest, struct error *error);
/* Ends every wait for the server at once. guest_destroy() reaps it. */
void view_server_kill(struct guest *guest);
