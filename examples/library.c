/*
 * A tour of libhushbox. It reads a key from stdin, and has a sandbox use it at https://HOST/ without holding it.
 *
 *   cc library.c $(pkg-config --cflags --libs hushbox) -o library
 *   echo made-up-key-0123456789 | ./library example.com
 */
#include <errno.h>
#include <hushbox.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

/* Lists that end with NULL. */
#define LIST(...) ((const char *const[]){ __VA_ARGS__, NULL })

static struct hushbox_error error;

/* Exiting is safe anywhere: a sandbox that is not detached ends with its program. */
static void check(int result)
{
    if (result < 0) {
        fprintf(stderr, "%s: %s\n", hushbox_error_code(result), error.message);
        exit(EXIT_FAILURE);
    }
}

/* `options` has the name of a long flag, then its argument, and so on. */
static struct hushbox_spec *make_spec(const char *const *options, const char *script)
{
    struct hushbox_spec *spec;

    check(hushbox_spec_new(&spec, &error));
    for (; options[0] && options[1]; options += 2)
        check(hushbox_spec_set(spec, options[0], options[1], &error));
    if (script)
        check(hushbox_spec_set_command(spec, LIST("sh", "-c", script), &error));
    return spec;
}

static int print(void *context, int stream, const void *bytes, size_t len)
{
    (void)context;
    return fwrite(bytes, 1, len, stream == STDERR_FILENO ? stderr : stdout) != len;
}

static void finish(struct pollfd *wait)
{
    close(wait->fd);
    wait->fd = -1;
}

/* Feeds a command while it prints its output and events, so that neither side waits for the other. Frees it. */
static void follow(struct hushbox_process *process, const char *input)
{
    struct pollfd waits[] = {
        { hushbox_process_take_stream(process, STDIN_FILENO), POLLOUT, 0 },
        { hushbox_process_take_stream(process, STDOUT_FILENO), POLLIN, 0 },
        { hushbox_process_take_stream(process, STDERR_FILENO), POLLIN, 0 },
        { hushbox_process_event_fd(process), POLLIN, 0 },
    };
    struct pollfd *in = &waits[0], *events = &waits[3];
    char bytes[4096];

    while (waits[1].fd >= 0 || waits[2].fd >= 0 || events->fd >= 0) {
        if (poll(waits, 4, -1) < 0)
            continue;
        if (in->revents) {
            ssize_t n = send(in->fd, input, strlen(input), MSG_DONTWAIT | MSG_NOSIGNAL);

            input += n > 0 ? n : 0;
            if (!*input || (n < 0 && errno != EAGAIN))
                finish(in);
        }
        for (int stream = STDOUT_FILENO; stream <= STDERR_FILENO; stream++) {
            if (!waits[stream].revents)
                continue;

            ssize_t n = read(waits[stream].fd, bytes, sizeof(bytes));
            if (n <= 0 || print(NULL, stream, bytes, (size_t)n) != 0)
                finish(&waits[stream]);
        }
        if (events->revents) {
            const struct hushbox_event *event = hushbox_process_next_event(process);

            if (event->message[0])
                fprintf(stderr, "%s\n", event->message);
            if (event->kind == HUSHBOX_EVENT_ENDED)
                events->fd = -1;
        }
    }
    if (in->fd >= 0)
        finish(in);

    const struct hushbox_event *end = hushbox_process_next_event(process);
    printf("[%s %d]\n", hushbox_reason_name(end->reason), end->exit_code);
    hushbox_process_free(process);
}

static void run(const char *const *options, const char *script)
{
    struct hushbox_spec *spec = make_spec(options, script);
    struct hushbox_process *process;

    check(hushbox_run(spec, NULL, &process, &error));
    hushbox_spec_free(spec);
    follow(process, "");
}

static void exec(struct hushbox_sandbox *sandbox, const char *script, const char *input)
{
    struct hushbox_spec *spec = make_spec(LIST("timeout", "30s"), script);
    struct hushbox_process *process;

    check(hushbox_sandbox_exec(sandbox, spec, NULL, &process, &error));
    hushbox_spec_free(spec);
    follow(process, input);
}

static struct hushbox_sandbox *create(const char *host)
{
    struct hushbox_sandbox *sandbox;
    char secret[300], key[300] = "";

    snprintf(secret, sizeof(secret), "KEY@%s", host);
    if (fgets(key, sizeof(key), stdin))
        key[strcspn(key, "\n")] = '\0';

    struct hushbox_spec *spec = make_spec(LIST("no-workspace", "true", "secret", secret, "env", "HOST"), NULL);
    check(hushbox_spec_give(spec, "KEY", key, &error));
    check(hushbox_spec_give(spec, "HOST", host, &error));
    explicit_bzero(key, sizeof(key));
    check(hushbox_create(spec, 0, &sandbox, &error));
    hushbox_spec_free(spec);
    return sandbox;
}

int main(int argc, char **argv)
{
    static const char request[] = "curl -s -o /dev/null -H \"Authorization: Bearer $KEY\" \"https://$HOST/\"";

    if (argc != 2) {
        fputs("usage: library HOST <KEY-FILE\n", stderr);
        return EXIT_FAILURE;
    }

    /* One command in a fresh sandbox. */
    run(LIST("no-workspace", "true"), "echo hello");

    /* A sandbox for many commands. They find a placeholder in $KEY. */
    struct hushbox_sandbox *sandbox = create(argv[1]);
    exec(sandbox, request, "");
    exec(sandbox, "tr a-z A-Z", "streamed in and out\n");

    /* Files. */
    check(hushbox_sandbox_write_file(sandbox, "in.txt", "b\na\n", 4, &error));
    exec(sandbox, "sort in.txt >out.txt", "");
    check(hushbox_sandbox_read_file(sandbox, "out.txt", print, NULL, &error));

    /* A snapshot, here under the sandbox's own name, and a fork of it. */
    const char *snapshot = hushbox_sandbox_name(sandbox);
    check(hushbox_sandbox_snapshot(sandbox, snapshot, &error));
    run(LIST("no-workspace", "true", "from", snapshot), "ls *.txt");
    check(hushbox_remove(HUSHBOX_SNAPSHOT, snapshot, &error));

    /* An update: with the secret goes the host that it allowed. */
    struct hushbox_spec *change = make_spec(LIST("revoke", "KEY"), NULL);
    check(hushbox_sandbox_update(sandbox, change, 0, &error));
    hushbox_spec_free(change);
    exec(sandbox, request, "");

    check(hushbox_sandbox_events(sandbox, HUSHBOX_JSON, print, NULL, &error));
    hushbox_sandbox_free(sandbox);
    return EXIT_SUCCESS;
}
