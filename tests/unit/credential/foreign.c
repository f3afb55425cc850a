/* --on-foreign's stage, called as the gateway calls it; and the secrets that are refused at the start. */
#include "base/encoding.h"
#include "base/wire.h"
#include "credential/foreign/known.h"
#include "lib/fixture.h"

#define REQUIRE(condition) assert_true(condition)
#include "foreign_properties.h"

#define RANDOM "Zx81Qw7Er5Ty3Ui9Op2As4Df"
#define GIVEN "Gv71Hb6Nj5Mk4Lp3Oi2Uy1Tr"
#define STALE "ghp_hushboxA1b2C3d4E5f6G7h8I9"

extern const struct credential_hooks foreign_hooks;

static struct hushbox_spec *handle;
static struct buf said;
static bool is_filtered;

static void filter_body(struct hook_call *call, bool changes_length)
{
    assert_false(changes_length);
    is_filtered = true;
}

static void notice(struct hook_call *call, const char *text)
{
    buf_add_string(&said, text);
}

static void tell_given(void)
{
    const struct siphash_key key = { 1, 2 };
    AUTO_BUF struct buf message = { 0 };

    wire_put_u64(&message, key.low);
    wire_put_u64(&message, key.high);
    given_add_spec(&message, &key, &handle->spec);
    assert_false(span_contains(buf_span(&message), SPAN(GIVEN)));
    foreign_take_given(buf_span(&message));
}

static int set_up(void **state)
{
    if (caller_set_up(state) < 0 || setenv("KEY", SECRET_VALUE, 1) < 0 || setenv("FAR", "far-" SECRET_VALUE, 1) < 0 ||
        setenv("FILE", "\xef\xbb\xbf[a]\r\nkey = Mn1Bv2Cx3Zl4Kj5Hg\r\n{\"t\": \"Js1On2Js3On4+/Js5==\"}", 1) < 0)
        return -1;
    handle = resolved_with("secret=KEY@api.test/v1/*,auth.test; secret-in=KEY=header:X-Door; secret=FAR@far.test; "
                           "mount-secret=FILE; env=A=" GIVEN "; env=USER=ann; env=MODE=production; "
                           "env=INDEX=https://bob:p%40ss1Wd2Qe3Rt4@api.test/simple; env=ID=Id9Id8Id7Id6Id5Id4");
    free(handle->spec.secrets[0].placeholder);
    handle->spec.secrets[0].placeholder = strdup(OURS);
    tell_given();
    return 0;
}

static int tear_down(void **state)
{
    hushbox_spec_free(handle);
    buf_free(&said);
    return caller_tear_down(state);
}

/* Each line is "name: value". What follows "Basic !" is put into base64. */
static void add_fields(struct http_head *head, const char *lines)
{
    FOR_EACH_PART (line, span_of(lines), '\n') {
        AUTO_BUF struct buf login = { 0 };
        struct span value = line, name = span_next(&value, ':');

        value = span_trim(value);
        if (span_eat(&value, "Basic !")) {
            buf_add_string(&login, "Basic ");
            base64_encode(&login, value);
            value = http_head_keep(head, &login);
        }
        http_head_add(head, name, value);
    }
}

struct errand {
    const char *fields, *host, *method, *target;
    uint16_t port;
    bool is_unbound, uses_secret;
    unsigned status; /* of the reply, if there is one */
    const char *reply_fields, *reply_body;
};

static void take_reply(struct hook_call *call, const struct errand *errand)
{
    AUTO_HEAD struct http_head head;
    AUTO_BUF struct buf out = { 0 };

    http_head_init(&head);
    add_fields(&head, errand->reply_fields);
    head.status = errand->status;
    call->head = &head;
    call->has_body = errand->reply_body;
    is_filtered = false;
    assert_int_equal(foreign_hooks.reply(call), HOOK_PASS);
    call->head = NULL;
    call->query = NULL;
    if (!is_filtered)
        return;
    for (struct span rest = span_of(errand->reply_body); rest.len; rest = span_skip(rest, 7))
        assert_int_equal(foreign_hooks.pass_body(call, true, span_head(rest, 7), false, &out), HOOK_PASS);
    assert_int_equal(foreign_hooks.pass_body(call, true, SPAN(""), true, &out), HOOK_PASS);
    assert_holds(&out, span_of(errand->reply_body));
}

static bool passes(struct errand errand)
{
    static const struct hook_services services = { .filter_body = filter_body, .notice = notice };
    const struct strv none = { 0 }, key = { (char *[]){ "KEY", NULL }, 1 };
    const struct query query = { .name = errand.host ? errand.host : "api.test",
                                 .port = errand.port ? errand.port : 443 };
    AUTO_HEAD struct http_head head;
    struct hook_call call = { .spec = &handle->spec,
                              .bound = errand.is_unbound ? &none : &key,
                              .used = errand.uses_secret ? &key : &none,
                              .query = &query,
                              .head = &head,
                              .is_tls = query.port != 80,
                              .gateway = &services };

    http_head_init(&head);
    head.method = span_of(errand.method ? errand.method : "GET");
    head.target = span_of(errand.target ? errand.target : "/v1/");
    add_fields(&head, errand.fields);
    buf_clear(&said);

    bool has_passed = foreign_hooks.request(&call) == HOOK_PASS;
    if (!has_passed)
        buf_add_string(&said, call.reason);
    else if (errand.status)
        take_reply(&call, &errand);
    if (call.state)
        foreign_hooks.free_state(call.state);
    return has_passed;
}

#define PASSES(...) passes((struct errand){ __VA_ARGS__ })
#define AUTH "Authorization: "

static void what_real_clients_send_passes(void **state)
{
    static const char *const rows[] = {
        AUTH "Bearer " OURS,
        AUTH OURS,
        AUTH "token  " OURS,
        AUTH "DeepL-Auth-Key " OURS,
        AUTH "Token token=\"" OURS "\", nonce=\"" RANDOM "\"",
        AUTH "ApiKey ann.smith:" OURS,
        AUTH "Key Id9Id8Id7Id6Id5Id4:" OURS,
        AUTH "Bearer " STALE,
        AUTH "Bearer eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiJhIn0.hushbox_0A1b2C3d4E5f6G7h8I9j0",
        AUTH "Bearer",
        AUTH "Bearer undefined",
        "x-api-key:",
        AUTH "Basic " OURS,
        AUTH "Basic !x-access-token:" OURS,
        AUTH "Basic !ann.smith19870101@corp.test/token:" OURS,
        AUTH "Basic !Id9Id8Id7Id6Id5Id4:" OURS,
        AUTH "Basic !" OURS ":",
        AUTH "Basic !" OURS,
        AUTH "Basic !" OURS ":x-oauth-basic",
        AUTH "Basic !x-access-token:" STALE,
        AUTH "Basic !:",
        AUTH "OAuth oauth_consumer_key=\"" GIVEN "\", oauth_nonce=\"" RANDOM "\", oauth_signature=\"" OURS
             "%26\", oauth_signature_method=\"PLAINTEXT\"",
        AUTH "Bearer " GIVEN,
        AUTH "Basic !anyone:" GIVEN,
        AUTH "Basic !ann:production",
        AUTH "Basic !bob:p@ss1Wd2Qe3Rt4",
        AUTH "Digest username=\"ann\", realm=\"a b\", response=\"" RANDOM "\"",
        AUTH "Signature keyId=\"" GIVEN "\",headers=\"(request-target) host content-length\",signature=\"" RANDOM "\"",
        AUTH "OAuth oauth_consumer_key=\"" GIVEN "\", oauth_signature_method=\"HMAC-SHA1\", oauth_timestamp=\"1\", "
             "oauth_signature=\"" RANDOM "\"",
        AUTH "Digest username=\"ann\", realm=\"Restricted Administration at files.example.test\", qop=auth",
        "X-Api-Key: Mn1Bv2Cx3Zl4Kj5Hg",
        "X-Api-Key: Js1On2Js3On4+/Js5==",
        "X-Door: realtime, openai-insecure-api-key." OURS ", openai-beta.realtime-v1",
        "Cookie: _ga=" RANDOM "; session=" RANDOM,
        "X-CSRF-Token: " RANDOM "\nX-XSRF-TOKEN: " RANDOM "\nX-CSRFToken: " RANDOM "\nX-Session-Token: " RANDOM,
        "npm-auth-type: web\nnpm-session: " RANDOM "\nX-Auth-Email: ann@corp.test\nIdempotency-Key: " RANDOM,
        "X-Claude-Code-Session-Id: " RANDOM "\nchatgpt-account-id: " RANDOM "\nSec-WebSocket-Key: " RANDOM,
        "x-amz-server-side-encryption-customer-key: " RANDOM "\nX-Amz-Security-Token: " RANDOM,
    };

    for (size_t i = 0; i < COUNT(rows); i++)
        check(PASSES(rows[i]), "%s: %s", rows[i], buf_string(&said));
    assert_true(PASSES(AUTH "Basic !" RANDOM ":" OURS, .target = "/oauth/token?a"));
    assert_false(PASSES(AUTH "Basic !" THEIRS ":" OURS, .target = "/oauth/token"));
}

static void a_key_of_the_guests_own_passes_nowhere(void **state)
{
    static const char *const rows[] = {
        AUTH "Bearer " THEIRS,
        AUTH "Bearer short",
        AUTH RANDOM,
        "authorization: bEARER\t" RANDOM,
        AUTH "Bearer " OURS "\nx-api-key: " THEIRS,
        "x-api-key: " OURS "\n" AUTH "Bearer " THEIRS,
        AUTH "Bearer " OURS "\n" AUTH "Bearer " THEIRS,
        AUTH "Bearer " OURS THEIRS,
        AUTH "Bearer " RANDOM OURS,
        AUTH "Bearer " OURS ", Bearer " RANDOM,
        AUTH "Bearer sk-someone-elses-0123456789 " OURS,
        AUTH "Bearer " GIVEN " " RANDOM,
        AUTH "Bearer " RANDOM "== " OURS,
        AUTH "Bearer " STALE "-" RANDOM,
        AUTH "Bearer " RANDOM "hushbox_0A1b2C3d4E5",
        AUTH RANDOM " " OURS,
        AUTH "Token token=\"" RANDOM "\", a=" OURS,
        AUTH "Token a=" THEIRS ", token=" OURS,
        AUTH "Login user=eve, password=letmein, a=" OURS,
        AUTH "Token sid=" RANDOM,
        AUTH "Basic !eve:pw",
        AUTH "Basic !eve:production",
        AUTH "Basic !eve:" STALE,
        AUTH "Basic !eve:pw " OURS,
        AUTH "Basic !" THEIRS ":",
        AUTH "Basic !" THEIRS ":" OURS,
        AUTH "Basic !" RANDOM ":" OURS,
        AUTH "Basic !" OURS ":" THEIRS,
        AUTH "Basic ZXZlOnB3 " OURS,
        AUTH "Digest username=\"eve\", realm=\"username=ann\", response=\"" RANDOM "\", a=" OURS,
        AUTH "Digest username =\"eve\", id=ann",
        AUTH "HMAC " THEIRS " id=" GIVEN,
        AUTH "HMAC " RANDOM "== id=" GIVEN,
        AUTH "Token token=\"" RANDOM "\", id=" GIVEN ", signature=00",
        "x-api-key: " THEIRS ", id=" GIVEN ", signature=00",
        AUTH "NTLM TlRMTVNTUAABAAAAB4IIog==",
        "PRIVATE-TOKEN: " RANDOM,
        "X_API_KEY: " RANDOM,
        "x-goog-api-key: " RANDOM,
        "Ocp-Apim-Subscription-Key: " RANDOM,
        "x_door: " RANDOM,
        "X-Auth-Session-Token: " RANDOM "\nX-Auth-Session-Token: " OURS,
        "Cookie: login=" RANDOM "; login=" OURS,
    };

    for (size_t i = 0; i < COUNT(rows); i++) {
        check(!PASSES(rows[i]), "%s", rows[i]);
        check(strstr(buf_string(&said), "--on-foreign pass") && !strstr(buf_string(&said), RANDOM), "%s", rows[i]);
    }
    assert_false(PASSES("Cookie: a=1; login=" RANDOM));
    assert_true(PASSES("Cookie: login=" RANDOM "\nX-Door: " RANDOM, .host = "far.test", .is_unbound = true));
    assert_false(PASSES("x-api-key: " THEIRS));
    assert_non_null(strstr(buf_string(&said), "its x-api-key header"));
}

static void all_of_a_targets_host_is_guarded_and_no_other(void **state)
{
    assert_false(PASSES(AUTH THEIRS, .target = "/elsewhere", .is_unbound = true));
    assert_false(PASSES(AUTH THEIRS, .port = 80, .is_unbound = true));
    assert_true(PASSES(AUTH THEIRS, .port = 3000, .is_unbound = true));
    assert_true(PASSES(AUTH THEIRS, .host = "other.test", .is_unbound = true));
    assert_int_equal(spec_set(&handle->spec, OPTION_ON_FOREIGN, SPAN("pass"), "/", NULL), 0);
    assert_true(PASSES(AUTH THEIRS));
    assert_refused(spec_set(&handle->spec, OPTION_ON_FOREIGN, SPAN("stop"), "/", &last_error), -EINVAL,
                   "block or pass");
}

static void a_signature_of_aws_is_judged_here_only_if_no_secret_is_bound(void **state)
{
    static const char theirs[] = AUTH "AWS4-HMAC-SHA256 Credential=AKIA" RANDOM "/1/r/s3/aws4_request, Signature=00";

    assert_true(PASSES(theirs));
    assert_false(PASSES(theirs, .is_unbound = true));
    assert_false(PASSES(AUTH "AWS AKIA" RANDOM ":c2ln", .is_unbound = true));
    assert_true(PASSES(AUTH "AWS " GIVEN ":c2ln", .is_unbound = true));
    assert_true(
        PASSES(AUTH "AWS4-HMAC-SHA256 Credential=" GIVEN "/1/r/s3/aws4_request, Signature=00", .is_unbound = true));
}

#define JSON "Content-Type: application/json; charset=utf-8"

static void what_a_target_issues_passes_and_what_it_repeats_does_not(void **state)
{
    /* Each has a token of its own in place of "@". */
    static const struct {
        bool is_issued;
        struct errand errand;
    } rows[] = {
        { true, { .reply_fields = JSON, .reply_body = "{\"list\":[{\"a\":[]}],\"token\":\"@\"}" } },
        { true, { .reply_fields = JSON, .reply_body = "{\"client_secret\":{\"value\":\"@\"}}", .uses_secret = true } },
        { true, { .reply_fields = JSON, .reply_body = "{\"data\":{\"login\":\"@\"}}", .method = "POST" } },
        { true, { .reply_fields = JSON, .reply_body = "{\"jwt\":\"Bearer @\"}", .host = "auth.test" } },
        { true, { .reply_fields = "Content-Type: text/plain", .reply_body = "@\n", .method = "POST" } },
        { true, { .reply_fields = "Content-Type: text/xml", .reply_body = "<a token=\"@\"/>", .method = "POST" } },
        { true,
          { .reply_fields = "Content-Type: application/x-www-form-urlencoded", .reply_body = "access_token=@&a=" } },
        { true, { .reply_fields = "Set-Cookie: id=@; Secure" } },
        { true, { .reply_fields = "X-Subject-Token: @" } },
        { true,
          { .reply_fields = "Content-Type: application/vnd.git-lfs+json",
            .reply_body = "{\"objects\":[{\"header\":{\"Authorization\":\"RemoteAuth @\"}}]}" } },
        { false, { .reply_fields = JSON, .reply_body = "{\"token\":\"@\"}", .host = "far.test" } },
        { false, { .reply_fields = JSON, .reply_body = "{\"token\":\"@\"}", .port = 80 } },
        { false, { .reply_fields = JSON, .reply_body = "{\"token\":\"@\"}", .status = 400 } },
        { false, { .reply_fields = JSON, .reply_body = "{\"token\":\"@\"}", .fields = "X-Echo: @" } },
        { false, { .reply_fields = JSON, .reply_body = "{\"content\":[{\"input\":{\"token\":\"@\"}}]}" } },
        { false, { .reply_fields = JSON, .reply_body = "{\"title\":\"@\"}" } },
        { false, { .reply_fields = JSON "\nLast-Modified: x", .reply_body = "{\"token\":\"@\"}" } },
        { true, { .reply_fields = JSON "\nLast-Modified: x", .reply_body = "{\"token\":\"@\"}", .method = "POST" } },
        { false, { .reply_fields = JSON, .reply_body = "{\"title\":\"@\"}", .method = "POST", .uses_secret = true } },
        { false,
          { .reply_fields = JSON,
            .reply_body = "{\"metadata\":{\"token\":\"@\"}}",
            .uses_secret = true,
            .target = "sk-" } },
        { false, { .reply_fields = "Content-Type: text/plain", .reply_body = "@" } },
        { false, { .reply_fields = "Content-Type: text/event-stream", .reply_body = "data: @\n", .method = "POST" } },
    };

    for (size_t i = 0; i < COUNT(rows); i++) {
        struct errand errand = rows[i].errand;
        const char **texts[] = { &errand.fields, &errand.reply_fields, &errand.reply_body };
        struct buf filled[COUNT(texts)] = { 0 };
        char token[64], use[128];

        snprintf(token, sizeof(token), "%s" RANDOM "%zu", errand.target ? errand.target : "", i);
        snprintf(use, sizeof(use), AUTH "Bearer %s", token);
        for (size_t t = 0; t < COUNT(texts); t++) {
            buf_add_string(&filled[t], *texts[t]);
            buf_replace(&filled[t], SPAN("@"), span_of(token));
            *texts[t] = *texts[t] ? buf_string(&filled[t]) : NULL;
        }
        errand.status = errand.status ? errand.status : 200;
        check(!PASSES(use) && passes(errand) && PASSES(use) == rows[i].is_issued, "row %zu", i);
        for (size_t t = 0; t < COUNT(texts); t++)
            buf_free(&filled[t]);
    }
    assert_true(PASSES(.target = "/?echo=%41" RANDOM, .status = 200, .reply_fields = "X-Token: A" RANDOM));
    assert_false(PASSES(AUTH "A" RANDOM));
}

static void a_token_in_use_outlasts_those_that_are_not(void **state)
{
    const struct query query = { .name = "api.test", .port = 443 };
    char text[16];

    foreign_remember(&handle->spec, &query, MEMORY_OF_VALUE, SPAN("used"));
    foreign_remember(&handle->spec, &query, MEMORY_OF_VALUE, SPAN("idle"));
    for (int i = 0; i < 4 * LIMIT_REPLIED_VALUES; i++) {
        snprintf(text, sizeof(text), "%d", i);
        foreign_remember(&handle->spec, &query, MEMORY_OF_VALUE, span_of(text));
        assert_true(i % 1000 || foreign_recalls(&handle->spec, &query, MEMORY_OF_VALUE, SPAN("used")));
    }
    assert_false(foreign_recalls(&handle->spec, &query, MEMORY_OF_VALUE, SPAN("idle")));
    assert_true(foreign_was_given(SPAN(GIVEN)));
}

static void a_scheme_that_derives_from_the_value_is_named(void **state)
{
    assert_false(PASSES(AUTH "Digest username=\"eve\", response=\"00\""));
    assert_true(strstr(buf_string(&said), "uses Digest") && strstr(buf_string(&said), "--mount-secret KEY"));
    assert_true(PASSES(AUTH "Digest username=\"ann\", response=\"00\"", .status = 401));
    assert_non_null(strstr(buf_string(&said), "api.test refused a request: it uses Digest"));
    assert_true(PASSES("CB-ACCESS-SIGN: " RANDOM, .status = 401));
    assert_non_null(strstr(buf_string(&said), "uses a signature"));
    assert_true(PASSES("CB-ACCESS-SIGN: " RANDOM, .status = 200) && buf_len(&said) == 0);
    assert_true(PASSES(AUTH OURS, .status = 401) && buf_len(&said) == 0);
}

#define AZURE_KEY "QUJDREVGR0hJSktMTU5PUFFSU1RVVldYWVowMTIzNDU2Nzg5QUJDREVGR0hJSktMTU5PUFFSU1RV+AStQUJDRA=="

static void only_what_cannot_work_is_refused_at_the_start(void **state)
{
    static const struct {
        const char *name, *target, *value, *refusal;
    } rows[] = {
        { "DB", "db.test", "mysql://ann:" RANDOM "@db.test/app", "mysql:// URL" },
        { "DB", "db.test", "rediss://:" RANDOM "@db.test", "rediss:// URL" },
        { "DB", "db.test", "mongodb+srv://ann:" RANDOM "@db.test", "mongodb+srv:// URL" },
        { "DB", "db.test", "ann:" RANDOM "@tcp(db.test)/app", "connection string" },
        { "DB", "db.test", "jdbc:mysql://db.test/app?password=" RANDOM, "connection string" },
        { "DB", "db.test", "Data Source=db.test;User Id=ann;Password=" RANDOM, "connection string" },
        { "INDEX", "api.test", "https://ann:" RANDOM "@api.test/", "USER:{{TOKEN}}@HOST" },
        { "HOOK", "api.test", "https://api.test/" RANDOM, "HOST/{{TOKEN}}" },
        { "K", "api.test", "-----BEGIN PRIVATE KEY-----\n" RANDOM "\n-----END PRIVATE KEY-----", "private key" },
        { "K", "api.test", "{\"private_key\": \"-----BEGIN PRIVATE KEY-----\\n" RANDOM "\"}", "private key" },
        { "K", "api.test", "LS0tLS1CRUdJTiBQUklWQVRFIEtFWS0tLS0tCkFCQw==", "private key" },
        { "K", "api.test", "AccountName=a;AccountKey=" RANDOM, "Azure" },
        { "K", "api.test", AZURE_KEY, "Azure" },
        { "K", "api.test", "whsec_" RANDOM, "webhook" },
        { "K", "api.test", "{\"refresh_token\": \"" RANDOM "\"}", "--login" },
        { "MYSQL_PWD", "db.test", "short", "its name" },
        { "SLACK_SIGNING_SECRET", "api.test", RANDOM, "its name" },
        { "X_ACCESS_TOKEN_SECRET", "api.test", RANDOM, "OAuth 1" },
        { "K", "api.test,mail.test:587", RANDOM, "SMTP" },
        { "K", "host:6379", RANDOM, "Redis" },
        { "K", "api.test:22", RANDOM, "--ssh-agent" },

        { "K", "api.test:8443", RANDOM },
        { "K", "api.test:*", RANDOM },
        { "K", "api.test", "ann:" RANDOM },
        { "K", "api.test", "Bearer " RANDOM "==" },
        { "UPSTASH_REDIS_REST_TOKEN", "api.test", RANDOM },
        { "TWITTER_CONSUMER_SECRET", "api.test", RANDOM },
        { "MUX_TOKEN_SECRET", "api.test", RANDOM },
        { "REGISTRY_PASSWORD", "api.test", RANDOM },
        { "SSH_API_PASSWORD", "api.test", RANDOM },
        { "K", "api.test; secret-in=K=body", "-----BEGIN PRIVATE KEY-----\n" RANDOM "\n" },
        { "WEBHOOK_SECRET", "api.test; secret-in=WEBHOOK_SECRET=header:X-Gitlab-Token", RANDOM },
    };

    for (size_t i = 0; i < COUNT(rows); i++) {
        char options[256];

        snprintf(options, sizeof(options), "secret=%s@%s", rows[i].name, rows[i].target);
        assert_int_equal(setenv(rows[i].name, rows[i].value, 1), 0);

        AUTO_HANDLE struct hushbox_spec *tried = spec_with(options);
        int r = resolve(tried);
        check(rows[i].refusal ? r == -EINVAL && strstr(last_error.message, rows[i].refusal) : r == 0, "%s: %s",
              rows[i].value, last_error.message);
        check(!strstr(last_error.message, RANDOM), "%s", last_error.message);
    }
}

static void the_digests_are_siphash(void **state)
{
    const struct siphash_key key = { 0x0706050403020100, 0x0f0e0d0c0b0a0908 };

    assert_true(siphash(&key, SPAN("")) == 0x726fdb47dd0e0e31);
    assert_true(siphash(&key, SPAN("\0\1\2\3\4\5\6\7\10\11\12\13\14\15\16")) == 0xa129ca6149be45e5);
}

static void the_properties_hold_for_random_texts(void **state)
{
    static const char *const pieces[] = { OURS,    RANDOM, STALE, " ",  ",",          "=",  ":", "\"",  "Basic ",
                                          "token", "://",  "@",   "%4", "username=",  "{",  "}", "[",   "]",
                                          "&",     "\n",   "a",   "/",  "signature=", "\\", ".", "eyJ", "\x01" };
    unsigned seed = 15;

    for (int i = 0; i < 3000; i++) {
        AUTO_BUF struct buf text = { 0 };

        for (int left = rand_r(&seed) % 12; left; left--)
            buf_add_string(&text, pieces[(size_t)rand_r(&seed) % COUNT(pieces)]);
        require_foreign_properties(buf_span(&text));
    }
}

#define stage_test(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        stage_test(what_real_clients_send_passes),
        stage_test(a_key_of_the_guests_own_passes_nowhere),
        stage_test(all_of_a_targets_host_is_guarded_and_no_other),
        stage_test(a_signature_of_aws_is_judged_here_only_if_no_secret_is_bound),
        stage_test(what_a_target_issues_passes_and_what_it_repeats_does_not),
        stage_test(a_token_in_use_outlasts_those_that_are_not),
        stage_test(a_scheme_that_derives_from_the_value_is_named),
        caller_test(only_what_cannot_work_is_refused_at_the_start),
        cmocka_unit_test(the_digests_are_siphash),
        cmocka_unit_test(the_properties_hold_for_random_texts),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
