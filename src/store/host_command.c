#include "store/host_command.h"

#include "base/fd.h"
#include "base/process.h"
#include "spec/shell_words.h"
#include "store/host_program.h"

#include <stdio.h>
#include <sys/wait.h>

#define STATUS_NOT_FOUND 127
#define CURE "keep what it runs outside the workspace and other shared folders"

/* None of these runs what is in a file that it is given. */
static const char data_programs[] = ": [ test true false exit set echo printf cat head tail cut tr grep wc sort base64 "
                                    "date sleep touch jq age gpg sops";
/* These run a program that one of their arguments names. */
static const char wrappers[] = "exec command env nice nohup setsid stdbuf sudo time timeout xargs sh bash dash";

struct checked_command {
    struct guest_writable shares;
    const struct strv *given;   /* the caller's variables */
    const struct strv *cleaned; /* those that the line gets */
    struct strv named;          /* those that it names and would not get */
    struct strv programs;
    struct strv files;     /* every word that is read, as it stands and as a path from `folder` */
    char folder[PATH_MAX]; /* as far as cd tells */
    bool is_in_wrapper, is_in_cd, runs_files;
};

static void checked_command_free(struct checked_command *line)
{
    guest_writable_close(&line->shares);
    strv_free(&line->named);
    strv_free(&line->programs);
    strv_free(&line->files);
}

static const char *look_up(void *context, struct span name)
{
    struct checked_command *line = context;
    char key[NAME_MAX];

    if (!span_copy(name, key, sizeof(key)))
        return NULL;

    const char *kept = strv_get(line->cleaned, key), *given = strv_get(line->given, key);
    if (!kept && given)
        strv_set(&line->named, name, span_of(given));
    return kept ? kept : given;
}

static int take_word(void *context, enum shell_role role, const char *word)
{
    struct checked_command *line = context;
    char path[PATH_MAX];
    bool is_path = path_join(path, line->folder, span_of(word));

    if (role == SHELL_OUTPUT)
        return 0;
    strv_add(&line->files, span_of(word));
    /* Most relative words are no paths, as in 'pass show app/key'. */
    if (is_path && word[0] != '/' && role == SHELL_ARGUMENT && access(path, F_OK) == 0)
        strv_add(&line->files, span_of(path));
    if (role == SHELL_PROGRAM || line->is_in_wrapper)
        strv_add(&line->programs, span_of(is_path && strchr(word, '/') ? path : word));
    if (role == SHELL_PROGRAM) {
        /* It would not be found from the root, and its full path is no cure. */
        if (word[0] == '.' && strchr(word, '/') && strcmp(line->folder, "/") == 0 &&
            path_join(path, spec_caller(line->shares.spec, "PWD"), span_of(word)))
            strv_add(&line->programs, span_of(path));
        line->runs_files |= !span_among(span_of(path_base(word)), data_programs);
        line->is_in_wrapper = span_among(span_of(path_base(word)), wrappers);
        line->is_in_cd = strcmp(word, "cd") == 0;
    } else if (line->is_in_cd && is_path && word[0] != '-') {
        span_copy(span_of(path), line->folder, sizeof(line->folder));
    }
    return 0;
}

static int check_programs(struct checked_command *line, const char *what, const struct strv *environment,
                          struct error *error)
{
    for (size_t i = 0; i < line->programs.count; i++)
        if (host_program_is_guests(&line->shares, strv_get(environment, "PATH"), line->programs.items[i]))
            return guest_writable_refuse(&line->shares, error, CURE, "%s would run a program", what);
    return 0;
}

static int check(struct checked_command *line, const struct spec *spec, const char *what, struct span text,
                 struct error *error)
{
    int r = guest_writable_open(spec, &line->shares, error);

    if (r < 0)
        return r;
    if (shell_words_read(text, &(struct shell_reader){ look_up, take_word, line }) < 0 || line->named.failed ||
        line->programs.failed || line->files.failed)
        return error_memory(error);
    if ((r = check_programs(line, what, line->cleaned, error)) < 0)
        return r;
    for (size_t i = 0; i < line->files.count; i++) {
        const char *word = line->files.items[i];

        if (line->runs_files && guest_writable_in_text(&line->shares, span_of(word)))
            return guest_writable_refuse(&line->shares, error, CURE, "%s could run a file that it names", what);
        if (word[0] == '/' && guest_writable_link(&line->shares, word))
            return guest_writable_refuse(&line->shares, error, "name the real file", "%s reads through a link", what);
    }
    return 0;
}

int host_command_check(const struct spec *spec, const char *what, struct span text, const struct strv *environment,
                       struct error *error)
{
    AUTO(checked_command_free)
    struct checked_command line = { GUEST_WRITABLE_INIT, environment, environment, .folder = "/" };

    return check(&line, spec, what, text, error);
}

/* Without its config, a program may quietly give another account's key. */
static void warn_of_dropped(const struct checked_command *line, const char *what, struct strv *warnings)
{
    for (size_t i = 0; i < line->given->count; i++) {
        struct span name = span_until(span_of(line->given->items[i]), "=");
        char key[NAME_MAX];

        if ((span_contains(name, SPAN("CONFIG")) || span_contains(name, SPAN("CREDENTIAL"))) &&
            span_copy(name, key, sizeof(key)) && !strv_get(line->cleaned, key))
            strv_printf(warnings, "%s ran without %s, which leads to where a guest can write; keep that file elsewhere",
                        what, key);
    }
}

/* Returns its wait status. */
static int run(const char *shell_path, const struct host_command *command, const struct strv *environment,
               bool is_attended, struct buf *out)
{
    char *const argv[] = { "sh", "-c", (char *)command->text, NULL };
    struct process shell = { 0 };
    int ours, theirs, r = fd_make_pipe(&ours, &theirs);

    if (r < 0)
        return r;

    /* It may ask for a passphrase on the terminal, but the input of a pipe belongs to the guest. */
    int input = is_attended && isatty(STDIN_FILENO) ? STDIN_FILENO : -1;
    r = process_start(
        &shell, &(struct process_plan){ shell_path, argv, environment->items, { input, theirs, STDERR_FILENO, -1 } });
    fd_close(&theirs);
    if (r == 0)
        r = fd_read_all(ours, out, command->max_bytes);
    fd_close(&ours);

    int status = r < 0 ? process_kill(&shell) : process_wait(&shell);
    return r < 0 ? r : status;
}

int host_command_read(const struct spec *spec, const struct host_command *command, struct strv *warnings,
                      struct buf *out, struct error *error)
{
    const struct strv *environment = command->environment;
    AUTO_STRV struct strv cleaned = { 0 };
    AUTO(checked_command_free)
    struct checked_command line = { GUEST_WRITABLE_INIT, environment, &cleaned, .folder = "/" };
    char shell[PATH_MAX], what[NAME_MAX];
    int r;

    snprintf(what, sizeof(what), "the command for %s", command->value_name);
    if (strv_add_all(&cleaned, environment) < 0)
        return error_memory(error);
    if ((r = host_program_prepare(spec, "/bin/sh", &cleaned, shell, error)) < 0 ||
        (r = check(&line, spec, what, span_of(command->text), error)) < 0)
        return r;
    if (!line.runs_files && strv_set_all(&cleaned, &line.named) < 0)
        return error_memory(error);
    if (warnings)
        warn_of_dropped(&line, what, warnings);

    int status = run(shell, command, &cleaned, warnings, out);
    if (status < 0)
        return error_set(error, status, "read %s from its command", command->value_name);
    status = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
    if (status == STATUS_NOT_FOUND && (r = check_programs(&line, what, environment, error)) < 0)
        return r;
    if (status != 0)
        return error_refuse(error,
                            "%s failed with status %d; it runs in /, without the variables that lead to shared "
                            "folders, so give it full paths, or run it by itself to see why",
                            what, status);
    return 0;
}
