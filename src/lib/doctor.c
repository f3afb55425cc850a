/* `hushbox doctor`. A keeper makes the checks; this lays them out. */
#include "base/json_writer.h"
#include "lib/launch.h"

/* `json` is NULL for a line of text. Returns false if the check makes hushbox unusable. */
static bool render_check(const struct control_check *check, struct json_writer *json, struct buf *out)
{
    if (json) {
        json_begin_object(json, NULL);
        json_add_span(json, "part", check->part);
        json_add_span(json, "name", check->name);
        json_add_bool(json, "ok", check->works);
        json_add_bool(json, "essential", check->is_essential);
        json_add_span(json, "detail", check->detail);
        json_end(json);
    } else {
        buf_printf(out, "%-5s %-10.*s %-9.*s %.*s\n",
                   check->works          ? "ok"
                   : check->is_essential ? "FAIL"
                                         : "no",
                   SPAN_ARG(check->part), SPAN_ARG(check->name), SPAN_ARG(check->detail));
    }
    return check->works || !check->is_essential;
}

static int ask(struct hushbox_spec *spec, struct message *answer, struct hushbox_error *error)
{
    AUTO_HELPER struct helper keeper = HELPER_INIT(KEEPER_HELPER);
    AUTO_MESSAGE struct message request = { .type = CONTROL_DOCTOR };
    AUTO_STRV struct strv variables = { 0 };
    int r;

    /* A rule that makes the gateway prepare to terminate TLS. Nothing is sent. */
    if ((r = hushbox_spec_set(spec, "allow", "GET doctor.invalid", error)) < 0 ||
        (r = handle_compile(spec, inner(error))) < 0)
        return r;
    for (char **entry = environ; entry && *entry; entry++)
        strv_add(&variables, span_of(*entry));
    control_doctor_put(&request.body, &spec->spec, &variables);
    return launch_ask(&keeper, spec, &request, answer, inner(error));
}

int hushbox_doctor(unsigned flags, bool *usable, char **text, struct hushbox_error *error)
{
    AUTO_MESSAGE struct message answer = { 0 };
    AUTO_BUF struct buf out = { 0 };
    struct hushbox_spec *spec = NULL;
    struct json_writer *json = flags & HUSHBOX_JSON ? &(struct json_writer){ &out } : NULL;
    struct control_check check;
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
    for (struct span checks = buf_span(&answer.body); control_check_get(&checks, &check) == 0;)
        *usable &= render_check(&check, json, &out);
    if (json) {
        json_end(json);
        json_add_bool(json, "usable", *usable);
        json_end(json);
    }
    return lib_give_text(&out, text, inner(error));
}
