/* A worker writes the archive. This process stays to end it when the caller goes, even in the middle of a write. */
#include "image/request.h"
#include "image/worker_link.h"

int image_export(const struct image_task *task, struct error *error)
{
    AUTO_WORKER struct worker worker = WORKER_INIT;
    AUTO_MESSAGE struct message message = { .type = WORK_EXPORT };
    int r;

    image_task_put(&message, task, NULL);
    if ((r = helper_send(&worker.helper, &message, error)) < 0 || (r = worker_receive(&worker, 0, &message, error)) < 0)
        return r;
    r = message_send(PROCESS_CONTROL_FD, IMAGE_DONE, SPAN(""), NULL, 0);
    return r < 0 ? error_set(error, r, "report the export") : 0;
}
