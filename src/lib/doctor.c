/* `hushbox doctor`. A keeper makes the checks; this lays them out. */
#include "base/text.h"
#include "lib/internal.h"

static bool render_check(struct reader *reader, bool json, struct buf *out)
{
    struct span part = wire_get_blob(reader), name = wire_get_blob(reader);
    bool essential = wire_get_u8(reader), works = wire_get_u8(reader);
    struct span detail = wire_get_blob(reader);

    if (json) {
        buf_printf(out, "{\"part\": \"%.*s\", \"name\": \"%.*s\", \"ok\": %s, \"essential\": %s, \"detail\": ",
                   SPAN_ARG(part), SPAN_ARG(name), works ? "true" : "false", essential ? "true" : "false");
        text_add_quoted(out, detail);
        buf_add_string(out, reader->rest.len ? "}, " : "}");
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
    bool json = flags & HUSHBOX_JSON;
    int r = hushbox_spec_new(&spec, error);

    if (r == 0)
        r = ask(spec, &answer, error);
    hushbox_spec_free(spec);
    if (r < 0)
        return r;
    *usable = true;
    buf_add_string(&out, json ? "{\"checks\": [" : "");
    for (struct reader reader = reader_of(buf_span(&answer.body)); reader.rest.len;)
        *usable &= render_check(&reader, json, &out);
    if (json)
        buf_printf(&out, "], \"usable\": %s}\n", *usable ? "true" : "false");
    return lib_give_text(&out, text, inner(error));
}
