/* --secret: the guest has a placeholder in a variable, and the gateway swaps the value in on the way to a target. */
#include "credential/kind.h"
#include "credential/placeholder.h"
#include "spec/key_shapes.h"

static int declare(struct spec *spec, struct spec_secret *secret, struct span item, struct error *error)
{
    span_next(&item, '@');
    return spec_add_secret_rules(spec, secret, item, ROLE_SECRET, error);
}

static struct span trim(const struct spec_secret *secret, struct span value)
{
    /* Windows editors put a byte-order mark first. */
    span_eat(&value, BYTE_ORDER_MARK);
    /* Stray blanks come with pasting. Only in a body or a WebSocket may they matter, as a PEM key's last line end. */
    return secret->places & (PLACE_BODY | PLACE_WEBSOCKET) ? value : span_trim(value);
}

static int check(const struct spec_secret *secret, struct span value, struct error *error)
{
    /* A value for a place that escapes it may hold any byte. Such a value is then never put into a header. */
    bool has_escaped_place = secret->places & (PLACE_BODY | PLACE_WEBSOCKET | PLACE_QUERY | PLACE_PATH);

    if ((!has_escaped_place || secret->headers.count) && !span_fits_in_header(value))
        return error_refuse(error,
                            "the value of %s has a line break or a control byte, which a header cannot carry; "
                            "remove it, or use --secret-in %s=body or --mount-secret %s",
                            secret->name, secret->name, secret->name);
    if (key_shapes_bare(value).len < KEY_SHAPES_MIN_BYTES)
        return error_refuse(error,
                            "the value of %s is under %d bytes, too short to be told from other text in replies; "
                            "use a longer one, or hand it to the guest with --mount-secret %s in place of --secret",
                            secret->name, KEY_SHAPES_MIN_BYTES, secret->name);
    return 0;
}

static void give(const struct spec_secret *secret, const struct credential_guest *guest)
{
    guest->set_variable(guest->context, secret->name, secret->placeholder);
}

const struct credential_kind brokered_kind = {
    .description = "swapped for",
    .declare = declare,
    .trim = trim,
    .check = check,
    .make_placeholder = placeholder_make,
    .give = give,
};
