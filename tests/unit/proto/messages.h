/* For the unit test and the fuzzer: each message's get, followed by its put. Each returns what the get did. */
#pragma once

#include "proto/control.h"
#include "proto/gateway_messages.h"
#include "proto/guest_sockets.h"
#include "proto/image_messages.h"
#include "proto/tree_messages.h"

/* A body with one NAME. */
#define WHOLE(name) \
    static int copy_##name(struct message *in, struct message *out) \
    { \
        struct name value; \
        int r = name##_get(buf_span(&in->body), &value); \
\
        if (r == 0) \
            name##_put(&out->body, &value); \
        return r; \
    }

/* A body that starts with one. */
#define FIRST(name) \
    static int copy_##name(struct message *in, struct message *out) \
    { \
        struct span rest = buf_span(&in->body); \
        struct name value; \
        int r = name##_get(&rest, &value); \
\
        if (r == 0) \
            name##_put(&out->body, &value); \
        return r; \
    }

WHOLE(window_size)
WHOLE(frame_file)
WHOLE(frame_connect)
WHOLE(frame_failed)
WHOLE(frame_exited)
WHOLE(builtin_usage)
WHOLE(gateway_trust)
WHOLE(image_progress)
WHOLE(work_unpacked)
FIRST(builtin_entry)
FIRST(control_check)
FIRST(host_port)
FIRST(image_done_layer)

static int copy_number32(struct message *in, struct message *out)
{
    uint32_t number;
    int r = number32_get(buf_span(&in->body), UINT32_MAX, &number);

    buf_add(&out->body, NUMBER32_BODY(number));
    return r;
}

static int copy_number64(struct message *in, struct message *out)
{
    uint64_t number;
    int r = number64_get(buf_span(&in->body), &number);

    buf_add(&out->body, NUMBER64_BODY(number));
    return r;
}

static int copy_frame_environment(struct message *in, struct message *out)
{
    AUTO_STRV struct strv variables = { 0 };
    int r = frame_environment_get(buf_span(&in->body), &variables);

    frame_environment_put(&out->body, &variables);
    return r;
}

static int copy_image_done_fields(struct message *in, struct message *out)
{
    AUTO_STRV struct strv fields = { 0 };
    struct span rest = buf_span(&in->body);
    int r = image_done_fields_get(&rest, &fields);

    image_done_fields_put(&out->body, &fields);
    return r;
}

static int copy_frame_exec(struct message *in, struct message *out)
{
    AUTO(frame_exec_free) struct frame_exec exec = { 0 };
    int r = frame_exec_get(buf_span(&in->body), &exec);

    frame_exec_put(&out->body, &exec);
    return r;
}

static int copy_control_exec(struct message *in, struct message *out)
{
    AUTO_SPEC struct spec spec = { 0 };
    struct reader body = reader_of(buf_span(&in->body));
    struct control_launch launch;
    int r = control_exec_get(in, &body, &spec, &launch, NULL);

    if (r == 0)
        control_exec_put(out, &spec, &launch);
    return r;
}

static int copy_control_run(struct message *in, struct message *out)
{
    AUTO_SPEC struct spec spec = { 0 };
    AUTO(control_run_free) struct control_run run = CONTROL_RUN_INIT;
    struct reader body = reader_of(buf_span(&in->body));
    int r = control_run_get(in, &body, &spec, &run, NULL);

    return r < 0 ? r : control_run_put(out, &spec, &run);
}

static int copy_control_doctor(struct message *in, struct message *out)
{
    AUTO_SPEC struct spec spec = { 0 };
    struct reader body = reader_of(buf_span(&in->body));
    int r = control_doctor_get(&body, &spec, NULL);
    AUTO_STRV struct strv environment = spec.source_environment;

    spec.source_environment = (struct strv){ 0 };
    if (r == 0)
        control_doctor_put(&out->body, &spec, &environment);
    return r;
}

static int copy_gateway_start(struct message *in, struct message *out)
{
    AUTO_SPEC struct spec spec = { 0 };
    struct gateway_start start = { .audit_fd = -1 };
    int r = gateway_start_get(in, &spec, &start, NULL);

    if (r == 0)
        gateway_start_put(out, &spec, &start);
    fd_close(&start.audit_fd);
    return r;
}

static int copy_gateway_opened(struct message *in, struct message *out)
{
    struct gateway_opened opened;
    int r = gateway_opened_get(in, &opened);

    if (r == 0)
        gateway_opened_put(out, &opened);
    return r;
}

static int copy_capture(struct message *in, struct message *out)
{
    struct capture capture = { 0 };
    int r = capture_take(in, &capture);

    capture_put(out, &capture);
    return r;
}

static int copy_tree_task(struct message *in, struct message *out)
{
    struct reader body = reader_of(buf_span(&in->body));
    struct tree_task task = { 0 };
    int r = tree_task_get(in, &body, &task);

    if (r == 0)
        tree_task_put(out, &task);
    strv_free(&task.caller);
    strv_free(&task.paths);
    return r;
}

static int copy_tree_result(struct message *in, struct message *out)
{
    AUTO_TREE_RESULT struct tree_result result = { 0 };
    int r = tree_result_get(buf_span(&in->body), &result);

    tree_result_put(&out->body, &result);
    return r;
}

static int copy_image_task(struct message *in, struct message *out)
{
    AUTO_SPEC struct spec spec = { 0 };
    struct reader body = reader_of(buf_span(&in->body));
    struct image_task task = { 0 };
    int r = image_task_get(in, &body, &task, &spec, NULL);

    if (r == 0)
        image_task_put(out, &task, &spec);
    strv_free(&task.fields);
    return r;
}

/* clang-format off */
#define EACH_MESSAGE(X) \
    X(number32) X(number64) X(window_size) X(frame_file) X(frame_environment) X(frame_exec) X(frame_connect) \
    X(frame_failed) X(frame_exited) X(builtin_entry) X(builtin_usage) X(host_port) X(capture) X(control_exec) \
    X(control_run) X(control_doctor) X(control_check) X(gateway_start) X(gateway_opened) X(gateway_trust) \
    X(image_task) X(image_progress) X(image_done_fields) \
    X(image_done_layer) X(work_unpacked) X(tree_task) X(tree_result)
/* clang-format on */

/* Gives a message `count` descriptors in all. */
static inline void fill_fds(struct message *message, size_t count)
{
    while (message->fd_count < count)
        message->fds[message->fd_count++] = open("/dev/null", O_RDONLY | O_CLOEXEC);
}
