#include "store/host_program.h"

#include "base/fd.h"

#define DEFAULT_PATH "/usr/local/bin:/usr/bin:/bin"
/* As much as the kernel reads of a script. */
#define FIRST_LINE_MAX_BYTES 256

/* These keep their other entries. Any other variable goes whole, since its syntax is not known. */
static const char search_lists[] = "PATH CDPATH LD_LIBRARY_PATH PYTHONPATH NODE_PATH PERL5LIB PERLLIB RUBYLIB GEM_PATH "
                                   "CLASSPATH XDG_DATA_DIRS XDG_CONFIG_DIRS";
/* Set anew below, or naming the caller's folder, or a script that could put back what was taken out. */
static const char always_dropped[] = "PWD OLDPWD BASH_ENV";
/* The caller's logins are found through these. kubectl's files are checked where it is run. */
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
    /* Without one, a shell would search folders of its own choice. */
    if (!strv_get(out, "PATH"))
        strv_set(out, SPAN("PATH"), SPAN("/dev/null"));
    strv_set(out, SPAN("PWD"), SPAN("/"));
    /* Python imports from there unasked. */
    if (path_join(user_packages, spec_caller(shares->spec, "HOME"), SPAN(".local/lib")) &&
        guest_writable_path(shares, user_packages))
        strv_set(out, SPAN("PYTHONNOUSERSITE"), SPAN("1"));
}

static bool find(const char *path, const char *name, char *out)
{
    if (name[0] == '/')
        return span_copy(span_of(name), out, PATH_MAX);
    return path && path_find_program(path, name, out);
}

bool host_program_is_guests(struct guest_writable *shares, const char *path, const char *name)
{
    char file[PATH_MAX], start[FIRST_LINE_MAX_BYTES];

    if (!find(path, name, file))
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

    /* If the only one is in a folder that was taken out, that is the cause to name. */
    bool is_found = find(strv_get(environment, "PATH"), name, out);
    if (shares.failure || host_program_is_guests(&shares, strv_get(is_found ? environment : &given, "PATH"), name))
        return guest_writable_refuse(&shares, error, "install it outside the workspace and other shared folders",
                                     "%s would run on the host from a file", name);
    return is_found ? 0 : -ENOENT;
}
