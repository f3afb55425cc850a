#include "keeper/doctor.h"

#include "backend/keeper.h"
#include "backend/view_server.h"
#include "base/fd.h"
#include "keeper/gateway_link.h"
#include "proto/control.h"

struct check {
    const char *backend, *name;
    bool essential;
};

static void record(struct buf *out, struct check check, bool works, const char *detail)
{
    control_check_put(out, &(struct control_check){ span_of(check.backend), span_of(check.name), check.essential, works,
                                                    span_of(detail) });
}

static int await_hello(const struct guest *guest, struct error *error)
{
    AUTO_BUF struct buf bytes = { 0 };
    struct frame frame;

    if (frame_read(guest->channel_fd, sizeof(uint32_t), &bytes, &frame) < 0 || frame.type != FRAME_HELLO)
        return error_refuse(error, "the agent does not answer; install hushbox again");
    return 0;
}

static bool try_start(const struct backend_keeper *backend, struct guest *guest, struct error *error)
{
    return backend->plan(guest, false, error) == 0 && backend->start(guest, error) == 0 &&
           backend->await_start(guest, error) == 0 && await_hello(guest, error) == 0;
}

/* Any folder will do, as the guest reads nothing. */
static void check_view(const char *part, const struct backend_keeper *backend, struct buf *out)
{
    const struct spec spec = { .workspace = "/tmp", .workspace_mode = WORKSPACE_READ_ONLY };
    struct error error = { "" };
    struct guest guest;

    guest_init(&guest, &spec);
    bool works = view_server_check_device(&error) == 0 && try_start(backend, &guest, &error);
    record(out, (struct check){ part, "view", false }, works, works ? "serves the shared folders" : error.message);
    guest_destroy(&guest, backend);
    guest_free(&guest);
}

static void check_backend(const char *part, const struct backend_keeper *backend, const struct spec *spec,
                          struct buf *out)
{
    /* It shares nothing, and so needs no file view. */
    const struct spec bare = { 0 };
    struct error error = { "" };
    struct guest guest;

    guest_init(&guest, &bare);
    bool starts = try_start(backend, &guest, &error);
    record(out, (struct check){ part, "sandbox", true }, starts, starts ? "starts here" : error.message);
    if (starts) {
        int refusal = guest.capture.redirect_errno;

        error_format(&error, 0,
                     "the kernel refuses nftables (%s), so the gateway is an explicit proxy and UDP rules are "
                     "refused; load the modules nft_redir and nft_chain_nat",
                     strerror(refusal));
        record(out, (struct check){ part, "capture", false }, !refusal,
               refusal ? error.message : "transparent, for every client");
    }
    guest_destroy(&guest, backend);
    guest_free(&guest);
    if (starts)
        check_view(part, backend, out);
    for (enum feature feature = 0; feature < FEATURE_COUNT; feature++) {
        const char *name = option_table[backend_feature_option(feature)].name;
        bool works = backend->probe(spec, feature, &error) == 0;

        record(out, (struct check){ part, name, false }, works, works ? "can be limited" : error.message);
    }
}

struct reporter {
    const char *part;
    struct buf *out;
};

static void report(void *context, const char *name, bool works, const char *detail)
{
    const struct reporter *reporter = context;

    record(reporter->out, (struct check){ reporter->part, name, false }, works, detail);
}

static void check_gateway(struct spec *spec, struct buf *out)
{
    struct gateway_link link = GATEWAY_LINK_INIT;
    AUTO_MESSAGE struct message trust = { 0 };
    struct error error = { "" };

    bool starts =
        gateway_link_start(&link, spec, -1, &error) == 0 && gateway_link_await_trust(&link, &trust, &error) == 0;
    gateway_link_end(&link);
    record(out, (struct check){ "gateway", "tls", true }, starts,
           starts ? "starts confined, makes a CA and finds the public roots" : error.message);
}

int keeper_doctor(int control_fd, struct spec *spec, struct error *error)
{
    AUTO_BUF struct buf out = { 0 };

    for (size_t i = 0; backend_at(i); i++) {
        const struct backend_keeper *backend = backend_keeper_of(backend_at(i));

        if (backend->check)
            backend->check(spec, report, &(struct reporter){ backend_at(i)->name, &out });
        else if (backend->probe && backend->await_start)
            check_backend(backend_at(i)->name, backend, spec, &out);
    }
    check_gateway(spec, &out);
    return out.failed ? error_memory(error) : message_send(control_fd, CONTROL_CHECKS, buf_span(&out), NULL, 0);
}
