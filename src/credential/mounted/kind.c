/* --mount-secret: the guest has the value itself, in the file that $NAME_FILE names. */
#include "credential/kind.h"

static void give(const struct spec_secret *secret, const struct credential_guest *guest)
{
    AUTO_BUF struct buf variable = { 0 };

    buf_printf(&variable, "%s_FILE", secret->name);
    if (secret->value)
        guest->write_file(guest->context, secret->name, secret_expose(secret->value), buf_string(&variable));
}

static void empty_file(const struct spec_secret *secret, const struct credential_guest *guest)
{
    guest->write_file(guest->context, secret->name, SPAN(""), NULL);
}

const struct credential_kind mounted_kind = {
    .description = "mounted as a file",
    .keeps_bytes = true,
    .give = give,
    .revoke = empty_file,
};
