#include "policy/name.h"

#define LABEL_MAX_BYTES 63

static bool looks_numeric(struct span label)
{
    bool hex = span_eat(&label, "0x");

    span_eat_all(&label, hex ? "0123456789abcdefABCDEF" : "0123456789");
    return label.len == 0;
}

bool name_parse(struct span text, struct name *out)
{
    struct name name = { "" };
    struct span label = SPAN("");

    text.len -= span_ends(text, ".");
    if (!span_is_word(text, "-_.") || text.len > NAME_MAX_BYTES || span_ends(text, "."))
        return false;
    for (size_t i = 0; i < text.len; i++)
        name.text[i] = ascii_lower(text.data[i]);
    for (struct span rest = text; rest.len;) {
        label = span_next(&rest, '.');
        if (label.len == 0 || label.len > LABEL_MAX_BYTES)
            return false;
    }
    if (looks_numeric(label) || text.data[0] == '-')
        return false;
    *out = name;
    return true;
}

bool name_equal(const struct name *a, const struct name *b)
{
    return strcmp(a->text, b->text) == 0;
}

bool name_is_below(const char *name, const char *parent)
{
    size_t len = strlen(name), parent_len = strlen(parent);

    return len > parent_len && name[len - parent_len - 1] == '.' && strcmp(name + len - parent_len, parent) == 0;
}

bool authority_split(struct span text, struct span *host, struct span *port)
{
    struct span before = text, after = span_take_last(&before, ':');
    bool has_port = after.len < text.len && (span_ends(before, "]") || !span_has(before, ':'));

    *host = has_port ? before : text;
    *port = span_skip(text, host->len + 1);
    return has_port;
}

bool authority_parse(struct span text, struct authority *out)
{
    struct span host, port;
    uint64_t number = 0;

    *out = (struct authority){ 0 };
    if (authority_split(text, &host, &port) && (!span_to_number(port, UINT16_MAX, &number) || number == 0))
        return false;
    out->port = (uint16_t)number;
    return address_parse(host, &out->address) || name_parse(host, &out->name);
}
