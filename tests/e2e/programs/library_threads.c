/* Many threads run, create and exec at once, in a new store and in one sandbox that they share. */
#include "library.h"

#include <dirent.h>
#include <errno.h>
#include <pthread.h>
#include <sys/wait.h>

#define THREADS 16
#define ROUNDS 3

static pthread_barrier_t together;
static pthread_once_t once = PTHREAD_ONCE_INIT;
static struct hushbox_sandbox *shared;

static struct hushbox_sandbox *create(void)
{
    struct hushbox_spec *spec = make_spec(LIST("no-workspace", "true"), NULL);
    struct hushbox_sandbox *sandbox;

    CHECK(hushbox_create(spec, 0, &sandbox, &error));
    hushbox_spec_free(spec);
    return sandbox;
}

/* The sandbox must outlive the thread that made it. */
static void create_shared(void)
{
    shared = create();
}

/* Its input ends only if no other thread's child has inherited the socket. Without `sandbox`, it is a run. */
static void echo(struct hushbox_sandbox *sandbox, const char *word)
{
    struct hushbox_spec *spec = make_spec(LIST("env", "WORD"), "echo $(cat) $WORD");
    struct hushbox_process *process;
    const struct hushbox_event *event;
    char expected[100], line[100];

    CHECK(hushbox_spec_give(spec, "WORD", word, &error));
    CHECK(sandbox ? hushbox_sandbox_exec(sandbox, spec, NULL, &process, &error)
                  : hushbox_run(spec, NULL, &process, &error));
    hushbox_spec_free(spec);

    int in = hushbox_process_take_stream(process, STDIN_FILENO);
    FILE *out = fdopen(hushbox_process_take_stream(process, STDOUT_FILENO), "r");
    CHECK(write(in, word, strlen(word)));
    close(in);
    read_line(out, line, sizeof(line));
    fclose(out);
    snprintf(expected, sizeof(expected), "%s %s", word, word);
    check(strcmp(line, expected) == 0, "each thread gets its own output");
    while ((event = hushbox_process_next_event(process))->kind != HUSHBOX_EVENT_ENDED)
        continue;
    check(event->exit_code == 0, event->message);
    hushbox_process_free(process);
}

static void *work(void *number)
{
    char word[40], host[60];

    pthread_barrier_wait(&together);
    for (int round = 0; round < ROUNDS; round++) {
        struct hushbox_sandbox *own = create();

        snprintf(word, sizeof(word), "t%d-%d", *(int *)number, round);
        snprintf(host, sizeof(host), "%s.example.test", word);
        pthread_once(&once, create_shared);
        echo(NULL, word);
        echo(own, word);
        echo(shared, word);
        CHECK(hushbox_sandbox_write_file(shared, word, word, strlen(word), &error));

        struct hushbox_spec *change = make_spec(LIST("allow", host), NULL);
        CHECK(hushbox_sandbox_update(shared, change, 0, &error));
        hushbox_spec_free(change);
        hushbox_sandbox_free(own);
    }
    return NULL;
}

static int count_descriptors(void)
{
    DIR *folder = opendir("/proc/self/fd");
    int count = 0;

    check(folder, "list descriptors");
    while (readdir(folder))
        count++;
    closedir(folder);
    return count;
}

int main(void)
{
    int numbers[THREADS], descriptors = count_descriptors();
    pthread_t threads[THREADS];
    char *text;

    pthread_barrier_init(&together, NULL, THREADS);
    for (int i = 0; i < THREADS; i++) {
        numbers[i] = i;
        check(pthread_create(&threads[i], NULL, work, &numbers[i]) == 0, "start a thread");
    }
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    echo(shared, "last");
    CHECK(hushbox_sandbox_inspect(shared, HUSHBOX_JSON, &text, &error));
    fputs(text, stdout);
    free(text);
    hushbox_sandbox_free(shared);
    check(count_descriptors() == descriptors, "no descriptor is left");
    check(waitpid(-1, NULL, WNOHANG) < 0 && errno == ECHILD, "no child is left");
}
