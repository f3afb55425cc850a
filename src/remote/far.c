/* The other machine's end: pumps between stdio and a session, which is a child so that it can block. */
#include "base/fd.h"
#include "remote/remote.h"

#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/socket.h>

static int start_session(int *stream_fds, struct process *out)
{
    int theirs[LINK_STREAM_COUNT];

    for (size_t i = 0; i < LINK_STREAM_COUNT; i++) {
        int pair[2];

        if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0)
            return -errno;
        stream_fds[i] = pair[0];
        theirs[i] = pair[1];
    }
    if ((out->pid = fork()) < 0)
        return -errno;
    for (size_t i = 0; i < LINK_STREAM_COUNT; i++)
        fd_close(out->pid ? &theirs[i] : &stream_fds[i]);
    if (out->pid)
        return 0;

    AUTO_CLOSE int null_fd = open("/dev/null", O_RDWR | O_CLOEXEC);
    if (dup2(null_fd, STDIN_FILENO) >= 0 && dup2(null_fd, STDOUT_FILENO) >= 0)
        session_run(theirs);
    exit(EXIT_SUCCESS);
}

int far_main(void)
{
    struct pump pump = { .channel.fd = -1, .cancel_fd = -1, .complaint_fd = -1 };
    struct process session = { 0 };
    int stream_fds[LINK_STREAM_COUNT], r;

    if (isatty(STDIN_FILENO)) {
        fprintf(stderr, "hushbox: this is the far end of --host, and is run by ssh; see 'hushbox run --help'\n");
        return HUSHBOX_EXIT_REFUSED;
    }
    signal(SIGPIPE, SIG_IGN);
    /* The guest's variables pass through. */
    prctl(PR_SET_DUMPABLE, 0);
    if ((r = start_session(stream_fds, &session)) < 0 ||
        (r = fd_write_all(STDOUT_FILENO, SPAN("\n" LINK_GREETING HUSHBOX_VERSION "\n"))) < 0 ||
        (r = channel_init(&pump.channel, STDIN_FILENO, CHANNEL_CHUNK_BYTES)) < 0 ||
        (r = fd_set_nonblocking(STDOUT_FILENO)) < 0) {
        fprintf(stderr, "hushbox: cannot serve the connection: %s\n", strerror(-r));
        return HUSHBOX_EXIT_REFUSED;
    }
    pump.channel.out_fd = STDOUT_FILENO;
    pump_run(&pump, stream_fds, true);
    channel_free(&pump.channel);
    process_wait(&session);
    return EXIT_SUCCESS;
}
