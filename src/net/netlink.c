#include "net/netlink.h"

#include <endian.h>
#include <sys/socket.h>

#define REPLY_MAX_BYTES 8192

static size_t aligned(size_t len)
{
    return (len + 3) & ~(size_t)3;
}

void netlink_batch_free(struct netlink_batch *batch)
{
    buf_free(&batch->bytes);
}

static void patch(struct netlink_batch *batch, size_t at, const void *value, size_t size)
{
    if (!batch->bytes.failed)
        memcpy(batch->bytes.memory + batch->bytes.start + at, value, size);
}

static void add(struct netlink_batch *batch, struct span bytes)
{
    buf_add(&batch->bytes, bytes);
    buf_add(&batch->bytes, span_make("\0\0\0", aligned(bytes.len) - bytes.len));

    uint32_t len = (uint32_t)(buf_len(&batch->bytes) - batch->message_at);
    patch(batch, batch->message_at, &len, sizeof(len));
}

void netlink_begin(struct netlink_batch *batch, uint16_t type, uint16_t flags, struct span header)
{
    struct nlmsghdr message = { .nlmsg_type = type, .nlmsg_flags = NLM_F_REQUEST | flags };

    batch->message_at = buf_len(&batch->bytes);
    add(batch, span_make(&message, sizeof(message)));
    add(batch, header);
}

void netlink_put(struct netlink_batch *batch, uint16_t type, struct span value)
{
    struct nlattr attribute = { .nla_len = (uint16_t)(sizeof(attribute) + value.len), .nla_type = type };

    add(batch, span_make(&attribute, sizeof(attribute)));
    add(batch, value);
}

void netlink_put_string(struct netlink_batch *batch, uint16_t type, const char *value)
{
    netlink_put(batch, type, span_make(value, strlen(value) + 1));
}

void netlink_put_be32(struct netlink_batch *batch, uint16_t type, uint32_t value)
{
    netlink_put(batch, type, span_make(&(uint32_t){ htobe32(value) }, sizeof(value)));
}

void netlink_nest(struct netlink_batch *batch, uint16_t type)
{
    if (batch->nest_count == NETLINK_MAX_NESTS)
        batch->bytes.failed = true;
    else
        batch->nests[batch->nest_count++] = buf_len(&batch->bytes);
    netlink_put(batch, type | NLA_F_NESTED, SPAN(""));
}

void netlink_end_nest(struct netlink_batch *batch)
{
    size_t at = batch->nest_count ? batch->nests[--batch->nest_count] : 0;
    uint16_t len = (uint16_t)(buf_len(&batch->bytes) - at);

    patch(batch, at, &len, sizeof(len));
}

int netlink_exchange(int fd, const struct netlink_batch *batch, struct buf *reply)
{
    union {
        struct nlmsghdr header;
        char bytes[REPLY_MAX_BYTES];
    } answer;
    int first_error = 0;

    if (batch->bytes.failed)
        return -ENOMEM;
    if (send(fd, buf_string(&batch->bytes), buf_len(&batch->bytes), 0) < 0)
        return -errno;
    /* The kernel does the work inside send(), so its answers are already waiting. */
    for (ssize_t n; (n = recv(fd, &answer, sizeof(answer), MSG_DONTWAIT)) >= (ssize_t)sizeof(answer.header);) {
        struct span body = span_skip(span_make(answer.bytes, MIN((size_t)n, answer.header.nlmsg_len)), NLMSG_HDRLEN);

        if (answer.header.nlmsg_type == NLMSG_ERROR && first_error == 0 && body.len >= sizeof(first_error))
            memcpy(&first_error, body.data, sizeof(first_error));
        else if (answer.header.nlmsg_type != NLMSG_ERROR && reply && buf_len(reply) == 0)
            buf_add(reply, body);
    }
    return first_error;
}

struct span netlink_find(struct span attributes, uint16_t type)
{
    struct nlattr attribute;

    while (attributes.len >= sizeof(attribute)) {
        memcpy(&attribute, attributes.data, sizeof(attribute));
        if (attribute.nla_len < sizeof(attribute))
            break;
        if ((attribute.nla_type & NLA_TYPE_MASK) == type)
            return span_skip(span_head(attributes, attribute.nla_len), sizeof(attribute));
        attributes = span_skip(attributes, aligned(attribute.nla_len));
    }
    return SPAN("");
}
