/* Starts a sandbox from a thread, and talks to it once that thread has ended. */
#include <hushbox.h>

#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

static void *launch(void *unused)
{
    const char *const command[] = { "sh", "-c", "read word; echo $word after the thread; exit 5", NULL };
    struct hushbox_process *process = NULL;
    struct hushbox_spec *spec = NULL;
    struct hushbox_error error;

    (void)unused;
    if (hushbox_spec_new(&spec, &error) < 0 || hushbox_spec_set_command(spec, command, &error) < 0 ||
        hushbox_run(spec, NULL, &process, &error) < 0)
        fprintf(stderr, "%s\n", error.message);
    hushbox_spec_free(spec);
    return process;
}

int main(void)
{
    const struct hushbox_event *event;
    void *process = NULL;
    pthread_t thread;
    char line[64] = "";

    if (pthread_create(&thread, NULL, launch, NULL) != 0 || pthread_join(thread, &process) != 0 || !process)
        return 1;
    usleep(100000);
    if (write(hushbox_process_take_stream(process, 0), "alive\n", 6) != 6 ||
        read(hushbox_process_take_stream(process, 1), line, sizeof(line) - 1) <= 0)
        return 1;
    while ((event = hushbox_process_next_event(process))->kind != HUSHBOX_EVENT_ENDED)
        continue;
    printf("%s%s %d\n", line, hushbox_reason_name(event->reason), event->exit_code);
    hushbox_process_free(process);
    return 0;
}
