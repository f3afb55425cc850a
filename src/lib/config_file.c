#include "lib/config_file.h"

#include "base/fd.h"
#include "base/text.h"
#include "lib/show.h"
#include "lib/values.h"
#include "policy/git_ref.h"
#include "spec/config.h"
#include "spec/key_shapes.h"
#include "store/ca_roots.h"
#include "store/guest_writable.h"
#include "store/output.h"
#include "store/trust.h"

#define PROJECT_FILE "hushbox.yaml"
#define HIDDEN "(hidden)"

struct config_file {
    char path[PATH_MAX];
    struct buf bytes; /* read once, so that what is judged is what is obeyed */
    struct trust trust;
    struct spec options;
    bool is_writable;  /* by this run's guest or an earlier one */
    bool is_strangers; /* writable, or in a read-only workspace */
};

static void config_file_free(struct config_file *file)
{
    buf_free(&file->bytes);
    trust_free(&file->trust);
    spec_free(&file->options);
}

static int flag_shared_component(void *spec, const char *component, const struct stat *status)
{
    return !S_ISDIR(status->st_mode) && output_guest_writes(spec, component) ? -EXDEV : 0;
}

/* Sets is_writable and is_strangers but never clears them, or a file could clear itself by naming another workspace. */
static int locate(const struct spec *spec, struct config_file *file, struct error *error)
{
    AUTO_GUEST_WRITABLE struct guest_writable shares = GUEST_WRITABLE_INIT;
    char real[PATH_MAX];
    int r = guest_writable_open(spec, &shares, error);

    if (r < 0)
        return r;
    file->is_writable |= guest_writable_path(&shares, file->path);
    file->is_strangers |=
        file->is_writable || path_walk(file->path, real, flag_shared_component, (void *)spec) == -EXDEV;
    return shares.failure ? error_set(error, shares.failure, "find out whether guests can write %s", file->path) : 0;
}

static int read_and_judge(const struct spec *spec, struct config_file *file, struct error *error)
{
    int r;

    /* A guest may have put a FIFO in the file's place, which must not block the read. */
    if (file->is_writable) {
        r = file_read(AT_FDCWD, file->path, &file->bytes, CONFIG_MAX_BYTES);
    } else {
        AUTO_CLOSE int fd = open(file->path, O_RDONLY | O_CLOEXEC | O_NOCTTY);

        r = fd < 0 ? -errno : fd_read_all(fd, &file->bytes, CONFIG_MAX_BYTES);
    }
    if (r < 0)
        return error_set(error, r, "read --config %s; name a YAML or JSON file of at most 1 MiB", file->path);
    return trust_judge(spec, file->path, buf_span(&file->bytes), &file->trust, error);
}

static int parse(const struct spec *spec, struct config_file *file, struct error *error)
{
    char folder[PATH_MAX];
    /* A config that comes through a pipe has no folder of its own. */
    bool is_piped = values_is_process_path(file->path);

    span_copy(span_of(is_piped ? spec_caller(spec, "PWD") : file->path), folder, sizeof(folder));
    if (!is_piped)
        path_up(folder);
    if (strv_add_all(&file->options.caller, &spec->caller) < 0)
        return error_memory(error);

    int r = config_parse(buf_span(&file->bytes), folder, &file->options, error);
    return r < 0 ? error_wrap(error, r, "%s", file->path) : 0;
}

/* `key` is a key of the file's that needs trust, or NULL. */
static int check(const struct spec *spec, const struct config_file *file, const char *key, struct error *error)
{
    AUTO_BUF struct buf quoted = { 0 };
    char real[PATH_MAX];

    text_add_for_shell(&quoted, values_is_process_path(file->path) && realpath(file->path, real) ? real : file->path);
    if (file->is_writable && file->trust.level == TRUST_CHANGED)
        return error_refuse(error,
                            "%s has changed since it was trusted, and a guest could have written it; read it, then "
                            "run: hushbox trust %s",
                            file->path, buf_string(&quoted));
    if (key && file->is_strangers && file->trust.level != TRUST_GRANTED && !spec_is_on(spec, OPTION_TRUST_CONFIG))
        return error_refuse(error,
                            "%s is in a workspace, so it may be a guest's or a stranger's work, and it sets %s; read "
                            "it, then add --trust-config, or run: hushbox trust %s",
                            file->path, key, buf_string(&quoted));
    return 0;
}

/* By themselves a file's patterns only limit the guest, but beside the user's they allow more. */
static const char *find_key_to_trust(const struct spec *spec, const struct spec *config)
{
    const struct strv *users = &spec->options[OPTION_GIT_PUSH];

    if (users->count && git_ref_find_wider(users, &config->options[OPTION_GIT_PUSH]).len)
        return "git-push, to more than you allow";
    return config_needs_trust(config);
}

int config_file_apply(struct spec *spec, int (*compile)(struct spec *spec, struct error *error), struct error *error)
{
    AUTO(config_file_free) struct config_file file = { 0 };
    int r;

    span_copy(span_of(spec_get(spec, OPTION_CONFIG)), file.path, sizeof(file.path));
    spec_choose_workspace(spec);
    if ((r = locate(spec, &file, error)) < 0 || (r = read_and_judge(spec, &file, error)) < 0 ||
        (r = check(spec, &file, NULL, error)) < 0 || (r = parse(spec, &file, error)) < 0)
        return r;

    /* Check twice: against the folders that the flags share, and then against those that the file adds. */
    const char *key = find_key_to_trust(spec, &file.options);
    if ((r = check(spec, &file, key, error)) < 0 || (r = config_merge(spec, &file.options, error)) < 0 ||
        (r = compile(spec, error)) < 0 || (r = locate(spec, &file, error)) < 0 ||
        (r = check(spec, &file, key, error)) < 0)
        return r;
    r = trust_note_seen(spec, &file.trust, buf_span(&file.bytes), error);
    /* If no guest can write the file, a failure is no matter: the record only serves a later run that shares it. */
    return file.is_writable ? r : 0;
}

/* Appends a command, which is shown since the user agrees to it. Only a word that looks like a key is hidden. */
static void add_without_keys(struct buf *out, struct span text)
{
    while (text.len) {
        struct span word = span_head(text, MAX(span_word(text, "_-").len, 1));

        buf_add(out, key_shapes_like_value(word) ? SPAN(HIDDEN) : word);
        text = span_skip(text, word.len);
    }
}

static void add_shown(enum option_id id, struct span item, struct strv *out)
{
    AUTO_BUF struct buf text = { 0 };
    const char *at = memrchr(item.data, '@', item.len);

    if (id == OPTION_ENV)
        buf_printf(&text, "%.*s%s", SPAN_ARG(span_until(item, "=")), span_has(item, '=') ? "=" HIDDEN : ", of yours");
    else if (id == OPTION_UPSTREAM_PROXY && at)
        buf_printf(&text, HIDDEN "%s", at);
    else if (id == OPTION_SECRET_FROM && span_starts(span_skip(item, span_until(item, "=").len), "=cmd:"))
        add_without_keys(&text, item);
    else
        buf_add(&text, item);
    out->failed |= text.failed;
    strv_add(out, buf_span(&text));
}

static void show_options(struct show *show, const struct config_file *file)
{
    AUTO_STRV struct strv command = { 0 };

    for (enum option_id id = 0; id < OPTION_COUNT; id++) {
        AUTO_STRV struct strv items = { 0 };

        for (size_t i = 0; i < file->options.options[id].count; i++)
            add_shown(id, span_of(file->options.options[id].items[i]), &items);
        if (items.count || items.failed)
            show_list(show, option_table[id].name, &items);
    }
    for (size_t i = 0; i < file->options.command.count; i++) {
        AUTO_BUF struct buf word = { 0 };

        add_without_keys(&word, span_of(file->options.command.items[i]));
        command.failed |= word.failed;
        strv_add(&command, buf_span(&word));
    }
    if (command.count || command.failed)
        show_list(show, "command", &command);
}

static size_t count_certificates(struct span text)
{
    size_t count = 0;

    while (text.len)
        count += span_contains(span_next(&text, '\n'), SPAN(PEM_BEGIN));
    return count;
}

static int trust_file(const struct spec *spec, const char *path, unsigned flags, char **text, struct error *error)
{
    AUTO(config_file_free) struct config_file file = { 0 };
    AUTO_BUF struct buf shown = { 0 };
    struct show show = { &shown, flags & HUSHBOX_JSON };
    const char *current = spec_caller(spec, "PWD");

    if (!path[0] || (path[0] != '/' && !current[0]) || !path_join(file.path, current, span_of(path)))
        return error_refuse(error, "'%s' leads nowhere; give a full path", path);

    int r = file_read(AT_FDCWD, file.path, &file.bytes, ROOTS_MAX_BYTES);
    size_t certificate_count = count_certificates(buf_span(&file.bytes));
    bool may_be_config = buf_len(&file.bytes) <= CONFIG_MAX_BYTES;
    if (r < 0 || (!certificate_count && !may_be_config))
        return error_set(error, r < 0 ? r : -EFBIG, "read %s; name a YAML or JSON file of at most 1 MiB", file.path);

    /* A file that parses as a config is shown as one even if it has certificates, since it could be obeyed. */
    r = may_be_config ? parse(spec, &file, error) : -EFBIG;
    if (r < 0 && (!certificate_count || r == -ENOMEM))
        return r;

    bool is_config = r == 0;
    show_text(&show, "file", file.path);
    if (is_config)
        show_options(&show, &file);
    else
        show_number(&show, "certificates", certificate_count);
    show_end(&show);
    if ((r = trust_judge(spec, file.path, buf_span(&file.bytes), &file.trust, error)) < 0)
        return r;
    if (shown.failed)
        return error_memory(error);
    r = trust_record(spec, &file.trust, buf_span(&file.bytes), is_config ? TRUST_GRANTED : TRUST_SEEN, error);
    return r < 0 ? r : lib_give_text(&shown, text, error);
}

int hushbox_trust(const char *path, unsigned flags, char **text, struct hushbox_error *error)
{
    AUTO_HANDLE struct hushbox_spec *caller = NULL;
    int r = handle_new(&caller, inner(error));

    return r < 0 ? r : trust_file(&caller->spec, path ? path : PROJECT_FILE, flags, text, inner(error));
}

int hushbox_trust_folder(const char *path, struct hushbox_error *error)
{
    AUTO_HANDLE struct hushbox_spec *caller = NULL;
    int r = handle_new(&caller, inner(error));

    return r < 0 ? r : guest_writable_forget(&caller->spec, path, inner(error));
}
