#include "store/host_program.h"

#include "base/fd.h"
#include "base/process.h"
#include "spec/shell_words.h"

#include <stdio.h>
#include <sys/wait.h>

#define DEFAULT_PATH "/usr/local/bin:/usr/bin:/bin"
/* As much as the kernel reads of a script. */
#define FIRST_LINE_MAX_BYTES 256
#define STATUS_NOT_FOUND 127
#define CURE "keep what it runs outside the workspace and other shared folders"

/* These variables lose only the entries that a guest can write. Others are dropped whole: their syntax is unknown. */
static const char search_lists[] = "PATH CDPATH LD_LIBRARY_PATH PYTHONPATH NODE_PATH PERL5LIB PERLLIB RUBYLIB GEM_PATH "
                                   "CLASSPATH XDG_DATA_DIRS XDG_CONFIG_DIRS";
/* PWD is set anew, OLDPWD names the caller's folder, and BASH_ENV's script could put back what was taken out. */
static const char always_dropped[] = "PWD OLDPWD BASH_ENV";
/* The caller's logins are found through these variables. KUBECONFIG's files are checked where kubectl is run. */
static const char always_kept[] = "HOME SSH_AUTH_SOCK KUBECONFIG";

static void add_search_list(struct guest_writable *shares, struct span name, struct span list, struct strv *out)
{
    AUTO_BUF struct buf kept = { 0 };
    char folder[PATH_MAX];

    while (list.len)
        if (span_copy(span_next(&list, ':'), folder, sizeof(folder)) && folder[0] == '/' &&
            !guest_writable_path(shares, folder))
            buf_printf(&kept, "%s%s", buf_len(&kept) ? ":" : "", folder);
    out->failed |= kept.failed;
    if (buf_len(&kept))
        strv_set(out, name, buf_span(&kept));
}

static void clean_environment(struct guest_writable *shares, const struct strv *given, struct strv *out)
{
    char user_packages[PATH_MAX];

    for (size_t i = 0; i < given->count; i++) {
        struct span value = span_of(given->items[i]), name = span_next(&value, '=');

        if (span_among(name, search_lists))
            add_search_list(shares, name, value, out);
        else if (span_among(name, always_kept) ||
                 (!span_among(name, always_dropped) && !guest_writable_in_text(shares, value)))
            strv_add(out, span_of(given->items[i]));
    }
    if (!span_of(strv_get(given, "PATH")).len)
        add_search_list(shares, SPAN("PATH"), SPAN(DEFAULT_PATH), out);
    /* Without a PATH, a shell would search folders of its own choice. */
    if (!strv_get(out, "PATH"))
        strv_set(out, SPAN("PATH"), SPAN("/dev/null"));
    strv_set(out, SPAN("PWD"), SPAN("/"));
    /* Python imports from ~/.local/lib unasked. */
    if (path_join(user_packages, spec_caller(shares->spec, "HOME"), SPAN(".local/lib")) &&
        guest_writable_path(shares, user_packages))
        strv_set(out, SPAN("PYTHONNOUSERSITE"), SPAN("1"));
}

static bool find_program(const char *path, const char *name, char *out)
{
    if (name[0] == '/')
        return span_copy(span_of(name), out, PATH_MAX);
    return path && path_find_program(path, name, out);
}

bool host_program_is_guests(struct guest_writable *shares, const char *path, const char *name)
{
    char file[PATH_MAX], start[FIRST_LINE_MAX_BYTES];

    if (!find_program(path, name, file))
        return false;
    if (guest_writable_path(shares, file))
        return true;

    AUTO_CLOSE int fd = open(file, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
    ssize_t len = fd < 0 ? -1 : pread(fd, start, sizeof(start), 0);
    if (len < 0 && errno_is_scarcity(errno))
        shares->failure = -errno;

    struct span line = span_until(span_make(start, (size_t)MAX(len, 0)), "\n");
    return shares->failure || (span_eat(&line, "#!") && guest_writable_in_text(shares, line));
}

int host_program_prepare(const struct spec *spec, const char *name, struct strv *environment, char *out,
                         struct error *error)
{
    AUTO_GUEST_WRITABLE struct guest_writable shares = GUEST_WRITABLE_INIT;
    AUTO_STRV struct strv given = *environment;
    int r = guest_writable_open(spec, &shares, error);

    *environment = (struct strv){ 0 };
    if (r < 0)
        return r;
    clean_environment(&shares, &given, environment);
    if (given.failed || environment->failed)
        return error_memory(error);

    /* If the program is only in a folder that was taken off PATH, the refusal must name that as the cause. */
    bool is_found = find_program(strv_get(environment, "PATH"), name, out);
    if (shares.failure || host_program_is_guests(&shares, strv_get(is_found ? environment : &given, "PATH"), name))
        return guest_writable_refuse(&shares, error, "install it outside the workspace and other shared folders",
                                     "%s would run on the host from a file", name);
    return is_found ? 0 : -ENOENT;
}

/* None of these programs runs what is in a file that it is given. */
static const char data_programs[] = ": [ test true false exit set echo printf cat head tail cut tr grep wc sort base64 "
                                    "date sleep touch jq age gpg sops";
/* These run a program that one of their arguments names. */
static const char wrappers[] = "exec command env nice nohup setsid stdbuf sudo time timeout xargs sh bash dash";

struct checked_command {
    struct guest_writable shares;
    const struct strv *given;   /* the caller's variables */
    const struct strv *cleaned; /* the variables that the line gets */
    struct strv named;          /* the variables that the line names, and would not get */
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
        /* Check "./program" in the caller's folder too: if it is a guest's, giving its full path is no cure. */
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

static int check_line(struct checked_command *line, const struct spec *spec, const char *what, struct span text,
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

    return check_line(&line, spec, what, text, error);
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

/* Returns the shell's wait status. */
static int run_line(const char *shell_path, const struct host_command *command, const struct strv *environment,
                    bool is_attended, struct buf *out)
{
    char *const argv[] = { "sh", "-c", (char *)command->text, NULL };
    struct process shell = { 0 };
    int ours, theirs, r = fd_make_pipe(&ours, &theirs);

    if (r < 0)
        return r;

    /* The command may ask for a passphrase on the terminal, but piped input belongs to the guest. */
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
        (r = check_line(&line, spec, what, span_of(command->text), error)) < 0)
        return r;
    if (!line.runs_files && strv_set_all(&cleaned, &line.named) < 0)
        return error_memory(error);
    if (warnings)
        warn_of_dropped(&line, what, warnings);

    int status = run_line(shell, command, &cleaned, warnings, out);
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
