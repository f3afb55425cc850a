#include "agent/agent.h"

#include "agent/command.h"
#include "agent/files.h"
#include "agent/port.h"
#include "agent/ssh_socket.h"
#include "agent/tasks.h"
#include "base/clock.h"
#include "base/fd.h"

#include <signal.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#define COUNTERS_MAX_BYTES (64 * KIB)
/* A ping is a little old when it arrives, so only a clock that is further off is set. */
#define CLOCK_MAX_LAG_MS 1000
#define KILL_INTERVAL_MS 20
#define CLEAN_UP_MS 2000

struct agent {
    struct agent_place *place;
    struct channel channel;
    struct poller poller;
    struct guest_command *commands;
    size_t command_count;
    struct strv next_environment;
    int child_signal_fd;
    uint64_t next_kill_ms; /* or 0 */
    bool is_shutting_down;
    bool has_reapers; /* if so, a child that is not a command is the orphan of a killed reaper */
};

/* Also finds a command whose end has been reported: an order to end the command may have crossed that report, and still
 * applies to its descendants. */
static struct guest_command *find_command(const struct agent *agent, uint32_t id)
{
    FOR_EACH (struct guest_command, command, agent->commands, agent->command_count)
        if (command->id == id)
            return command;
    return NULL;
}

static struct guest_command *find_by_child(const struct agent *agent, pid_t pid)
{
    FOR_EACH (struct guest_command, command, agent->commands, agent->command_count)
        if (command->child == pid)
            return command;
    return NULL;
}

/*
 * Kills the descendants of commands that are being killed, and the processes whose reaper has gone, which no timeout
 * would reach. One look at /proc can miss a process that forks, so this is repeated until the reaper's own end shows
 * that none is left.
 */
static void kill_leftovers(struct agent *agent)
{
    AUTO_FREE struct task *tasks = NULL;
    size_t count = tasks_list(&tasks);
    bool repeats = false;

    FOR_EACH (struct guest_command, command, agent->commands, agent->command_count)
        command->is_being_killed |= clock_is_due(command->clean_up_end_ms);
    for (size_t i = count; i--;) {
        pid_t top = tasks_find_top(tasks, count, &tasks[i]);
        const struct guest_command *command = find_by_child(agent, top);

        if (!top || (command && (!command->is_being_killed || tasks[i].pid == top)))
            continue;
        /* No fork escapes a signal to its group, and no group reaches beyond one command. */
        if (tasks[i].group > 1 && (!command || tasks[i].group != top))
            kill(-tasks[i].group, SIGKILL);
        kill(tasks[i].pid, SIGKILL);
        repeats = true;
    }
    FOR_EACH (struct guest_command, command, agent->commands, agent->command_count) {
        if (command->is_being_killed)
            kill(command->child, SIGCONT);
        repeats |= command->is_being_killed;
    }
    agent->next_kill_ms = repeats ? clock_now_ms() + KILL_INTERVAL_MS : 0;
    for (size_t i = 0; i < agent->command_count && !repeats; i++)
        agent->next_kill_ms = clock_earlier(agent->next_kill_ms, agent->commands[i].clean_up_end_ms);
}

static void kill_descendants(struct agent *agent, struct guest_command *command)
{
    command->is_being_killed = true;
    agent->next_kill_ms = clock_now_ms();
}

static void terminate(struct guest_command *command)
{
    AUTO_FREE struct task *tasks = NULL;
    size_t count = command->has_reaper ? tasks_list(&tasks) : 0;

    command->is_terminated = true;
    command_signal(command, SIGTERM);
    command_signal(command, SIGCONT);
    for (size_t i = 0; i < count; i++) {
        if (tasks[i].group != command->group && tasks_find_top(tasks, count, &tasks[i]) == command->child) {
            kill(tasks[i].pid, SIGTERM);
            kill(tasks[i].pid, SIGCONT);
        }
    }
}

/* A shell dies of a signal at once, while its children, which got it too, still remove their locks and flush. */
static void kill_after_clean_up(struct agent *agent, struct guest_command *command)
{
    if (command->clean_up_end_ms)
        return;
    terminate(command);
    command->clean_up_end_ms = clock_now_ms() + CLEAN_UP_MS;
    agent->next_kill_ms = clock_earlier(agent->next_kill_ms, command->clean_up_end_ms);
}

static void forget_command(struct agent *agent, struct guest_command *command)
{
    *command = agent->commands[--agent->command_count];
}

static void close_command(struct agent *agent, struct guest_command *command)
{
    channel_finish_sink(&agent->channel, command->id + STDIN_FILENO);
    channel_drain_source(&agent->channel, command->id + STDOUT_FILENO);
    channel_drain_source(&agent->channel, command->id + STDERR_FILENO);
    command_free(command);
    command->has_reported_end = true;
}

static int start_command(struct agent *agent, uint32_t id, struct span body)
{
    struct command_request request = { .environment = agent->next_environment,
                                       .has_own_kernel = agent->place->has_own_kernel };
    struct guest_command *command = APPEND(agent->commands, agent->command_count);
    int r = command ? frame_exec_get(body, &request.exec) : -EPROTO;

    if (r == 0) {
        agent->has_reapers |= (request.exec.flags & EXEC_REAPED) != 0;

        int failure = command_start(command, id, &request, &agent->channel);
        if (failure < 0) {
            command_report_failure(&agent->channel, id, STAGE_SETUP, -failure);
            close_command(agent, command);
            forget_command(agent, command);
        } else if (request.exec.flags & EXEC_MERGE_STDERR) {
            channel_send(&agent->channel, FRAME_END, id + STDERR_FILENO, SPAN(""));
        }
    }
    frame_exec_free(&request.exec);
    strv_free(&agent->next_environment);
    return r;
}

static void report_memory_kills(struct agent *agent)
{
    AUTO_BUF struct buf counters = { 0 };
    uint64_t count;

    file_read(AT_FDCWD, agent->place->memory_counters, &counters, COUNTERS_MAX_BYTES);
    FOR_EACH_PART (line, buf_span(&counters), '\n') {
        if (span_eat(&line, "oom_kill ") && span_to_number(line, UINT64_MAX, &count)) {
            channel_send(&agent->channel, FRAME_MEMORY_KILLS, 0, NUMBER64_BODY(count));
            return;
        }
    }
}

static void report_exit(struct agent *agent, struct guest_command *command, int status)
{
    struct frame_exited exited = { WIFSIGNALED(status),
                                   (uint8_t)(WIFSIGNALED(status) ? WTERMSIG(status) : WEXITSTATUS(status)) };
    AUTO_BUF struct buf body = { 0 };

    if (command->is_last)
        kill(-1, SIGKILL);
    else if (command->is_terminated && !command->has_reaper && command->group > 1)
        kill(-command->group, SIGKILL);
    else if (command->pauses_others && WIFSIGNALED(status))
        kill(-1, SIGCONT);
    /* A VM ends on this report, so wait for every process: open or mapped files are written only as they exit. */
    while (command->is_last && agent->place->has_own_kernel && wait(NULL) > 0)
        continue;
    if (command->is_last)
        guest_tunnel_attend(&agent->place->guest_tunnel, &agent->channel, NULL);
    if (status != 0 && agent->place->memory_counters)
        report_memory_kills(agent);
    frame_exited_put(&body, &exited);
    if (!command->failed)
        channel_send_buf(&agent->channel, FRAME_EXITED, command->id, &body);
    close_command(agent, command);
}

/* If a command was asked to end, its exit is reported only once its descendants have gone too. */
static void take_reports(struct agent *agent, struct guest_command *command)
{
    command_relay_reports(command, &agent->channel);
    if (!command->has_status || command->has_reported_end || command->is_being_killed)
        return;
    if (command->is_interrupted)
        kill_after_clean_up(agent, command);
    else if (command->is_terminated && !command->is_last)
        kill_descendants(agent, command);
    else
        report_exit(agent, command, command->status);
}

static void note_child_end(struct agent *agent, pid_t pid, int status)
{
    struct guest_command *command = find_by_child(agent, pid);

    if (agent->has_reapers && (!command || (command->has_reaper && WIFSIGNALED(status))))
        agent->next_kill_ms = clock_earlier(agent->next_kill_ms, clock_now_ms());
    if (!command)
        return;
    command_relay_reports(command, &agent->channel);
    if (!command->has_reported_end)
        report_exit(agent, command, command->has_status ? command->status : status);
    forget_command(agent, command);
}

static void reap(struct agent *agent)
{
    struct signalfd_siginfo info;
    int status;
    pid_t pid;

    while (read(agent->child_signal_fd, &info, sizeof(info)) > 0)
        continue;
    while ((pid = waitpid(-1, &status, WNOHANG)) > 0)
        note_child_end(agent, pid, status);
    if (pid == 0 || !agent->is_shutting_down)
        return;
    if (agent->place->has_own_kernel)
        sync();
    guest_tunnel_attend(&agent->place->guest_tunnel, &agent->channel, NULL);
    channel_send(&agent->channel, FRAME_EMPTY, 0, SPAN(""));
}

/* A VM's clock stands still while its host sleeps. */
static void answer_ping(struct agent *agent, uint64_t wall_ms)
{
    struct timespec time = { (time_t)(wall_ms / 1000), (long)(wall_ms % 1000 * 1000000) };

    if (agent->place->has_own_kernel && wall_ms > clock_wall_ms() + CLOCK_MAX_LAG_MS)
        clock_settime(CLOCK_REALTIME, &time);
    channel_send(&agent->channel, FRAME_PONG, 0, SPAN(""));
}

/* After a signal that asks a command to end, its descendants are killed when it exits, however late that is. */
static void pass_signal(struct agent *agent, struct guest_command *command, int number)
{
    bool asks_to_end = number == SIGHUP || number == SIGINT || number == SIGQUIT || number == SIGTERM;

    command_signal(command, number);
    if (!command->has_reaper || command->is_last)
        return;
    command->is_interrupted |= asks_to_end;
    if (number == SIGKILL)
        kill_descendants(agent, command);
    else if (asks_to_end && command->has_reported_end)
        kill_after_clean_up(agent, command);
}

static int handle_frame(struct agent *agent, const struct frame *frame)
{
    struct guest_command *command = find_command(agent, frame->id);
    struct frame_connect connection;
    struct window_size size;
    uint64_t wall_ms;
    uint32_t number;
    int r = 0;

    switch (frame->type) {
    case FRAME_FILE:
        return files_write(frame->body);
    case FRAME_PROMISE:
        return files_promise(frame->body);
    case FRAME_ENVIRONMENT:
        strv_free(&agent->next_environment);
        return frame_environment_get(frame->body, &agent->next_environment);
    case FRAME_EXEC:
        return start_command(agent, frame->id, frame->body);
    case FRAME_SIGNAL:
        if (command && (r = number32_get(frame->body, UINT32_MAX, &number)) == 0)
            pass_signal(agent, command, (int)number);
        break;
    case FRAME_RESIZE:
        if (command && (r = window_size_get(frame->body, &size)) == 0)
            command_resize(command, size);
        break;
    case FRAME_TERMINATE:
        if (command && command->has_reported_end)
            kill_descendants(agent, command);
        else if (command)
            terminate(command);
        break;
    case FRAME_SHUT_DOWN:
    case FRAME_HALT:
        agent->is_shutting_down = true;
        kill(-1, frame->type == FRAME_HALT ? SIGKILL : SIGTERM);
        kill(-1, SIGCONT);
        reap(agent);
        break;
    case FRAME_CONNECT:
        if ((r = frame_connect_get(frame->body, &connection)) == 0)
            port_connect(&agent->channel, frame->id, connection.port, connection.is_outsider);
        break;
    case FRAME_DATAGRAM:
    case FRAME_LISTEN:
        return guest_tunnel_take_frame(&agent->place->guest_tunnel, &agent->channel, frame);
    case FRAME_SSH_ACCEPT:
        return ssh_socket_offer(frame->id);
    case FRAME_PING:
        if ((r = number64_get(frame->body, &wall_ms)) == 0)
            answer_ping(agent, wall_ms);
        break;
    default:
        return -EPROTO;
    }
    return r;
}

static int turn(struct agent *agent)
{
    struct frame frame;
    int r = channel_flush(&agent->channel);

    if (r < 0)
        return r;
    poller_begin(&agent->poller);
    channel_watch(&agent->channel, &agent->poller);
    guest_tunnel_watch(&agent->place->guest_tunnel, &agent->channel, &agent->poller);
    ssh_socket_watch(&agent->poller);
    poller_slot children = poller_add(&agent->poller, agent->child_signal_fd, POLLIN);
    FOR_EACH (struct guest_command, command, agent->commands, agent->command_count)
        command->slot = poller_add(&agent->poller, command->report_fd, POLLIN);
    if ((r = poller_wait(&agent->poller, agent->next_kill_ms)) < 0)
        return r;

    channel_transfer(&agent->channel, &agent->poller);
    guest_tunnel_attend(&agent->place->guest_tunnel, &agent->channel, &agent->poller);
    ssh_socket_attend(&agent->channel, &agent->poller);
    FOR_EACH (struct guest_command, command, agent->commands, agent->command_count)
        if (poller_ready(&agent->poller, command->slot))
            take_reports(agent, command);
    if (poller_ready(&agent->poller, children))
        reap(agent);
    while ((r = channel_next(&agent->channel, &frame)) > 0 && (r = handle_frame(agent, &frame)) == 0)
        continue;
    if (clock_is_due(agent->next_kill_ms))
        kill_leftovers(agent);
    return r;
}

int agent_serve(struct agent_place *place)
{
    static struct agent agent;
    sigset_t children;
    int r;

    /* Commands share the agent's user id, and must not reach its memory or its descriptors. */
    if (prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) < 0 || fcntl(AGENT_CHANNEL_FD, F_SETFD, FD_CLOEXEC) < 0 ||
        fcntl(AGENT_FILES_FD, F_SETFD, FD_CLOEXEC) < 0)
        return -errno;
    signal(SIGPIPE, SIG_IGN);
    sigemptyset(&children);
    sigaddset(&children, SIGCHLD);
    sigprocmask(SIG_BLOCK, &children, NULL);
    agent.place = place;
    if ((agent.child_signal_fd = signalfd(-1, &children, SFD_CLOEXEC | SFD_NONBLOCK)) < 0)
        return -errno;
    if ((r = channel_init(&agent.channel, AGENT_CHANNEL_FD, CHANNEL_AGENT_MAX_BYTES)) < 0)
        return r;
    channel_send(&agent.channel, FRAME_HELLO, 0, NUMBER32_BODY(CHANNEL_VERSION));
    while ((r = turn(&agent)) == 0)
        continue;
    return r == -EPIPE ? 0 : r;
}
