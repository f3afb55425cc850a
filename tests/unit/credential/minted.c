/* Which replies mint a credential, what is taken from them, and how the table and the scrubber keep it. */
#include "base/clock.h"
#include "base/encoding.h"
#include "credential/minted/slots.h"
#include "credential/minted/swap.h"
#include "gateway/scrub/replace.h"
#include "gateway/update.h"
#include "minted_properties.h"
#include "unit.h"

#include <sys/resource.h>

#define TOKEN "q7Zx4Vn9KpL2Rw8Tj3Yh6BmDc5Gf1Qs0"
#define OTHER "Xu3Ea7Nz4JkWv8Hq2Lb6Cy9Pd1Sg5Mf0"
#define SECRET "sk-Tn5Bv8Xc2Zq7Lw4Kj9Hd3Gf6Ps1Ry0"
#define CLAIMS "eyJhbGciOiJIUzI1NiJ9.eyJleHAiOjE3MDAwMDAwMDB9."
#define SIGNED(service) "|authorization:AWS4-HMAC-SHA256 Credential=A/20300101/eu-west-1/" service "/aws4_request, x"
#define JSON "200|content-type:application/json"
#define SMALL "|content-length:100"

static struct spec_secret owner = { .name = "KEY", .placeholder = "sk-hushboxPLACEHOLDERplaceholderP" };
static struct gateway gateway = { .spec = { .secrets = &owner, .secret_count = 1 } };
static const struct strv bound = { (char *[]){ "KEY", NULL }, 1 };

static int set_up(void **state)
{
    return secret_new(SPAN(SECRET), &owner.value) || update_scrubber(&gateway);
}

static int tear_down(void **state)
{
    minted_forget_all();
    replacer_free(TAKE(gateway.scrubber));
    secret_free(TAKE(owner.value));
    return 0;
}

/* `text` is "METHOD TARGET" or a status, and then "|name:value" for each field. */
static void make_head(const char *text, struct http_head *head)
{
    struct span rest = span_of(text), line = span_next(&rest, '|');

    http_head_init(head);
    head->status = (unsigned)strtoul(text, NULL, 10);
    head->method = span_next(&line, ' ');
    head->target = line;
    FOR_EACH_PART (field, rest, '|') {
        struct span name = span_next(&field, ':');

        http_head_add(head, name, field);
    }
}

static struct purpose purpose_for(const char *request)
{
    AUTO_URL_PATH struct url_path path = { 0 };
    AUTO_HEAD struct http_head head;

    make_head(request, &head);
    assert_int_equal(url_path_parse(span_until(head.target, "?"), &path), 0);
    return purpose_of(&head, &path, "api.test");
}

static const struct minted *mint(enum minted_kind kind, const char *label, const char *value, uint64_t expires)
{
    const struct minted *minted;

    assert_int_equal(
        minted_add(&(struct minted){ kind, "KEY", span_of(label), span_of(value), .expires = expires }, &minted), 0);
    return minted;
}

static void note_use(struct hook_call *call, const char *names)
{
    call->used_secret = true;
}

static const struct hook_services services = { .note_use = note_use };

static bool is_swapped(struct http_head *request)
{
    struct hook_call call = { &gateway.spec, &bound, .secret = &owner, .head = request, .gateway = &services };

    minted_swap_in_head(&call);
    return call.used_secret;
}

static void swap_in_body(const char *line, struct buf *body)
{
    struct hook_call call = { &gateway.spec, &bound, .body = body, .gateway = &services };
    struct purpose purpose = purpose_for(line);
    AUTO_URL_PATH struct url_path path = { 0 };
    AUTO_BUF struct buf endpoint = { 0 };
    AUTO_BUF struct buf spent = { 0 };

    assert_int_equal(url_path_parse(span_until(span_of(strchr(line, '/')), "?"), &path), 0);
    purpose_add_endpoint(&endpoint, &path, "api.test");
    minted_swap_in_body(&call, &purpose, buf_span(&endpoint), &spent);
}

static bool is_scrubbed(const char *text)
{
    AUTO_BUF struct buf out = { 0 };

    return replace_whole(gateway.scrubber, span_of(text), &out);
}

/* Writes "[VALUE]" for each placeholder. */
static void reveal(struct span text, struct buf *out)
{
    const struct minted *minted;

    for (size_t at; (minted = minted_find_in(text, &at)); text = span_skip(text, at + minted->placeholder.len))
        buf_printf(out, "%.*s[%.*s]", (int)at, text.data, SPAN_ARG(minted->value));
    buf_add(out, text);
}

static void only_a_reply_that_may_mint_is_read(void **state)
{
    static const struct {
        const char *request, *reply;
        enum reply_reading reading;
    } rows[] = {
        { "POST /oauth/token", "200|content-type:text/html", REPLY_HELD },
        { "POST /a/..//OAuth/%54oken.json;x/", "400", REPLY_HELD },
        { "POST /app/installations/1/access_tokens", "201", REPLY_HELD },
        { "POST /x?grant_type=password", JSON, REPLY_HELD },
        { "GET /jwt/auth.json?service=registry", JSON, REPLY_HELD },
        { "GET /token?service=registry", JSON "|last-modified:now", REPLY_HELD },
        { "GET /token", JSON SMALL "|last-modified:now|pragma:no-cache", REPLY_HELD },
        { "GET /jwt?service=registry", JSON SMALL, REPLY_HELD },
        { "GET /token?service=registry", "206|content-range:bytes 0-9/99", REPLY_UNREADABLE },
        { "POST /x", "200|content-type:application/x-www-form-urlencoded", REPLY_HELD },
        { "POST /auth/x", "200|content-type:application/yaml", REPLY_HELD },
        { "POST /" SIGNED("sts"), "200|content-type:text/xml", REPLY_HELD },
        { "POST /" SIGNED("s3/aws4_request/iam"), "200|content-type:text/xml", REPLY_HELD },
        { "GET /?X-Amz-Credential=A%2F20300101%2Fr%2Fsts%2Faws4_request", "200|content-type:text/xml", REPLY_HELD },
        { "GET /?Action=AssumeRoleWithWebIdentity", "200|content-type:text/xml", REPLY_HELD },
        { "GET /?session" SIGNED("s3express"), "200", REPLY_HELD },
        { "GET /federation/credentials?role_name=a", JSON, REPLY_HELD },
        { "POST /|x-amz-target:AWSCognitoIdentityService.GetCredentialsForIdentity", "200", REPLY_HELD },
        { "POST /v1/authorization-token" SIGNED("codeartifact"), JSON, REPLY_HELD },
        { "POST /v1/messages", JSON SMALL, REPLY_WATCHED },
        { "POST /v1/messages/count_tokens", JSON SMALL, REPLY_WATCHED },
        { "GET /auth/config.json", JSON SMALL, REPLY_WATCHED },
        { "GET /auth", "206|content-type:text/json|content-range:bytes 9-19/99", REPLY_UNREADABLE },
        { "GET /data", "206|content-type:text/json|content-range:bytes 9-19/99", REPLY_PASSED },
        { "POST /auth/chat", "200|content-type:text/event-stream", REPLY_PASSED },
        { "POST /acme/token.git/git-upload-pack", "200|content-type:application/x-git-upload-pack-result",
          REPLY_PASSED },
        { "POST /" SIGNED("ec2") "|content-type:x-www-form-urlencoded", "200|content-type:text/xml", REPLY_PASSED },
        { "POST /bucket/token.bin?uploads" SIGNED("s3"), "200|content-type:application/xml", REPLY_PASSED },
        { "POST /?x_amz_credential=/aws4_request|content-type:x-www-form-urlencoded", "200|content-type:text/xml",
          REPLY_HELD },
        { "POST /access_tokens%3F/x", "200|content-type:image/png", REPLY_HELD },
        { "POST /token/x%2F..", "200|content-type:image/png", REPLY_HELD },
        { "POST /token%20", "200|content-type:image/png", REPLY_HELD },
        { "POST /v1/a@b.test:generateAccessToken?alt=proto", "200|content-type:application/x-protobuf", REPLY_HELD },
        { "POST /v1/accounts:signIn?callback=f", "200|content-type:text/javascript", REPLY_HELD },
        { "GET /token?callback=f", "200|content-type:text/javascript", REPLY_HELD },
        { "GET /repos/acme/app?callback=f", "200|content-type:text/javascript|x-github-request-id:1",
          REPLY_UNREADABLE },
        { "POST /api/login", JSON, REPLY_HELD },
        { "POST /index/refresh", "200|content-type:application/x-ndjson", REPLY_WATCHED },
        { "POST /images/auth-service/push", JSON, REPLY_WATCHED },
        { "GET /bucket/token" SIGNED("s3"), JSON SMALL "|last-modified:then", REPLY_PASSED },
        { "GET /v1/package/asset" SIGNED("codeartifact"), "200|content-type:application/zip", REPLY_PASSED },
        { "GET /repos/acme/app/", JSON "|last-modified:then|x-github-request-id:1", REPLY_WATCHED },
        { "GET /repos/acme/app/contents/a", JSON "|last-modified:then|x-github-request-id:1", REPLY_PASSED },
        { "GET /file", "200|content-type:text/plain", REPLY_PASSED },
    };

    for (size_t i = 0; i < COUNT(rows); i++) {
        struct purpose purpose = purpose_for(rows[i].request);
        AUTO_HEAD struct http_head reply;

        purpose.has_only_aws_keys = strstr(rows[i].request, "|authorization:AWS4");
        make_head(rows[i].reply, &reply);
        check(purpose_choose_reading(&purpose, &reply) == rows[i].reading, "%s", rows[i].request);
    }
}

#define KEYS(secret, session) \
    "<R><C><AccessKeyId>ASIA1</AccessKeyId><SecretAccessKey>" secret "</SecretAccessKey>" session "</C></R>"
#define SESSION(value) "<a:SessionToken x='y'>" value "</a:SessionToken>"
#define AS_IT_IS ""
#define REFUSED NULL

static const char *const bodies[][3] = {
    { "POST /token", "{\"access_token\":\"" TOKEN "\", \"refresh_token\" : \"r\",\"scope\":\"" OTHER "\"}",
      "{\"access_token\":\"[" TOKEN "]\", \"refresh_token\" : \"[r]\",\"scope\":\"" OTHER "\"}" },
    { "POST /token", BYTE_ORDER_MARK "\r\n{\"a\":[{\"\\u0069dToken\":\"a\\/" TOKEN "\"}],\"b\":{\"token\":\"x\"}}",
      BYTE_ORDER_MARK "\r\n{\"a\":[{\"\\u0069dToken\":\"[a/" TOKEN "]\"}],\"b\":{\"token\":\"x\"}}" },
    { "POST /token", "a=1&access%5Ftoken=" TOKEN "%3D&b\n", "a=1&access%5Ftoken=[" TOKEN "=]&b\n" },
    { "POST /token", "<OAuth><access_token><![CDATA[" TOKEN "]]></access_token></OAuth>",
      "<OAuth><access_token><![CDATA[[" TOKEN "]]]></access_token></OAuth>" },
    { "GET /token?service=a", "{\"a\":1,\"token\":\"" CLAIMS TOKEN "\"}",
      "{\"a\":1,\"token\":\"[" CLAIMS TOKEN "]\"}" },
    { "GET /x", "{\"access_token\":\"" TOKEN "\",\"expires_in\":9}",
      "{\"access_token\":\"[" TOKEN "]\",\"expires_in\":9}" },
    { "POST /" SIGNED("sts"), KEYS(TOKEN "&#43;", SESSION(OTHER)), KEYS("[" TOKEN "+]", SESSION("[" OTHER "]")) },
    { "POST /" SIGNED("cognito-identity"), "{\"C\":{\"SessionToken\":\"a\",\"SecretKey\":\"b\",\"AccessKeyId\":\"c\"}}",
      "{\"C\":{\"SessionToken\":\"[a]\",\"SecretKey\":\"[b]\",\"AccessKeyId\":\"c\"}}" },
    { "POST /" SIGNED("codeartifact"), "{\"authorizationToken\":\"" TOKEN "\"}",
      "{\"authorizationToken\":\"[" TOKEN "]\"}" },
    { "POST /api/oauth/cli/create_api_key", "{\"raw_key\":\"" TOKEN "\"}", "{\"raw_key\":\"[" TOKEN "]\"}" },
    { "GET /v2/token", "{\"user\":1,\"token\":\"" TOKEN "\"}", "{\"user\":1,\"token\":\"[" TOKEN "]\"}" },
    { "POST /token", "access_token=17|" TOKEN, "access_token=[17|" TOKEN "]" },
    { "GET /repos/acme/app", "{\"temp_clone_token\":\"" TOKEN "\"}", "{\"temp_clone_token\":\"\"}" },

    { "POST /token", "{\"access_token\":\"" SECRET "\",\"refresh_token\":null,\"id_token\":\"\"}", AS_IT_IS },
    { "POST /token", "the refresh_token has expired", AS_IT_IS },
    { "GET /auth-token", "{\"name\":\"auth-token\",\"token\":\"" TOKEN "\"}", AS_IT_IS },
    { "GET /x", "{\"access_token\":\"" TOKEN "\"}", AS_IT_IS },
    { "POST /x", "{\"token\":\"" TOKEN "\",\"a\":{\"access_token\":\"" TOKEN "\"}}", AS_IT_IS },
    { "GET /login", "<html><script>csrf_token = '" TOKEN "'</script>", AS_IT_IS },
    { "GET /auth/client.py/raw", "url = base + '?v=2&access_token=' + token\nfetch(url)\n", AS_IT_IS },
    { "GET /acme/auth-service/Makefile", "TOKEN=none\nall: build\n", AS_IT_IS },
    { "GET /acme/auth-service/jobs/1/log", "[12:00] Fix the token's parser " TOKEN "\n", AS_IT_IS },

    { "POST /token", "access_token: " TOKEN "\n", REFUSED },
    { "POST /token", "f({\"access_token\":\"" TOKEN "\"})", REFUSED },
    { "POST /token", "f({\"state\":\"&access_token=decoy&\",\"access_token\":\"" TOKEN "\"})", REFUSED },
    { "GET /token?callback=f", "f({\"access_token\":\"" TOKEN "\"})", REFUSED },
    { "POST /token", "<pre>{&quot;access_token&quot;: &quot;" TOKEN "&quot;}</pre>", REFUSED },
    { "POST /token", "\n\x20\x01" TOKEN, REFUSED },
    { "POST /token", "{\"a\":NaN,\"access_token\":\"" TOKEN "\"}", REFUSED },
    { "POST /" SIGNED("iam"), KEYS(TOKEN, ""), REFUSED },
    { "POST /" SIGNED("iam"), "<R><ServicePassword>" TOKEN "</ServicePassword></R>", REFUSED },
    { "POST /" SIGNED("sts"), KEYS(TOKEN, SESSION(OTHER)) KEYS(OTHER, ""), REFUSED },
};

static void tokens_are_taken_and_other_bytes_stay(void **state)
{
    for (size_t i = 0; i < COUNT(bodies); i++) {
        struct purpose purpose = purpose_for(bodies[i][0]);
        AUTO_BUF struct buf out = { 0 };
        AUTO_BUF struct buf shown = { 0 };
        const char *reason =
            capture_body(&(struct capture_job){ &gateway.spec, "KEY", &purpose }, span_of(bodies[i][1]), &out);

        check(!reason == !!bodies[i][2], "%s: %s", bodies[i][1], reason ? reason : "passed");
        reveal(buf_span(&out), &shown);
        if (!reason)
            assert_holds(&shown, span_of(bodies[i][bodies[i][2][0] ? 2 : 1]));
    }
}

static void one_reply_mints_only_so_much(void **state)
{
    struct purpose purpose = purpose_for("POST /token");
    AUTO_BUF struct buf text = { 0 };
    AUTO_BUF struct buf out = { 0 };

    for (int i = 0; i < 256; i++)
        buf_add_string(&text, "token=" TOKEN "&");
    assert_null(capture_body(&(struct capture_job){ &gateway.spec, "KEY", &purpose }, buf_span(&text), &out));
    buf_add_string(&text, "token=" TOKEN);
    assert_non_null(capture_body(&(struct capture_job){ &gateway.spec, "KEY", &purpose }, buf_span(&text), &out));
}

static void damaged_replies_keep_the_properties(void **state)
{
    static const char signs[] = "{}[]\",:\\<>/&=%;_ u0";
    unsigned seed = 1;

    minted_forget_all();
    for (int round = 0; round < 10000; round++) {
        AUTO_BUF struct buf text = { 0 };

        buf_add_string(&text, bodies[(size_t)rand_r(&seed) % COUNT(bodies)][1]);
        for (int edits = rand_r(&seed) % 3; edits; edits--)
            text.memory[(size_t)rand_r(&seed) % buf_len(&text)] = signs[(size_t)rand_r(&seed) % sizeof(signs)];
        check(properties_hold(buf_span(&text), (uint8_t)rand_r(&seed)), "%s", buf_string(&text));
    }
}

static void a_head_loses_its_hidden_cookies_and_redirected_tokens(void **state)
{
    static const char *const rows[][2] = {
        { "302|Set-Cookie:a=" TOKEN "; Path=/;httponly ", "a=[" TOKEN "]; Path=/;httponly " },
        { "302|set-cookie:a = \"b=c\" ; HttpOnly=1", "a = \"[b=c]\" ; HttpOnly=1" },
        { "302|set-cookie:a=" TOKEN "; Path=/HttpOnly" },
        { "302|set-cookie:a=; HttpOnly" },
        { "302|location:/a?b=c#state=1&access_token=" TOKEN, "/a?b=c#state=1&access_token=[" TOKEN "]" },
        { "302|location:/a?access_token=" TOKEN "&token_type=b", "/a?access_token=[" TOKEN "]&token_type=b" },
        { "302|location:https://files.test/a?access_token=" TOKEN "&token=" OTHER },
    };
    struct purpose purpose = purpose_for("GET /x");

    for (size_t i = 0; i < COUNT(rows); i++) {
        AUTO_HEAD struct http_head reply;
        AUTO_BUF struct buf shown = { 0 };

        make_head(rows[i][0], &reply);
        assert_null(capture_head(&(struct capture_job){ &gateway.spec, "KEY", &purpose }, &reply, "api.test"));
        reveal(reply.fields[0].value, &shown);
        assert_holds(&shown, span_of(rows[i][1] ? rows[i][1] : strchr(rows[i][0], ':') + 1));
    }
}

static void an_ecr_token_stays_a_login_and_an_aws_key_is_never_sent(void **state)
{
    struct purpose purpose = purpose_for("POST /" SIGNED("ecr"));
    struct capture_job job = { &gateway.spec, "KEY", &purpose };
    AUTO_BUF struct buf login = { 0 };
    AUTO_BUF struct buf text = { 0 };
    AUTO_BUF struct buf out = { 0 };
    AUTO_HEAD struct http_head request;
    struct minted_aws_key key;

    base64_encode(&login, SPAN("AWS:" TOKEN));
    buf_printf(&text, "{\"a\":[{\"authorizationToken\":\"%s\"}]}", buf_string(&login));
    assert_null(capture_body(&job, buf_span(&text), &out));
    assert_false(span_contains(buf_span(&out), buf_span(&login)));
    buf_clear(&text);
    buf_printf(&text, "GET /|authorization:Basic %.*s", (int)buf_len(&login), buf_string(&out) + 29);
    make_head(buf_string(&text), &request);
    assert_true(is_swapped(&request));
    assert_holds(&login, span_skip(request.fields[0].value, strlen("Basic ")));

    assert_null(capture_body(&job, SPAN(KEYS(TOKEN, SESSION(OTHER))), &out));
    assert_true(minted_find_aws_key(SPAN("ASIA1"), &bound, &key));
    assert_false(minted_find_aws_key(SPAN("ASIA1"), &(struct strv){ 0 }, &key));
    assert_true(span_is(key.secret, TOKEN) && span_is(key.session_token, OTHER));
    request.fields[0].value = key.secret_placeholder;
    assert_true(minted_is_mentioned(&owner, &request) && !is_swapped(&request));
    minted_revoke("KEY");
    assert_false(minted_find_aws_key(SPAN("ASIA1"), &bound, &key));
    assert_true(is_scrubbed(TOKEN));
}

static void a_body_takes_a_token_only_back_to_its_issuer(void **state)
{
    static const struct {
        const char *request;
        bool is_swapped;
    } rows[] = {
        { "POST /realms/acme/grant/", true },
        { "POST /realms/acme/revoke", true },
        { "POST /realms/acme/grant/introspect", true },
        { "POST /api/oauth2/v2.0/token", true },
        { "POST /realms/acme/notes?grant_type=x", false },
        { "POST /upload/bucket?grant_type=x", false },
        { "POST /storage/v1/object/public/token", false },
        { "POST /realms/acme/notes%3Fa-token", false },
    };
    struct minted wanted = { MINTED_TOKEN, "KEY", SPAN(""), SPAN(TOKEN),
                             .endpoint = SPAN("api.test/realms/acme/grant") };
    const struct minted *minted;

    assert_int_equal(minted_add(&wanted, &minted), 0);
    for (size_t i = 0; i < COUNT(rows); i++) {
        AUTO_BUF struct buf body = { 0 };

        buf_printf(&body, "grant_type=x&token=%.*s", SPAN_ARG(minted->placeholder));
        swap_in_body(rows[i].request, &body);
        check(span_contains(buf_span(&body), SPAN(TOKEN)) == rows[i].is_swapped, "%s", rows[i].request);
    }
}

static void a_jwt_keeps_its_claims_and_only_its_signature_is_scrubbed(void **state)
{
    const struct minted *minted = mint(MINTED_TOKEN, "", CLAIMS TOKEN, 0);
    AUTO_BUF struct buf out = { 0 };

    assert_true(span_starts(minted->placeholder, CLAIMS MINTED_MARK) && minted->placeholder.len == minted->value.len);
    assert_int_equal(jwt_expiry(minted->placeholder), 1700000000);
    assert_true(replace_whole(gateway.scrubber, minted->value, &out));
    assert_holds(&out, minted->placeholder);
    assert_false(is_scrubbed(CLAIMS OTHER));
}

static void times_are_read_in_every_form(void **state)
{
    static const char *const rows[] = { "1709251200",
                                        "1709251200123",
                                        "1.7092512E9",
                                        "2024-03-01T00:00:00Z",
                                        "2024-02-29T19:00:00.5-05:00",
                                        "2024-03-01 05:30:00+05:30" };

    for (size_t i = 0; i < COUNT(rows); i++)
        check(expiry_at(span_of(rows[i])) == 1709251200, "%s", rows[i]);
    assert_int_equal(expiry_at(SPAN("2024-13-01T00:00:00Z")) | expiry_at(SPAN("nan")) | expiry_at(SPAN("")), 0);
}

struct numbered {
    char text[41];
};

static struct numbered numbered(unsigned seed)
{
    struct numbered value = { 0 };

    for (size_t i = 0; i + 1 < sizeof(value.text); i++)
        value.text[i] = base64_digit((unsigned)rand_r(&seed) % 62, false);
    return value;
}

static void what_has_expired_or_was_never_sent_back_makes_room(void **state)
{
    uint64_t now = clock_wall_ms() / 1000;
    struct minted wanted = { MINTED_TOKEN, "KEY", SPAN(""), .expires = now + 3600 };
    const struct minted *minted;
    unsigned count = 0;
    int r = 0;

    minted_note_use(mint(MINTED_COOKIE, "fresh", TOKEN, 0));
    mint(MINTED_COOKIE, "session", OTHER, 0);
    for (unsigned i = 0; i < 2100; i++) {
        mint(MINTED_COOKIE, "fresh", numbered(10000 + i).text, 0);
        mint(MINTED_TOKEN, "", numbered(20000 + i).text, now - 1);
    }
    assert_true(is_scrubbed(TOKEN) && is_scrubbed(OTHER) && is_scrubbed(numbered(12099).text));
    assert_false(is_scrubbed(numbered(10000).text) || is_scrubbed(numbered(20000).text));

    for (; r == 0; count++) {
        struct numbered value = numbered(count);

        wanted.value = span_of(value.text);
        r = minted_add(&wanted, &minted);
    }
    assert_true(r == -EAGAIN || (r == -ENOSPC && count == 1 + LIMIT_MINTED_TOKENS_BYTES / SLOT_BYTES));
    assert_int_equal(r == -ENOSPC ? update_scrubber(&gateway) : 0, 0);
    for (unsigned i = 0; i + 1 < count; i++)
        assert_true(is_scrubbed(numbered(i).text));
    if (r == -ENOSPC)
        mint(MINTED_COOKIE, "fresh", numbered(30000).text, 0);
}

static void a_day_of_roles_that_have_not_expired_fits(void **state)
{
    struct rlimit limit;
    struct minted_aws_key key;

    assert_int_equal(getrlimit(RLIMIT_MEMLOCK, &limit), 0);
    if (limit.rlim_cur < 4 * MIB)
        skip();
    for (unsigned minute = 0; minute < 24 * 60; minute++) {
        AUTO_BUF struct buf session = { 0 };

        for (unsigned i = 1; i < 25; i++)
            buf_add_string(&session, numbered(100 * minute + i).text);
        mint(MINTED_AWS_SECRET, numbered(minute).text, numbered(100 * minute + 99).text, 0);
        mint(MINTED_AWS_SESSION, numbered(minute).text, buf_string(&session), 0);
    }
    assert_true(minted_find_aws_key(span_of(numbered(0).text), &bound, &key) && span_is(key.secret, numbered(99).text));
    assert_true(is_scrubbed(numbered(99).text) && is_scrubbed(numbered(20).text) && !is_scrubbed(numbered(50).text));
}

static void slots_hold_values_of_any_length_apart(void **state)
{
    static char bytes[SLOTS_VALUE_MAX_BYTES];
    struct span kept[8] = { 0 };
    unsigned seed = 1;

    for (size_t round = 0; round < 2000; round++) {
        size_t i = round < 1992 ? (size_t)rand_r(&seed) % COUNT(kept) : round % COUNT(kept);
        size_t len = round ? 1 + (size_t)rand_r(&seed) % 3000 : sizeof(bytes);

        memset(bytes, 'a' + (int)i, sizeof(bytes));
        if (kept[i].len) {
            assert_memory_equal(kept[i].data, bytes, kept[i].len);
            slots_wipe(kept[i]);
        }
        if (round < 1992)
            assert_int_equal(slots_keep(span_make(bytes, len), &kept[i]), 0);
    }
}

/* The scrubber has only the plain value, and works the digits out. */
static void a_minted_value_is_found_in_base64_and_hex(void **state)
{
    const struct minted *minted = mint(MINTED_TOKEN, "", TOKEN "~~~~" OTHER, 0);

    for (size_t form = 0; form < 8; form++) {
        struct buf texts[3] = { 0 };

        for (size_t i = 0; i < 2; i++) {
            AUTO_BUF struct buf plain = { 0 };

            buf_printf(&plain, "%.*s%.*s!", (int)form % 3, "ab", SPAN_ARG(i ? minted->placeholder : minted->value));
            if (form < 6)
                base64_encode(&texts[i], buf_span(&plain));
            for (char *at = texts[i].memory; form >= 3 && at && (at = strpbrk(at, "+/"));)
                *at = *at == '+' ? '-' : '_';
            for (size_t at = 0; form >= 6 && at < buf_len(&plain); at++)
                buf_printf(&texts[i], form == 6 ? "%02x" : "%02X", buf_string(&plain)[at]);
        }
        assert_true(replace_whole(gateway.scrubber, buf_span(&texts[0]), &texts[2]));
        assert_holds(&texts[2], buf_span(&texts[1]));
        for (size_t i = 0; i < COUNT(texts); i++)
            buf_free(&texts[i]);
    }
}

static void a_minted_value_harms_no_other_text(void **state)
{
    AUTO(replace_stream_free) struct replace_stream stream = { gateway.scrubber };
    AUTO_BUF struct buf token = { 0 };
    AUTO_BUF struct buf out = { 0 };

    mint(MINTED_COOKIE, "user", "a-rather-long-user-name", 0);
    mint(MINTED_TOKEN, "", "17|" OTHER "+/=", 0);
    buf_printf(&token, TOKEN "%s%s%s", numbered(1).text, numbered(2).text, numbered(3).text);
    mint(MINTED_TOKEN, "", buf_string(&token), 0);
    assert_true(is_scrubbed(OTHER) && is_scrubbed(numbered(2).text));
    assert_false(is_scrubbed("a-rather-long-user-name") || is_scrubbed(TOKEN "and another token's rest"));
    assert_true(replacer_keeps_length(gateway.scrubber));
    replace_feed(&stream, SPAN("{\"a\":\"b\"}"), &out);
    assert_holds(&out, SPAN("{\"a\":\"b\"}"));
}

/* The guest has had OTHER minted with each guess after it, and now has OTHER echoed just before the value. */
static void a_chosen_token_tests_no_guess_at_an_older_value(void **state)
{
    static const char *const values[] = { SECRET, TOKEN };

    for (size_t i = 0; i < 2 * COUNT(values); i++) {
        const char *value = values[i / 2];
        AUTO_BUF struct buf text = { 0 };
        AUTO_BUF struct buf out = { 0 };
        AUTO_BUF struct buf expected = { 0 };

        minted_forget_all();
        assert_int_equal(update_scrubber(&gateway), 0);
        buf_add(&expected, mint(MINTED_TOKEN, "", TOKEN, 0)->placeholder);
        buf_printf(&text, "%.15s%c", OTHER, i % 2 ? value[0] : '0');
        mint(MINTED_TOKEN, "", buf_string(&text), 0);
        buf_truncate(&text, 15);
        buf_add_string(&text, value);
        assert_true(replace_whole(gateway.scrubber, buf_span(&text), &out));
        assert_true(span_equal(span_head(buf_span(&out), 15), span_head(SPAN(OTHER), 15)));
        assert_string_equal(buf_string(&out) + 15, i < 2 ? owner.placeholder : buf_string(&expected));
    }
}

/* Here the guest's value is the older, and ends in the start that the next token happens to have. */
static void a_chosen_token_hides_no_newer_value_from_the_scrubber(void **state)
{
    AUTO_BUF struct buf out = { 0 };

    mint(MINTED_TOKEN, "", OTHER "q7", 0);
    mint(MINTED_TOKEN, "", TOKEN, 0);
    assert_true(replace_whole(gateway.scrubber, SPAN(OTHER TOKEN), &out));
    for (size_t at = 0; at + 4 <= strlen(TOKEN); at++)
        assert_false(span_contains(buf_span(&out), span_make(&TOKEN[at], 4)));
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(only_a_reply_that_may_mint_is_read),
        TEST(tokens_are_taken_and_other_bytes_stay),
        TEST(one_reply_mints_only_so_much),
        TEST(damaged_replies_keep_the_properties),
        TEST(a_head_loses_its_hidden_cookies_and_redirected_tokens),
        TEST(an_ecr_token_stays_a_login_and_an_aws_key_is_never_sent),
        TEST(a_body_takes_a_token_only_back_to_its_issuer),
        TEST(a_jwt_keeps_its_claims_and_only_its_signature_is_scrubbed),
        TEST(times_are_read_in_every_form),
        TEST(what_has_expired_or_was_never_sent_back_makes_room),
        TEST(a_day_of_roles_that_have_not_expired_fits),
        TEST(slots_hold_values_of_any_length_apart),
        TEST(a_minted_value_is_found_in_base64_and_hex),
        TEST(a_minted_value_harms_no_other_text),
        TEST(a_chosen_token_tests_no_guess_at_an_older_value),
        TEST(a_chosen_token_hides_no_newer_value_from_the_scrubber),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
