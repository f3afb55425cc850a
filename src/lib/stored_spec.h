/*
 * A named sandbox's spec, as the fields of its record. Beside its image's fields, a record has these:
 *
 *   option.NAME             an item of a STORED option, as text under the option's public name
 *   passing.NAME            an item that the last start added
 *   passing.unusable-proxy  the last start ignored an invalid proxy variable
 *   command                 one for each word
 *   main, fleeting, sealed  whether it has a command, is removed when it stops, and was made from a request
 *   caller.NAME             a variable of the caller that made it
 *   placeholder.NAME        a secret's placeholder, which the guest's files may hold
 *   retired                 see lib/values.h
 *
 * The only values in a record are those of -e NAME=VALUE, and credential/storable.h keeps credentials out of them.
 */
#pragma once

#include "lib/handle.h"

/* Refuses a resolved spec whose record would have a credential. */
int stored_check(const struct hushbox_spec *handle, struct error *error);
int stored_put(const struct hushbox_spec *handle, uint32_t launch_flags, struct strv *fields, struct error *error);
/* Brings a record up to date with a start, and leaves its options as they are. `handle` is resolved. */
int stored_note_start(const struct hushbox_spec *handle, struct store *store, struct item *item, struct error *error);

/* Fills a new handle, and leaves it open. */
int stored_get(const struct item *item, struct hushbox_spec *out, struct error *error);
/* Adds the record's passing.* fields, for a sandbox that still runs with them. */
int stored_get_passing(const struct item *item, struct hushbox_spec *out, struct error *error);
/* Gives the secrets of a compiled spec the placeholders that the record has for them. */
int stored_get_placeholders(const struct item *item, struct spec *spec, struct error *error);
uint32_t stored_launch_flags(const struct item *item);
/* Appends one option's items. */
void stored_get_option(const struct item *item, enum option_id id, struct strv *out);
/* Adds the fields that describe an image or a snapshot, and no others. */
void stored_copy_image(const struct strv *fields, struct strv *out);

/*
 * Gives a spec that has "fork" each of the source's INHERITED options that the spec lacks, and sets "from" to the
 * source's name. A request inherits only what it could have asked for; the rest comes from its grant.
 */
int stored_inherit(struct spec *spec, bool is_request, struct error *error);
