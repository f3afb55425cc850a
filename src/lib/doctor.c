/* `hushbox doctor`. A keeper makes the checks; this lays them out. */
#include "base/json_writer.h"
#include "lib/internal.h"

/* `json` is NULL for a line of text. Returns false if the check makes hushbox unusable. */
static bool render_check(struct reader *reader, struct json_writer *json, struct buf *out)
{
    struct span part = wire_get_blob(reader), name = wire_get_blob(reader);
    bool essential = wire_get_u8(reader), works = wire_get_u8(reader);
    struct span detail = wire_get_blob(reader);

    if (json) {
        json_begin_object(json, NULL);
        json_add_span(json, "part", part);
        json_add_span(json, "name", name);
        json_add_bool(json, "ok", works);
        json_add_bool(json, "essential", essential);
        json_add_span(json, "detail", detail);
        json_end(json);
    } else {
        buf_printf(out, "%-5s %-10.*s %-9.*s %.*s\n",
                   works       ? "ok"
                   : essential ? "FAIL"
                               : "no",
                   SPAN_ARG(part), SPAN_ARG(name), SPAN_ARG(detail));
    }
    return works || !essential;
}

static int ask(struct hushbox_spec *spec, struct message *answer, struct hushbox_error *error)
{
    AUTO_HELPER struct helper keeper = HELPER_INIT(KEEPER_HELPER);
    AUTO_MESSAGE struct message request = { .type = CONTROL_DOCTOR };
    AUTO_STRV struct strv variables = { 0 };
    int r;

    /* A rule that makes the gateway prepare to terminate TLS. Nothing is sent. */
    if ((r = hushbox_spec_set(spec, "allow", "GET doctor.invalid", error)) < 0 ||
        (r = lib_compile(spec, inner(error))) < 0)
        return r;
    spec_put(&request.body, &spec->spec, FOR_KEEPER);
    for (char **entry = environ; entry && *entry; entry++)
        strv_add(&variables, span_of(*entry));
    wire_put_strv(&request.body, &variables);
    return launch_ask(&keeper, spec, &request, answer, inner(error));
}

int hushbox_doctor(unsigned flags, bool *usable, char **text, struct hushbox_error *error)
{
    AUTO_MESSAGE struct message answer = { 0 };
    AUTO_BUF struct buf out = { 0 };
    struct hushbox_spec *spec = NULL;
    struct json_writer *json = flags & HUSHBOX_JSON ? &(struct json_writer){ &out } : NULL;
    int r = hushbox_spec_new(&spec, error);

    if (r == 0)
        r = ask(spec, &answer, error);
    hushbox_spec_free(spec);
    if (r < 0)
        return r;
    *usable = true;
    if (json) {
        json_begin_object(json, NULL);
        json_begin_array(json, "checks");
    }
    for (struct reader reader = reader_of(buf_span(&answer.body)); reader.rest.len;)
        *usable &= render_check(&reader, json, &out);
    if (json) {
        json_end(json);
        json_add_bool(json, "usable", *usable);
        json_end(json);
    }
    return lib_give_text(&out, text, inner(error));
}
