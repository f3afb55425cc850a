#include "serve/service.h"

#include "cli/arguments.h"
#include "cli/services.h"
#include "lib/handle.h"

#include <malloc.h>
#include <signal.h>
#include <stdarg.h>

#define DEFAULT_MAX_SANDBOXES 100
#define NUMBER_MAX 1000000

int service_enter(char **argv)
{
    (void)argv;
    return 0;
}

int service_fail(struct hushbox_error *error, int code, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(error->message, sizeof(error->message), format, arguments);
    va_end(arguments);
    return code < 0 ? code : -EIO;
}

void wipe_and_free(void *memory)
{
    if (memory)
        explicit_bzero(memory, malloc_usable_size(memory));
    free(memory);
}

bool service_send_line(int fd, const json_t *value)
{
    char *text = json_dumps(value, JSON_COMPACT);
    size_t len = text ? strlen(text) : 0;

    if (text)
        text[len] = '\n';

    bool is_sent = text && fd_write_all(fd, span_make(text, len + 1)) == 0;
    wipe_and_free(text);
    return is_sent;
}

int service_number(struct invocation *invocation, const char *flag, unsigned long *out)
{
    const char *text = argument_of(invocation, flag);
    char *end = NULL;

    if (text && ((*out = strtoul(text, &end, 10)) == 0 || *out > NUMBER_MAX || *end))
        return service_fail(&invocation->error, -EINVAL, "--%s takes a whole number from 1 to %d", flag, NUMBER_MAX);
    return 0;
}

/* So that what can never work is refused now, and not at every request. */
static int try_grant(struct invocation *invocation)
{
    AUTO_HANDLE struct hushbox_spec *trial = NULL;
    char *plan = NULL;
    int r;

    if ((r = hushbox_spec_new(&trial, &invocation->error)) == 0 &&
        (r = hushbox_spec_set_grant(trial, invocation->spec, HUSHBOX_ALL_RULES, &invocation->error)) == 0)
        r = hushbox_spec_describe(trial, &plan, &invocation->error);
    free(plan);
    return r;
}

int service_start(struct invocation *invocation, unsigned resolve_flags, struct service *out)
{
    int r;

    *out = (struct service){ invocation->spec, DEFAULT_MAX_SANDBOXES };
    json_set_alloc_funcs(malloc, wipe_and_free);
    json_object_seed(0);
    signal(SIGPIPE, SIG_IGN);
    fd_raise_limit();
    if ((r = service_number(invocation, "max-sandboxes", &out->max_sandboxes)) < 0 ||
        (r = hushbox_spec_resolve(invocation->spec, HUSHBOX_WIPE_ENVIRONMENT | resolve_flags, &invocation->error)) < 0)
        return r;
    return try_grant(invocation);
}
