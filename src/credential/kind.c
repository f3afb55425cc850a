#include "credential/kind.h"

#define ROW(name, ...) &name##_kind,

static const struct credential_kind *const kinds[SECRET_KIND_COUNT] = { SECRET_KINDS(ROW) };

const struct credential_kind *credential_kind_of(const struct spec_secret *secret)
{
    return kinds[secret->kind];
}

enum secret_kind credential_recognise(const struct spec *spec, const struct spec_secret *secret, struct span value)
{
    enum option_id option = secret_traits[secret->kind].option;

    for (enum secret_kind kind = 0; kind < SECRET_KIND_COUNT; kind++)
        if (secret_traits[kind].option == option && kinds[kind]->recognise &&
            kinds[kind]->recognise(spec, secret, value))
            return kind;
    return (enum secret_kind)(secret_kind_of_option(option) - secret_traits);
}

struct secret_name secret_name_of_item(enum option_id id, const char *item)
{
    const struct secret_traits *traits = secret_kind_of_option(id);
    const struct credential_kind *kind = traits ? kinds[traits - secret_traits] : NULL;
    struct secret_name name = { "" };

    if (kind && kind->name_item)
        kind->name_item(span_of(item), &name);
    else
        span_copy(kind && kind->name ? span_of(kind->name) : option_item_name(item), name.text, sizeof(name.text));
    return name;
}

int secret_declare(struct spec *spec, struct spec_secret *secret, struct span item, struct error *error)
{
    const struct credential_kind *kind = credential_kind_of(secret);

    return kind->declare ? kind->declare(spec, secret, item, error) : 0;
}
