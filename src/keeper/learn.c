#include "keeper/learn.h"

#include "store/learn_file.h"

void learn_add(struct strv *learned, struct span text)
{
    struct rule rule = { 0 };

    /* One more than is written, which tells that there were more. */
    if (learned->count <= LEARN_MAX_RULES && rule_parse(text, ROLE_ALLOW, &rule, NULL) == 0 &&
        (rule.kind == RULE_NAME || rule.kind == RULE_NETWORK) && !strv_has(learned, rule.text))
        strv_add(learned, text);
    rule_free(&rule);
}

int learn_write(const struct spec *spec, int fd, struct strv *learned, struct error *error)
{
    AUTO_BUF struct buf heading = { 0 };

    buf_add_string(&heading,
                   "# What the command reached. It chose these itself: read them before you use this file.\n");
    for (size_t i = 0; i < spec->secret_count; i++)
        if (secret_stays_outside(&spec->secrets[i]))
            buf_printf(&heading, "# Keep passing --secret for %s, which allows its own hosts.\n",
                       spec->secrets[i].name);
    buf_add_string(&heading, "allow:\n");
    if (heading.failed || learned->failed)
        return error_memory(error);
    strv_sort(learned);

    const struct strv kept = { learned->items, MIN(learned->count, LEARN_MAX_RULES) };
    return learn_file_write(spec, fd, &kept, buf_span(&heading), error);
}
