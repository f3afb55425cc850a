/* The library pushes and libmicrohttpd pulls, so a thread and a socket pair stand between them. */
#include "serve/http.h"

#include <errno.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#define BLOCK_BYTES (64 * KIB)

struct stream {
    struct call call;
    producer *produce;
    void *subject;
    pthread_t thread;
    int client_fd; /* borrowed */
    int fds[2];    /* read, written */
};

static void *run_producer(void *context)
{
    struct stream *stream = context;

    stream->produce(&stream->call, stream->subject, stream->fds[1]);
    shutdown(stream->fds[1], SHUT_WR);
    return NULL;
}

static ssize_t read_block(void *context, uint64_t position, char *out, size_t max)
{
    const struct stream *stream = context;
    struct pollfd waits[] = { { stream->fds[0], POLLIN, 0 }, { stream->client_fd, POLLRDHUP, 0 } };

    (void)position;
    if (poll(waits, COUNT(waits), -1) < 0)
        return 0;

    ssize_t n = waits[0].revents ? read(stream->fds[0], out, max) : -1;
    return n > 0 ? n : n == 0 ? MHD_CONTENT_READER_END_OF_STREAM : MHD_CONTENT_READER_END_WITH_ERROR;
}

static void stream_free(void *context)
{
    struct stream *stream = context;

    shutdown(stream->fds[0], SHUT_RDWR);
    pthread_join(stream->thread, NULL);
    close(stream->fds[0]);
    close(stream->fds[1]);
    call_free(&stream->call);
    free(stream);
}

int stream_reply(struct request *request, const char *content_type, producer *produce, void *subject)
{
    struct stream *stream = malloc(sizeof(*stream));
    struct call *call = &request->call;
    int fds[2] = { -1, -1 };

    if (stream && socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, fds) == 0) {
        *stream = (struct stream){ *call, produce, subject, .client_fd = call->cancel_fd, .fds = { fds[0], fds[1] } };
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
            return request->reply.response ? 0 : fail(&call->error, -ENOMEM, "out of memory");
        }
        close(fds[0]);
        close(fds[1]);
    }
    free(stream);
    produce(call, subject, -1);
    return fail(&call->error, -EAGAIN, "the server is short of memory or descriptors; try again");
}
