#include "serve/api_request.h"

#include <poll.h>
#include <sys/socket.h>

#define BLOCK_BYTES (64 * KIB)

/* The library pushes and libmicrohttpd pulls, so a thread and a socket pair stand between them. */
struct streamed_reply {
    struct tenant_call call;
    producer *produce;
    void *subject;
    pthread_t thread;
    int client_fd; /* borrowed */
    int fds[2];    /* read, written */
};

struct api_request *request_of(struct tenant_call *call)
{
    return (struct api_request *)((char *)call - offsetof(struct api_request, call));
}

const char *request_header(const struct api_request *request, const char *name)
{
    return MHD_lookup_connection_value(request->connection, MHD_HEADER_KIND, name);
}

const char *request_parameter(const struct api_request *request, const char *name)
{
    return MHD_lookup_connection_value(request->connection, MHD_GET_ARGUMENT_KIND, name);
}

void reply_error(struct api_request *request, unsigned status, const char *code, const char *message)
{
    json_decref(request->reply.json);
    request->reply.status = status;
    request->reply.json = json_pack("{ssso}", "code", code, "message", parse_text(span_of(message), NULL));
}

int reply_bytes(struct tenant_call *call, const char *type, const char *bytes, size_t len, bool frees)
{
    struct MHD_Response *response =
        MHD_create_response_from_buffer(len, (void *)bytes, frees ? MHD_RESPMEM_MUST_FREE : MHD_RESPMEM_PERSISTENT);

    if (!response) {
        if (frees)
            free((void *)bytes);
        return call_no_memory(call);
    }
    MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE, type);
    request_of(call)->reply.response = response;
    return 0;
}

static void *run_producer(void *context)
{
    struct streamed_reply *stream = context;

    stream->produce(&stream->call, stream->subject, stream->fds[1]);
    shutdown(stream->fds[1], SHUT_WR);
    return NULL;
}

static ssize_t read_block(void *context, uint64_t position, char *out, size_t max)
{
    const struct streamed_reply *stream = context;
    struct pollfd waits[] = { { stream->fds[0], POLLIN, 0 }, { stream->client_fd, POLLRDHUP, 0 } };

    (void)position;
    if (poll(waits, COUNT(waits), -1) < 0)
        return 0;

    ssize_t n = waits[0].revents ? read(stream->fds[0], out, max) : -1;
    return n > 0 ? n : n == 0 ? MHD_CONTENT_READER_END_OF_STREAM : MHD_CONTENT_READER_END_WITH_ERROR;
}

static void stream_free(void *context)
{
    struct streamed_reply *stream = context;

    shutdown(stream->fds[0], SHUT_RDWR);
    pthread_join(stream->thread, NULL);
    close(stream->fds[0]);
    close(stream->fds[1]);
    call_free(&stream->call);
    free(stream);
}

int reply_stream(struct api_request *request, const char *content_type, producer *produce, void *subject)
{
    struct streamed_reply *stream = malloc(sizeof(*stream));
    struct tenant_call *call = &request->call;
    int fds[2] = { -1, -1 };

    if (stream && socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, fds) == 0) {
        *stream =
            (struct streamed_reply){ *call, produce, subject, .client_fd = call->cancel_fd, .fds = { fds[0], fds[1] } };
        stream->call.cancel_fd = fds[1];
        stream->call.take_room = NULL; /* this copy is in no request */
        if (pthread_create(&stream->thread, NULL, run_producer, stream) == 0) {
            call->arguments = call->result = call->notices = NULL;
            request->reply.response =
                MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, BLOCK_BYTES, read_block, stream, stream_free);
            if (request->reply.response)
                MHD_add_response_header(request->reply.response, MHD_HTTP_HEADER_CONTENT_TYPE, content_type);
            else
                stream_free(stream);
            return request->reply.response ? 0 : call_no_memory(call);
        }
        close(fds[0]);
        close(fds[1]);
    }
    free(stream);
    produce(call, subject, -1);
    return call_fail(call, -EAGAIN, "the server is short of memory or descriptors; try again");
}
