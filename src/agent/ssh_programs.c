#include "agent/ssh_programs.h"

#include "base/fd.h"
#include "base/path.h"
#include "net/capture.h"
#include "proto/ssh_files.h"

#include <stdio.h>
#include <sys/socket.h>

#define PROXY_ANSWER_MAX_BYTES (4 * KIB)
#define STATUS_NOT_FOUND 127

bool ssh_programs_include(const char *path)
{
    return span_among(span_of(path_base(path)), GUEST_SSH_WRAPPERS " " GUEST_FILE_SSH_PROXY);
}

/* An -F of the user's own comes later, and wins. */
static int run_wrapped(const char *name, char **arguments)
{
    AUTO_STRV struct strv words = { 0 };
    char path[PATH_MAX], real[PATH_MAX];

    strv_add(&words, span_of(name));
    strv_add(&words, SPAN("-F"));
    strv_add(&words, SPAN(GUEST_FILES_PATH "/" GUEST_FILE_SSH_CONFIG));
    while (*arguments)
        strv_add(&words, span_of(*arguments++));
    FOR_EACH_PART (folder, span_of(getenv("PATH") ? getenv("PATH") : "/usr/local/bin:/usr/bin:/bin"), ':')
        if (!words.failed && path_join(path, "/", folder) && path_join(path, path, span_of(name)) &&
            realpath(path, real) && !path_within(real, GUEST_FILES_PATH))
            execv(path, words.items);
    dprintf(STDERR_FILENO, "hushbox: the guest has no %s; install OpenSSH's client in it\n", name);
    return STATUS_NOT_FOUND;
}

/* Has the gateway connect, and hands the socket to ssh, as ProxyUseFdpass wants. */
static int run_proxy(const char *host, const char *port)
{
    AUTO_CLOSE int fd = socket(AF_INET, SOCK_STREAM, 0);
    AUTO_BUF struct buf answer = { 0 };
    union socket_address gateway;
    socklen_t len = endpoint_to_socket(&(struct endpoint){ address_constant("127.0.0.1"), CAPTURE_PORT }, &gateway);

    if (fd < 0 || connect(fd, &gateway.any, len) < 0)
        return EXIT_FAILURE;
    dprintf(fd, strchr(host, ':') ? "CONNECT [%s]:%s HTTP/1.0\r\n\r\n" : "CONNECT %s:%s HTTP/1.0\r\n\r\n", host, port);
    /* Byte by byte, as what follows is the server's. */
    while (!span_ends(buf_span(&answer), "\r\n\r\n"))
        if (buf_len(&answer) > PROXY_ANSWER_MAX_BYTES || fd_read_some(fd, &answer, 1) <= 0)
            return EXIT_FAILURE;
    if (!span_starts(buf_span(&answer), "HTTP/1.1 200 ")) {
        buf_clear(&answer);
        fd_read_all(fd, &answer, PROXY_ANSWER_MAX_BYTES);
        fd_write_all(STDERR_FILENO, buf_span(&answer));
        return EXIT_FAILURE;
    }
    return message_send_raw(STDOUT_FILENO, SPAN("\0"), fd) < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}

int ssh_programs_run(int argc, char **argv)
{
    const char *name = path_base(argv[0]);

    if (strcmp(name, GUEST_FILE_SSH_PROXY) != 0)
        return run_wrapped(name, argv + 1);
    return argc == 3 ? run_proxy(argv[1], argv[2]) : EXIT_FAILURE;
}
