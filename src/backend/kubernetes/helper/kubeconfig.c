#include "backend/kubernetes/helper/kubeconfig.h"

#include "base/fd.h"
#include "store/host_program.h"

#include <yaml.h>

#define KUBECONFIG_MAX_BYTES (16 * MIB)
#define KUBECONFIG_MAX_DEPTH 64
#define CURE "keep it outside the workspace and other shared folders"

struct kubeconfig {
    struct guest_writable *shares;
    const char *path, *search_path;
    bool is_writable; /* by a guest, which could have put anything into the file */
    int depth;
    int plugin_depth; /* of the "exec" key that is being read, or 0 */
    bool is_at_program;
};

static bool is_guests_program(const struct kubeconfig *config, struct span text)
{
    char name[PATH_MAX], folder[PATH_MAX];

    /* kubectl takes a relative path from the file's folder. */
    path_parent(folder, config->path);
    return (span_has(text, '/') ? path_join(name, folder, text) : span_copy(text, name, sizeof(name))) &&
           host_program_is_guests(config->shares, config->search_path, name);
}

static int check_scalar(struct kubeconfig *config, const yaml_event_t *event, struct error *error)
{
    struct span text = span_make(event->data.scalar.value, event->data.scalar.length);

    /* Keys and values alike, since an alias can make a key of a value, and a tag can spell one in base64. */
    if (config->is_writable && (event->data.scalar.tag || span_among_nocase(text, "exec cmd-path tokenFile")))
        return guest_writable_refuse(config->shares, error, CURE,
                                     "the kubeconfig %.300s names a program or a token file, and is", config->path);
    if ((config->is_at_program && is_guests_program(config, text)) ||
        (config->plugin_depth && guest_writable_in_text(config->shares, text)))
        return guest_writable_refuse(config->shares, error, CURE,
                                     "the kubeconfig %.300s has a login plug-in that uses a file", config->path);
    config->is_at_program = span_is(text, "cmd-path") || (config->plugin_depth && span_is(text, "command"));
    if (config->depth == config->plugin_depth || !config->plugin_depth)
        config->plugin_depth = span_is(text, "exec") ? config->depth : 0;
    return 0;
}

static int check_text(struct kubeconfig *config, struct span text, struct error *error)
{
    yaml_event_t event = { 0 };
    yaml_parser_t parser;
    bool has_ended = false;
    int r = 0;

    if (!yaml_parser_initialize(&parser))
        return error_memory(error);
    yaml_parser_set_input_string(&parser, (const unsigned char *)text.data, text.len);
    while (r == 0 && !has_ended && config->depth < KUBECONFIG_MAX_DEPTH && yaml_parser_parse(&parser, &event)) {
        config->depth += (event.type == YAML_MAPPING_START_EVENT || event.type == YAML_SEQUENCE_START_EVENT) -
                         (event.type == YAML_MAPPING_END_EVENT || event.type == YAML_SEQUENCE_END_EVENT);
        if (config->depth < config->plugin_depth)
            config->plugin_depth = 0;
        if (event.type == YAML_SCALAR_EVENT)
            r = check_scalar(config, &event, error);
        has_ended = event.type == YAML_STREAM_END_EVENT;
        yaml_event_delete(&event);
    }
    if (parser.error == YAML_MEMORY_ERROR)
        r = error_memory(error);
    yaml_parser_delete(&parser);
    /* A fault in the user's own file is for kubectl to name. */
    if (r == 0 && !has_ended && config->is_writable)
        return error_refuse(error, "the kubeconfig %.300s is not valid YAML; mend it", config->path);
    return r;
}

static int check_file(struct guest_writable *shares, const char *path, bool is_default, struct error *error)
{
    /* ~/.kube is hidden from every guest. */
    struct kubeconfig config = { shares, path, strv_get(&shares->spec->source_environment, "PATH"),
                                 !is_default && guest_writable_path(shares, path) };
    AUTO_BUF struct buf text = { 0 };
    int r = file_read(AT_FDCWD, path, &text, KUBECONFIG_MAX_BYTES);

    if (r == -ENOENT && config.is_writable)
        return error_refuse(error, "KUBECONFIG names %.300s, which the guest could make; leave that out", path);
    if (r < 0)
        return config.is_writable || errno_is_scarcity(-r) ? error_set(error, r, "read the kubeconfig %.300s", path)
                                                           : 0;
    return check_text(&config, buf_span(&text), error);
}

int kubeconfig_check(struct spec *spec, struct error *error)
{
    struct span given = span_of(strv_get(&spec->source_environment, "KUBECONFIG"));
    AUTO_GUEST_WRITABLE struct guest_writable shares = GUEST_WRITABLE_INIT;
    AUTO_BUF struct buf paths = { 0 };
    char path[PATH_MAX], usual[PATH_MAX] = "";
    int r = guest_writable_open(spec, &shares, error);

    path_join(usual, spec_caller(spec, "HOME"), SPAN(".kube/config"));
    if (r < 0 || given.len == 0)
        return r < 0 ? r : check_file(&shares, usual, true, error);
    FOR_EACH_PART (entry, given, ':') {
        if (!entry.len || !path_join(path, spec_caller(spec, "PWD"), entry))
            continue;
        if ((r = check_file(&shares, path, strcmp(path, usual) == 0, error)) < 0)
            return r;
        buf_printf(&paths, "%s%s", buf_len(&paths) ? ":" : "", path);
    }
    return paths.failed || strv_set(&spec->source_environment, SPAN("KUBECONFIG"), buf_span(&paths)) < 0
               ? error_memory(error)
               : 0;
}
