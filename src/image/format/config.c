#include "image/format/config.h"

#include "backend/backend.h"
#include "base/json.h"

/* The OCI config has no place for a snapshot's scope, so a label carries it. */
#define LABEL_SCOPE "hushbox.scope"

static const struct {
    const char *field, *key;
    bool is_list;
} settings[] = {
    { "entrypoint", "Entrypoint", true }, { "cmd", "Cmd", true }, { "env", "Env", true }, { "user", "User", false },
    { "workdir", "WorkingDir", false },
};

static bool read_setting(const json_t *value, const char *field, bool is_list, struct strv *fields)
{
    if (!value || json_is_null(value))
        return true;
    if (!is_list) {
        if (json_span(value).len)
            strv_printf(fields, "%s=%s", field, json_string_value(value));
        return json_is_string(value);
    }
    for (size_t i = 0; i < json_array_size(value); i++) {
        const char *word = json_string_value(json_array_get(value, i));

        if (!word)
            return false;
        if (strcmp(field, "env") != 0 || (word[0] != '=' && strchr(word, '=')))
            strv_printf(fields, "%s=%s", field, word);
    }
    return json_is_array(value);
}

static int refuse_part(const char *part, struct error *error)
{
    return error_refuse(error, "the image's config is damaged: %s is not valid; build the image again", part);
}

int config_read(struct span text, struct image *image, struct error *error)
{
    AUTO_JSON json_t *root = json_parse(text);
    const json_t *config = json_object_get(root, "config");
    const json_t *rootfs = json_object_get(root, "rootfs"), *diff_ids = json_object_get(rootfs, "diff_ids");
    struct span system = json_text(root, "os");

    if (!json_is_object(root))
        return refuse_part("its JSON", error);
    if (system.len && !span_is(system, "linux"))
        return error_report(error, -ENOEXEC, "the image is for %.40s; use one for Linux", system.data);
    if (!span_copy(json_text(root, "architecture"), image->architecture, sizeof(image->architecture)))
        return refuse_part("architecture", error);
    if (image->layer_count == 0)
        return error_refuse(error, "the image has no layers, and so nothing to run; use another");
    if (!span_is(json_text(rootfs, "type"), "layers"))
        return refuse_part("the type of its rootfs", error);
    if (json_array_size(diff_ids) != image->layer_count)
        return refuse_part("the number of its diff_ids", error);
    for (size_t i = 0; i < image->layer_count; i++)
        if (!digest_parse(json_span(json_array_get(diff_ids, i)), &image->layers[i].diff_id))
            return refuse_part("one of its diff_ids", error);
    for (size_t i = 0; i < COUNT(settings); i++)
        if (!read_setting(json_object_get(config, settings[i].key), settings[i].field, settings[i].is_list,
                          &image->fields))
            return refuse_part(settings[i].key, error);

    struct span scope = json_text(json_object_get(config, "Labels"), LABEL_SCOPE);
    if (span_is(scope, "home") || (scope.len && strlen(scope.data) == scope.len && backend_of_scope(scope.data)))
        strv_printf(&image->fields, "scope=%s", scope.data);
    return image->fields.failed ? error_memory(error) : 0;
}

static bool write_setting(json_t *config, const char *key, bool is_list, const struct strv *values)
{
    if (values->count == 0)
        return true;
    if (json_object_set_new(config, key, is_list ? json_array() : json_string(values->items[0])) < 0)
        return false;
    for (size_t i = 0; i < values->count && is_list; i++)
        if (json_array_append_new(json_object_get(config, key), json_string(values->items[i])) < 0)
            return false;
    return true;
}

int config_write(const struct image *image, struct buf *out, struct error *error)
{
    const char *scope = strv_get(&image->fields, "scope");
    AUTO_JSON json_t *config = scope ? json_pack("{s{ss}}", "Labels", LABEL_SCOPE, scope) : json_object();
    AUTO_JSON json_t *diff_ids = json_array();

    for (size_t i = 0; i < COUNT(settings); i++) {
        AUTO_STRV struct strv values = { 0 };

        if (strv_get_all(&image->fields, settings[i].field, &values) < 0)
            return error_memory(error);
        if (!write_setting(config, settings[i].key, settings[i].is_list, &values))
            return error_refuse(error, "its %s is not UTF-8, which an archive's must be; change it", settings[i].field);
    }
    for (size_t i = 0; i < image->layer_count; i++)
        if (json_array_append_new(diff_ids, json_string(image->layers[i].diff_id.text)) < 0)
            return error_memory(error);

    json_t *root = json_pack("{ss ss sO s{ss sO}}", "architecture", PLATFORM_ARCHITECTURE, "os", "linux", "config",
                             config, "rootfs", "type", "layers", "diff_ids", diff_ids);
    return json_write(root, out) < 0 ? error_memory(error) : 0;
}
