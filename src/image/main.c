/*
 * The store's helper for images. This process speaks to the library and to registries, and reads JSON. Every tar is
 * read or written by a worker: the same program started afresh, so without any login, and confined (worker/run.h).
 */
#include "image/import.h"
#include "image/pull.h"
#include "image/worker/run.h"
#include "image/worker_link.h"

#include <sys/prctl.h>

_Static_assert(IMAGE_TASK_MAX_LAYERS == ITEM_MAX_LAYERS, "a task has as many layers as an image may");

static int perform(enum image_type type, const struct image_task *task, struct spec *spec, struct error *error)
{
    switch (type) {
    case IMAGE_PULL:
        return image_pull(task, spec, error);
    case IMAGE_IMPORT:
        return image_import(task, error);
    case IMAGE_EXPORT:
        return worker_export(task, error);
    case WORK_UNPACK:
        return worker_run_unpack(task, error);
    default:
        return worker_run_export(task, error);
    }
}

static int serve(struct message *message, struct reader *body, struct error *error)
{
    AUTO_SPEC struct spec spec = { 0 };
    struct image_task task = { 0 };
    int r = image_task_get(message, body, &task, &spec, error);

    if (r == 0)
        r = perform(message->type, &task, &spec, error);
    strv_free(&task.fields);
    return r;
}

int main(void)
{
    /* Adopt orphans, so that worker_close() can wait for a killed worker's children. */
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    return helper_main(serve);
}
