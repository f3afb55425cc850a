/* The caller's half of --backend vm: asks hushbox-vm to make the template from which a VM starts. */
#include "backend/backend.h"
#include "backend/vm/protocol.h"
#include "backend/vm/template.h"
#include "proto/helper.h"

#include <unistd.h>

/* Picks the variables that apt needs. A proxy with a login is left out, as no secret may be in an environment. */
static void pick_apt_variables(struct strv *out)
{
    strv_add(out, SPAN("PATH=/usr/bin:/bin"));
    for (char **entry = environ; entry && *entry; entry++)
        if (span_among(span_until(span_of(*entry), "="), "APT_CONFIG http_proxy https_proxy no_proxy") &&
            !strchr(*entry, '@'))
            strv_add(out, span_of(*entry));
}

static int ask(const struct spec *spec, enum vm_type type, const char *kernel, const struct backend_listener *listener,
               struct error *error)
{
    static const enum option_id sizes[] = { OPTION_VM_ACCEL, OPTION_MEMORY, OPTION_CPUS };
    AUTO_HELPER struct helper helper = HELPER_INIT(VM_HELPER);
    AUTO(vm_request_free) struct vm_request request = { 0 };
    AUTO_MESSAGE struct message message = { .type = type };
    AUTO_MESSAGE struct message answer = { 0 };

    /* A bare spec, so that nothing of this sandbox can get into a template that others will share. */
    message.body.failed |= strv_add_all(&request.spec.caller, &spec->caller) < 0 ||
                           strv_add(&request.spec.options[OPTION_NO_WORKSPACE], SPAN("true")) < 0;
    for (size_t i = 0; i < COUNT(sizes); i++)
        message.body.failed |= strv_add_all(&request.spec.options[sizes[i]], &spec->options[sizes[i]]) < 0;
    pick_apt_variables(&request.apt_variables);
    span_copy(span_of(kernel), request.kernel, sizeof(request.kernel));
    vm_put_request(&message.body, &request);

    int r = helper_ask(&helper, &message, &answer, error);
    for (; r == 0 && answer.type == VM_NOTICE; r = helper_receive(&helper, &answer, error))
        listener->hear(listener->context, buf_string(&answer.body));
    return r;
}

static int vm_prepare(const struct spec *spec, const struct backend_listener *listener, struct error *error)
{
    AUTO_TEMPLATE struct template template = TEMPLATE_INIT;
    struct vm vm;
    int r = vm_of_spec(spec, &vm, error);

    if (r < 0)
        return r;
    r = template_find(spec, &vm, &template, error);
    /* Release the template now, or a stale one would be held while the helper replaces it. */
    template_free(&template);
    return r == -ESTALE ? ask(spec, VM_PREPARE, "", listener, error) : r;
}

static int vm_set_up(const struct spec *spec, const char *kernel, const struct backend_listener *listener,
                     struct error *error)
{
    return ask(spec, VM_SETUP, kernel, listener, error);
}

static int vm_check_option(enum option_id id, struct span value, struct error *error)
{
    return id != OPTION_VM_ACCEL || span_among(value, "kvm tcg") ? 0
                                                                 : error_refuse(error, "--vm-accel: write kvm or tcg");
}

static const char *vm_default_option(enum option_id id)
{
    return id == OPTION_VM_ACCEL ? "kvm" : NULL;
}

const struct backend vm_backend = {
    .name = "vm",
    .wording.guest = "a VM",
    .check_option = vm_check_option,
    .default_option = vm_default_option,
    .prepare = vm_prepare,
    .set_up = vm_set_up,
};
