#include "backend/jail/cgroup_inherit.h"

#include "base/fd.h"
#include "base/path.h"

#define KNOB_MAX_BYTES (64 * KIB)

/* Of two values of these, the smaller counts. */
#define AMOUNT_KNOBS "memory.max memory.high memory.swap.max memory.swap.high memory.zswap.max cpu.max pids.max"
/* Of these, the innermost group's. Each line is one setting. */
#define OTHER_KNOBS "cpuset.cpus cpuset.mems io.max rdma.max misc.max"

void inherited_limits_free(struct inherited_limits *limits)
{
    strv_free(&limits->controllers);
    strv_free(&limits->settings);
}

static int read_knob(const char *folder, struct span knob, struct buf *out)
{
    char path[PATH_MAX];

    return path_join(path, folder, knob) ? file_read(AT_FDCWD, path, out, KNOB_MAX_BYTES) : -ENAMETOOLONG;
}

/* As against "max", "max 100000", "sev max" or "mlx4_0 hca_handle=max hca_object=max". */
static bool is_limit(struct span line)
{
    struct span first = span_next(&line, ' ');

    if (line.len == 0 || span_is(first, "max"))
        return first.len && !span_is(first, "max");
    while (line.len)
        if (!span_ends(span_next(&line, ' '), "max"))
            return true;
    return false;
}

static void add_setting(struct inherited_limits *limits, struct span knob, struct span line)
{
    char controller[16];

    if (span_copy(span_until(knob, "."), controller, sizeof(controller)) && !strv_has(&limits->controllers, controller))
        strv_add(&limits->controllers, span_of(controller));
    strv_printf(&limits->settings, "%.*s=%.*s", SPAN_ARG(knob), SPAN_ARG(line));
}

int cgroup_inherit_read(const char *left, const char *parent, struct inherited_limits *out, struct error *error)
{
    char above[PATH_MAX];
    int r;

    if (path_within(parent, left) || !path_parent(above, left))
        return 0;
    if ((r = cgroup_inherit_read(above, parent, out, error)) < 0)
        return r;
    FOR_EACH_PART (knob, SPAN(AMOUNT_KNOBS " " OTHER_KNOBS), ' ') {
        AUTO_BUF struct buf text = { 0 };

        if ((r = read_knob(left, knob, &text)) < 0 && r != -ENOENT)
            return error_set(error, r, "read the limit %.*s of %s", SPAN_ARG(knob), left);
        FOR_EACH_PART (line, buf_span(&text), '\n')
            if (is_limit(line))
                add_setting(out, knob, line);
    }
    return out->controllers.failed || out->settings.failed ? error_memory(error) : 0;
}

/* An amount, or a quota and its period as their ratio. "max" is more than any. */
static long double size_of(struct span value)
{
    uint64_t amount, period;

    if (!span_to_number(span_next(&value, ' '), UINT64_MAX, &amount))
        return (long double)UINT64_MAX;
    return (long double)amount / (long double)(span_to_number(value, UINT64_MAX, &period) && period ? period : 1);
}

int cgroup_inherit_apply(const struct inherited_limits *limits, const char *folder, struct error *error)
{
    for (size_t i = 0; i < limits->settings.count; i++) {
        struct span value = span_of(limits->settings.items[i]), knob = span_next(&value, '=');
        AUTO_BUF struct buf present = { 0 };
        char path[PATH_MAX];
        int r = path_join(path, folder, knob) ? read_knob(folder, knob, &present) : -ENAMETOOLONG;

        if (r == 0 && (span_among(knob, OTHER_KNOBS) || size_of(value) < size_of(span_trim(buf_span(&present)))))
            r = file_write(AT_FDCWD, path, value);
        if (r < 0)
            return error_refuse(
                error, "the sandbox would leave your cgroup, and cannot keep to its %.*s (%s); " CGROUP_STAY_CURE,
                SPAN_ARG(knob), strerror(-r));
    }
    return 0;
}
