/* Has the template made from which a virtual machine starts. */
#include "backend/vm/template.h"
#include "lib/internal.h"
#include "proto/helper_requests.h"

/* A proxy's login stays out, as no value may be in a program's environment. */
static void pick_apt_variables(struct strv *out)
{
    strv_add(out, SPAN("PATH=/usr/bin:/bin"));
    for (char **entry = environ; entry && *entry; entry++)
        if (span_among(span_until(span_of(*entry), "="), "APT_CONFIG http_proxy https_proxy no_proxy") &&
            !strchr(*entry, '@'))
            strv_add(out, span_of(*entry));
}

static int ask(const struct hushbox_spec *handle, enum vm_type type, const char *kernel, struct error *error)
{
    static const enum option_id sizes[] = { OPTION_VM_ACCEL, OPTION_MEMORY, OPTION_CPUS };
    AUTO_HELPER struct helper helper = HELPER_INIT(VM_HELPER);
    AUTO_MESSAGE struct message request = { .type = type };
    AUTO_MESSAGE struct message answer = { 0 };
    AUTO_STRV struct strv variables = { 0 };
    AUTO_SPEC struct spec bare = { 0 };

    /* So that nothing of this sandbox can get into a template that others will share. */
    request.body.failed |= strv_add_all(&bare.caller, &handle->spec.caller) < 0 ||
                           strv_add(&bare.options[OPTION_NO_WORKSPACE], SPAN("true")) < 0;
    for (size_t i = 0; i < COUNT(sizes); i++)
        request.body.failed |= strv_add_all(&bare.options[sizes[i]], &handle->spec.options[sizes[i]]) < 0;
    pick_apt_variables(&variables);
    spec_put(&request.body, &bare, FOR_KEEPER);
    wire_put_strv(&request.body, &variables);
    wire_put_blob(&request.body, span_of(kernel));

    int r = helper_ask(&helper, &request, &answer, error);
    for (; r == 0 && answer.type == VM_NOTICE; r = helper_receive(&helper, &answer, error))
        lib_tell(handle, HUSHBOX_EVENT_NOTICE, "%s", buf_string(&answer.body));
    return r;
}

int machine_prepare(const struct hushbox_spec *handle, struct error *error)
{
    AUTO_TEMPLATE struct template template = TEMPLATE_INIT;
    struct vm vm;
    int r;

    if (!machine_is_wanted(&handle->spec))
        return 0;
    if ((r = vm_of_spec(&handle->spec, &vm, error)) < 0)
        return r;
    r = template_find(&handle->spec, &vm, &template, error);
    /* Or the stale one would be held while it is replaced. */
    template_free(&template);
    return r == -ESTALE ? ask(handle, VM_PREPARE, NULL, error) : r;
}

int hushbox_vm_setup(struct hushbox_spec *spec, const char *kernel, struct hushbox_error *error)
{
    char path[PATH_MAX] = "";
    int r;

    if ((r = spec_check_use(&spec->spec, HUSHBOX_OPTION_VM_SETUP, inner(error))) < 0 ||
        (r = lib_compile(spec, inner(error))) < 0)
        return r;
    if (kernel && (!kernel[0] || !path_join(path, spec_caller(&spec->spec, "PWD"), span_of(kernel))))
        return error_refuse(inner(error), "--kernel takes a path, such as /boot/vmlinuz-6.1.0-40-amd64");
    return ask(spec, VM_SETUP, path, inner(error));
}
