#include "proto/login_messages.h"

bool login_token_is_valid(struct span text)
{
    for (size_t i = 0; i < text.len; i++)
        if (text.data[i] <= ' ' || text.data[i] > '~')
            return false;
    return text.len && text.len <= LOGIN_TOKEN_MAX_BYTES;
}

static struct span get_token(struct reader *reader)
{
    struct span token = wire_get_blob(reader);

    reader->failed |= token.len && !login_token_is_valid(token);
    return token;
}

static uint32_t get_lifetime(struct reader *reader)
{
    uint32_t seconds = wire_get_u32(reader);

    reader->failed |= seconds > LOGIN_LIFETIME_MAX_SECONDS;
    return seconds;
}

static enum login_step get_step(struct reader *reader)
{
    uint8_t step = wire_get_u8(reader);

    reader->failed |= step >= LOGIN_STEP_COUNT;
    return step;
}

void login_ask_put(struct buf *out, const struct login_ask *ask)
{
    wire_put_u8(out, (uint8_t)ask->step);
    wire_put_blob(out, ask->name);
    wire_put_blob(out, ask->grant.spent);
    for (size_t i = 0; i < TOKEN_COUNT; i++)
        wire_put_blob(out, ask->grant.tokens[i]);
    wire_put_u32(out, ask->grant.lifetime_seconds);
    wire_put_u32(out, ask->grant.refresh_lifetime_seconds);
}

int login_ask_get(struct span body, struct login_ask *out)
{
    struct reader reader = reader_of(body);

    out->step = get_step(&reader);
    out->name = wire_get_blob(&reader);
    out->grant.spent = get_token(&reader);
    for (size_t i = 0; i < TOKEN_COUNT; i++)
        out->grant.tokens[i] = get_token(&reader);
    out->grant.lifetime_seconds = get_lifetime(&reader);
    out->grant.refresh_lifetime_seconds = get_lifetime(&reader);
    return body_end(&reader);
}

void login_answer_put(struct buf *out, const struct login_answer *answer)
{
    wire_put_u8(out, (uint8_t)answer->step);
    wire_put_blob(out, answer->name);
    wire_put_u8(out, answer->is_logged_out);
    wire_put_blob(out, answer->problem);
}

int login_answer_get(struct span body, struct login_answer *out)
{
    struct reader reader = reader_of(body);

    out->step = get_step(&reader);
    out->name = wire_get_blob(&reader);
    out->is_logged_out = wire_get_u8(&reader);
    out->problem = wire_get_blob(&reader);
    return body_end(&reader);
}
