#include "base/error.h"

#include "base/text.h"

#include <stdarg.h>
#include <stdio.h>

void error_format(struct error *error, int explained_code, const char *format, ...)
{
    char text[ERROR_MAX_BYTES - 128], whole[ERROR_MAX_BYTES];
    va_list arguments;

    if (!error)
        return;
    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);

    const char *cure = strstr(text, "; ");
    if (explained_code)
        snprintf(whole, sizeof(whole), "cannot %.*s: %s%s", (int)(cure ? (size_t)(cure - text) : strlen(text)), text,
                 strerror(-explained_code), cure ? cure : "");
    text_plain(span_of(explained_code ? whole : text), error->message, sizeof(error->message));
}

void error_format_before(struct error *error, const char *format, ...)
{
    char context[ERROR_MAX_BYTES / 2], whole[2 * ERROR_MAX_BYTES];
    va_list arguments;

    if (!error)
        return;
    va_start(arguments, format);
    vsnprintf(context, sizeof(context), format, arguments);
    va_end(arguments);
    snprintf(whole, sizeof(whole), "%s: %s", context, error->message);
    text_plain(span_of(whole), error->message, sizeof(error->message));
}
