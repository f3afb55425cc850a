/*
 * The agent: PID 1 of every guest. It runs commands for the keeper and reaps orphans. It ends when the channel does,
 * and the kernel then ends the rest of the guest. It never holds a brokered secret.
 */
#include "agent/command.h"
#include "agent/files.h"
#include "agent/port.h"
#include "base/fd.h"

#include <signal.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

struct agent {
    struct channel channel;
    struct poller poller;
    struct command *commands;
    size_t command_count;
    struct strv next_environment;
    int child_signal_fd;
    bool is_shutting_down;
};

static struct command *find_command(const struct agent *agent, uint32_t id)
{
    for (size_t i = 0; i < agent->command_count; i++)
        if (agent->commands[i].id == id)
            return &agent->commands[i];
    return NULL;
}

static void retire_command(struct agent *agent, struct command *command)
{
    channel_finish_sink(&agent->channel, command->id + STDIN_FILENO);
    channel_drain_source(&agent->channel, command->id + STDOUT_FILENO);
    channel_drain_source(&agent->channel, command->id + STDERR_FILENO);
    command_free(command);
    *command = agent->commands[--agent->command_count];
}

static int start_command(struct agent *agent, uint32_t id, struct reader *reader)
{
    struct command_request request = { .environment = agent->next_environment };
    int r = -EPROTO;

    wire_get_strv(reader, &request.argv);
    request.folder = span_dup(wire_get_blob(reader));
    request.user = span_dup(wire_get_blob(reader));
    request.flags = wire_get_u32(reader);
    request.rows = wire_get_u16(reader);
    request.columns = wire_get_u16(reader);

    struct command *command = APPEND(agent->commands, agent->command_count);
    if (command && !reader->failed && request.argv.count && request.folder && request.user) {
        r = command_start(command, id, &request, &agent->channel);
        if (r < 0) {
            command_report_failure(&agent->channel, id, STAGE_SETUP, -r);
            retire_command(agent, command);
            r = 0;
        } else if (request.flags & EXEC_MERGE_STDERR) {
            channel_send(&agent->channel, FRAME_END, id + STDERR_FILENO, SPAN(""));
        }
    }
    strv_free(&request.argv);
    strv_free(&agent->next_environment);
    free(request.folder);
    free(request.user);
    return r;
}

static void report_exit(struct agent *agent, struct command *command, int status)
{
    AUTO_BUF struct buf body = { 0 };

    if (command->is_last)
        kill(-1, SIGKILL);
    else if (command->is_terminated && command->group > 1)
        kill(-command->group, SIGKILL);
    command_relay_reports(command, &agent->channel);
    wire_put_u8(&body, WIFSIGNALED(status));
    wire_put_u8(&body, (uint8_t)(WIFSIGNALED(status) ? WTERMSIG(status) : WEXITSTATUS(status)));
    if (!command->failed)
        channel_send(&agent->channel, FRAME_EXITED, command->id, buf_span(&body));
    retire_command(agent, command);
}

static void reap(struct agent *agent)
{
    struct signalfd_siginfo info;
    int status;
    pid_t pid;

    while (read(agent->child_signal_fd, &info, sizeof(info)) > 0)
        continue;
    while ((pid = waitpid(-1, &status, WNOHANG)) > 0)
        for (size_t i = 0; i < agent->command_count; i++)
            if (agent->commands[i].child == pid)
                report_exit(agent, &agent->commands[i], status);
    if (pid < 0 && agent->is_shutting_down)
        channel_send(&agent->channel, FRAME_EMPTY, 0, SPAN(""));
}

static int handle_frame(struct agent *agent, const struct frame *frame)
{
    struct command *command = find_command(agent, frame->id);
    struct reader reader = reader_of(frame->body);

    switch (frame->type) {
    case FRAME_FILE:
        return files_write(&reader);
    case FRAME_PROMISE:
        return files_promise(&reader);
    case FRAME_ENVIRONMENT:
        strv_free(&agent->next_environment);
        wire_get_strv(&reader, &agent->next_environment);
        break;
    case FRAME_EXEC:
        return start_command(agent, frame->id, &reader);
    case FRAME_SIGNAL:
        if (command)
            command_signal(command, (int)wire_get_u32(&reader));
        break;
    case FRAME_RESIZE:
        if (command) {
            uint16_t rows = wire_get_u16(&reader);

            command_resize(command, rows, wire_get_u16(&reader));
        }
        break;
    case FRAME_TERMINATE:
        if (command) {
            command->is_terminated = true;
            command_signal(command, SIGTERM);
            command_signal(command, SIGCONT);
        }
        break;
    case FRAME_SHUT_DOWN:
        agent->is_shutting_down = true;
        kill(-1, SIGTERM);
        kill(-1, SIGCONT);
        reap(agent);
        break;
    case FRAME_CONNECT:
        port_connect(&agent->channel, frame->id, wire_get_u16(&reader));
        break;
    default:
        return -EPROTO;
    }
    return reader.failed ? -EPROTO : 0;
}

static int turn(struct agent *agent)
{
    struct frame frame;
    int r = channel_flush(&agent->channel);

    if (r < 0)
        return r;
    poller_begin(&agent->poller);
    channel_watch(&agent->channel, &agent->poller);
    poller_slot children = poller_add(&agent->poller, agent->child_signal_fd, POLLIN);
    for (size_t i = 0; i < agent->command_count; i++)
        agent->commands[i].slot = poller_add(&agent->poller, agent->commands[i].report_fd, POLLIN);
    if ((r = poller_wait(&agent->poller, 0)) < 0)
        return r;

    channel_transfer(&agent->channel, &agent->poller);
    for (size_t i = 0; i < agent->command_count; i++)
        if (poller_ready(&agent->poller, agent->commands[i].slot))
            command_relay_reports(&agent->commands[i], &agent->channel);
    if (poller_ready(&agent->poller, children))
        reap(agent);
    while ((r = channel_next(&agent->channel, &frame)) > 0 && (r = handle_frame(agent, &frame)) == 0)
        continue;
    return r;
}

int main(void)
{
    static struct agent agent;
    const char version[] = { 0, 0, 0, CHANNEL_VERSION };
    sigset_t children;
    int r;

    /* Anywhere but in a guest of its own, it would kill what is not its to kill. */
    if (getpid() != 1)
        return EXIT_FAILURE;
    /* Commands share its user id, and must not reach its memory or its descriptors. */
    if (prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) < 0 || fcntl(AGENT_CHANNEL_FD, F_SETFD, FD_CLOEXEC) < 0 ||
        fcntl(AGENT_FILES_FD, F_SETFD, FD_CLOEXEC) < 0)
        return EXIT_FAILURE;
    signal(SIGPIPE, SIG_IGN);
    sigemptyset(&children);
    sigaddset(&children, SIGCHLD);
    sigprocmask(SIG_BLOCK, &children, NULL);
    agent.child_signal_fd = signalfd(-1, &children, SFD_CLOEXEC | SFD_NONBLOCK);
    if (agent.child_signal_fd < 0 || channel_init(&agent.channel, AGENT_CHANNEL_FD, CHANNEL_AGENT_MAX_BYTES) < 0)
        return EXIT_FAILURE;

    channel_send(&agent.channel, FRAME_HELLO, 0, span_make(version, sizeof(version)));
    while ((r = turn(&agent)) == 0)
        continue;
    return r == -EPIPE ? EXIT_SUCCESS : EXIT_FAILURE;
}
