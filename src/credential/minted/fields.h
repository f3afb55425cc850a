/* Steps through the named values of a JSON text, a form or an XML document, and says where each lies. */
#pragma once

#include "base/json_scan.h"

#define FIELD_NAME_MAX_BYTES 31

enum field_syntax {
    FIELDS_IN_FORM,
    FIELDS_IN_JSON,
    FIELDS_IN_XML, /* read leniently, so HTML too. Only elements that hold nothing but text are fields */
};

/* Unescaped, in lower case, and without "_" and "-", so that access_token is accessToken. Empty if it is too long. */
struct field_name {
    char text[FIELD_NAME_MAX_BYTES + 1];
};

struct named_field {
    struct field_name name;
    struct span value; /* in the text, with its escapes and without quotes. Of an object or an array, the bracket */
    bool is_text;      /* and no number, object or the like */
    bool is_top;       /* a member of the outermost object or element */
};

struct field_reader {
    enum field_syntax syntax;
    struct json_scanner scanner; /* `rest` and `depth` serve every syntax */
};

/* Goes by the text's first byte. A Content-Type is often wrong, and a guest can choose it. */
enum field_syntax fields_guess_syntax(struct span text);
struct field_reader fields_begin(struct span text, enum field_syntax syntax);
/* Returns 1 with a field, 0 at the end, or a negative errno for a text that is not in its syntax. */
int fields_next(struct field_reader *reader, struct named_field *out);

struct field_name field_name_of(struct span key, enum field_syntax syntax);
void field_unescape(struct buf *out, struct span value, enum field_syntax syntax);

/* `names` are separated by spaces. */
static inline bool field_is(const struct field_name *name, const char *names)
{
    return span_among(span_of(name->text), names);
}
