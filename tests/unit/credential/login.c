/* Login files, their placeholders, and the messages of a refresh. */
#include "../unit.h"
#include "login_properties.h"

#define ACCESS "a1b2c3d4e5f6g7h8i9j0"
#define REFRESH "r9s8t7u6v5w4x3y2z1q0"
#define OTHER "o0p9q8r7s6t5u4v3w2x1"
/* {"alg":"none"} and {"exp":1900000000,"azp":"cli"} */
#define JWT_HEAD "eyJhbGciOiJub25lIn0.eyJleHAiOjE5MDAwMDAwMDAsImF6cCI6ImNsaSJ9."
#define JWT JWT_HEAD "c2lnbmF0dXJlMDEyMzQ1Njc4OQ"
#define BOTH "'access_token':'" ACCESS "','refresh_token':'" REFRESH "'"

/* Rows have ' for ". */
static struct span json(struct buf *out, const char *text)
{
    buf_add_string(out, text);
    buf_replace(out, SPAN("'"), SPAN("\""));
    return buf_span(out);
}

/* A compiled spec with one login, which has `text`. */
static struct spec_secret *make_login(struct spec *spec, struct login_file *file, struct buf *text, const char *row,
                                      const char *item)
{
    assert_int_equal(spec_set(spec, OPTION_LOGIN, span_of(item), "/", NULL), 0);
    assert_int_equal(spec_compile(spec, NULL), 0);
    spec->secrets->placeholder = strdup("hushbox0123456789abcdef");
    check(login_file_parse(json(text, row), file, NULL) == 0, "%s", row);
    check(login_split(spec, spec->secrets, file, NULL) == 0, "%s", row);
    return spec->secrets;
}

#define LOGIN(row, item) \
    AUTO_SPEC struct spec spec = { 0 }; \
    AUTO_LOGIN_FILE struct login_file file = { 0 }; \
    AUTO_BUF struct buf text = { 0 }; \
    const struct spec_secret *secret = make_login(&spec, &file, &text, row, item)

static const char *const files[] = {
    "{" BOTH ",'kept':'stays','account_id':'8d0f6c1e-55aa-4b7e-9c1d-0123456789ab'}",
    "{'ACCESS-TOKEN':'" ACCESS "','RefreshToken':'" REFRESH "','api_key':'" OTHER "','kept':'stays'}",
    "{'OPENAI_API_KEY':'sk-" OTHER "','tokens':{" BOTH ",'id_token':'" JWT "'},'kept':'stays'}",
    "{'mcpOAuth':{'x':{'accessToken':'" OTHER "','kept':'stays'}},'claudeAiOauth':{" BOTH "}}",
    "{'design':{'accessToken':'" OTHER "'},'claudeAiOauth':{" BOTH ",'scopes':['stays']}}",
    "{'accounts':[{'name':'stays'," BOTH "}],'session':'" OTHER "','url':'https://x.test/?key=" OTHER "'}",
    "{'token':'" ACCESS "','refresh_token':'" REFRESH "','client_secret':'" OTHER "','client_id':'stays'}",
    "{'work':{'type':'stays','access':'" ACCESS "','refresh':'" REFRESH "'}}",
    "{'access_token':'" OTHER "'," BOTH ",'header':'Bearer " ACCESS "','copy':'" REFRESH "','kept':'stays'}",
    "{" BOTH ",'keys':['" OTHER "'],'password':'o0p9q8','kept':'stays'}",
    "{" BOTH ",'session':'8d0f6c1e-55aa-4b7e-9c1d-0123456789ab','kept':'stays'}",
    "{" BOTH ",'sessionId':'" OTHER "','device':{'value':'o0p9q8-Zk_Lw7xQ-mT3v_bN'},'kept':'stays'}",
};

static void the_login_is_told_from_other_credentials(void **state)
{
    for (size_t i = 0; i < COUNT(files); i++) {
        LOGIN(files[i], "/x.json@x.test");
        struct span guests = span_of(login_guest_text(secret));

        check(span_is(secret_expose(login_part(secret, TOKEN_ACCESS)->value), ACCESS), "%s", files[i]);
        check(span_is(secret_expose(login_part(secret, TOKEN_REFRESH)->value), REFRESH), "%s", files[i]);
        check(span_contains(guests, SPAN("\"stays\"")) && !span_contains(guests, SPAN("o0p9q8")), "%s", guests.data);
        check(span_contains(guests, SPAN("8d0f6c1e")) == (i == 0), "%s", guests.data);
        check(login_properties_hold(buf_span(&text)), "%s", files[i]);
    }
}

static void settings_reach_the_guest(void **state)
{
    LOGIN("{" BOTH ",'created':'2027-01-15T09:00:30.512Z','day':'2027-01-15','mode':'claude_max_20x',"
          "'at':'1800000000000','home':'/home/me/a1b2c3','login':'j2k4m6@example.test'}",
          "/x.json@x.test");
    struct span settings = buf_span(&text);

    assert_true(span_cut(&settings, SPAN(REFRESH), NULL));
    check(span_contains(span_of(login_guest_text(secret)), settings), "%s", login_guest_text(secret));
}

static void a_lone_key_is_the_login_and_two_are_none(void **state)
{
    static const char *const refused[] = {
        "{}",
        "{'a':{" BOTH "},'b':{'access_token':'" OTHER "'}}",
        "[{" BOTH "},{" BOTH "}]",
        "{'api_key':'" ACCESS "','password':'" OTHER "'}",
        "{'mcpServers':{'x':{" BOTH "}}}",
    };
    LOGIN("{'hosts':{'x.test':{'user':'me','oauth_token':'" ACCESS "'}}}", "/x.json@x.test");

    assert_true(span_is(secret_expose(login_part(secret, TOKEN_ACCESS)->value), ACCESS));
    for (size_t i = 0; i < COUNT(refused); i++) {
        AUTO_LOGIN_FILE struct login_file other = { 0 };
        AUTO_BUF struct buf row = { 0 };

        check(login_file_parse(json(&row, refused[i]), &other, NULL) == -ENOKEY, "%s", refused[i]);
    }
}

static void an_old_placeholder_is_found_whole(void **state)
{
    AUTO_BUF struct buf header = { 0 };
    AUTO_BUF struct buf old = { 0 };

    {
        LOGIN("{'access_token':'" JWT "'}", "/x.json@x.test");

        login_add_placeholder(secret, TOKEN_ACCESS, &old);
        assert_true(span_starts(buf_span(&old), JWT_HEAD "hushbox"));
    }
    LOGIN("{" BOTH "}", "/x.json@x.test");
    buf_printf(&header, "a=b; token=%s; c=d", buf_string(&old));
    assert_true(span_equal(login_find_placeholder(secret, TOKEN_ACCESS, buf_span(&header)), buf_span(&old)));
    assert_int_equal(login_find_placeholder(secret, TOKEN_REFRESH, buf_span(&header)).len, 0);
}

static void a_time_keeps_its_form(void **state)
{
    static const struct {
        const char *before, *after;
        uint32_t seconds_left;
    } rows[] = {
        { "'expiresAt':1800000010000", "'expiresAt':1800003600000", 10 },
        { "'expiresAt':1700000000", "'expiresAt':1800003600", 0 },
        { "'expiresAt':0", "'expiresAt':1800003600000", 0 },
        { "'expires_at':0", "'expires_at':1800003600", 0 },
        { "'expires_on' : '1800000020.5' ", "'expires_on' : '1800003600' ", 20 },
        { "'expiry':'2027-01-15T09:00:30.5+01:00'", "'expiry':'2027-01-15T09:00:00.000Z'", 30 },
        { "'last_refresh':'2020-01-01T00:00:00Z'", "'last_refresh':'2027-01-15T08:00:00.000Z'", 3600 },
        { "'expires_in':5,'refreshTokenExpiresAt':1", "'expires_in':3600,'refreshTokenExpiresAt':1800000007000", 3600 },
        { "'expiry':null,'id_token':null,'x':{'expiry':1}", "'expiry':null,'id_token':'id','x':{'expiry':1}", 3600 },
    };
    const struct login_grant grant = { SPAN(REFRESH), { SPAN("new"), SPAN(""), SPAN("id") }, 3600, 7 };

    for (size_t i = 0; i < COUNT(rows); i++) {
        AUTO_BUF struct buf row = { 0 };
        AUTO_BUF struct buf wanted = { 0 };
        AUTO_BUF struct buf renewed = { 0 };

        buf_printf(&row, "{" BOTH ",\r\n%s}", rows[i].before);
        LOGIN(buf_string(&row), "/x.json@x.test");
        check(secret && oauth_seconds_left(&file, LOGIN_NOW_MS) == rows[i].seconds_left, "%s", rows[i].before);
        buf_clear(&row);
        buf_printf(&row, "{'access_token':'new','refresh_token':'" REFRESH "',\r\n%s}", rows[i].after);
        login_file_renew(&file, &grant, LOGIN_NOW_MS, &renewed);
        assert_holds(&renewed, json(&wanted, buf_string(&row)));
    }
}

static void a_refresh_goes_to_its_issuer_as_its_client(void **state)
{
    static const struct {
        const char *file, *item, *host, *client; /* no `client` if it is refused */
        const char *path;                        /* if not /token */
    } rows[] = {
        { "{" BOTH "}", "/x@x.test", "x.test", "guests" },
        { "{" BOTH ",'clientId':'own'}", "/x@platform.claude.com", "platform.claude.com", "own" },
        { "{" BOTH "}", "/x@x.test,platform.claude.com", "platform.claude.com", "9d1c250a" },
        { "{" BOTH "}", "/x@x.test,platform.claude.com", "x.test" },
        { "{" BOTH ",'id_token':'" JWT "'}", "/x@oauth2.googleapis.com", "oauth2.googleapis.com", "cli" },
        { "{" BOTH ",'token_uri':'https://X.test/token'}", "/x@x.test,y.test", "x.test", "guests" },
        { "{" BOTH ",'token_uri':'https://x.test/token'}", "/x@x.test,y.test", "y.test" },
        { "{" BOTH ",'token_uri':'https://x.test/a/token'}", "/x@x.test", "x.test" },
        { "{" BOTH ",'token_uri':'https://x.test/a/token'}", "/x@x.test", "x.test", "guests", "/a/token" },
        { "{" BOTH "}", "/x@x.test", "x.test", "guests", "/api/v1/oauth/access_token" },
        { "{" BOTH "}", "/x@x.test", "x.test", NULL, "/notes/token" },
        { "{" BOTH "}", "/x@x.test", "x.test", NULL, "/to-ken/token" },
        { "{" BOTH "}", "/x@x.test", "x.test", NULL, "/token;access_token=guests" },
        { "{" BOTH "}", "/x@platform.claude.com", "platform.claude.com", NULL, "/notes/token" },
        { "{" BOTH "}", "/x@x.test,x.test/acme/token", "x.test", "guests", "/acme/token" },
        { "{" BOTH "}", "/x@x.test,y.test/acme/token", "x.test", NULL, "/acme/token" },
        { "{" BOTH "}", "/x@x.test/*/token", "x.test", NULL, "/*/token" },
        { "{" BOTH "}", "/x@*.x.test", "guests.x.test" },
        { "{" BOTH "}", "/x@*.x.test,id.x.test", "id.x.test", "guests" },
        { "{" BOTH "}", "/x@*.googleapis.com", "oauth2.googleapis.com", "guests" },
    };

    for (size_t i = 0; i < COUNT(rows); i++) {
        LOGIN(rows[i].file, rows[i].item);
        AUTO(oauth_wish_free) struct oauth_wish wish = { 0 };
        AUTO_BUF struct buf body = { 0 };
        AUTO_BUF struct buf out = { 0 };
        AUTO_HEAD struct http_head head;

        http_head_init(&head);
        head.authority = span_of(rows[i].host);
        buf_add_string(&body, "scope=less&client_id=guests&refresh_token=");
        login_add_placeholder(secret, TOKEN_REFRESH, &body);
        assert_int_equal(
            oauth_read_wish(secret, &head, span_of(rows[i].path ? rows[i].path : "/token"), buf_span(&body), &wish), 1);
        check(oauth_is_endpoint(&spec, secret, &file, rows[i].host, &wish, &out) == !!rows[i].client, "row %zu", i);
        if (!rows[i].client)
            continue;
        buf_clear(&body);
        buf_printf(&body, "\r\n\r\ngrant_type=refresh_token&refresh_token=" REFRESH "&client_id=%s", rows[i].client);
        oauth_write_request(&file, rows[i].host, &wish, &out);
        check(span_contains(buf_span(&out), buf_span(&body)) && !span_contains(buf_span(&out), SPAN("less")), "%s",
              buf_string(&out));
    }
}

static void an_echo_of_the_guests_text_is_no_grant(void **state)
{
    static const struct {
        const char *agent, *client;
        bool is_sent;
    } rows[] = {
        { "tool/1.0 (guests; x64)", "client_id=a", true },
        { "tool", "client_secret=guests%2B%3D%3D", true },
        { "a&access_token=guests&", "client_id=a" },
        { "tool", "client_id=access_token%3Dguests" },
        { "tool", "client_secret=a%22,%22access_token%22:%22guests" },
    };

    for (size_t i = 0; i < COUNT(rows); i++) {
        LOGIN("{" BOTH "}", "/x@x.test");
        AUTO(oauth_wish_free) struct oauth_wish wish = { 0 };
        AUTO_BUF struct buf body = { 0 };
        AUTO_BUF struct buf out = { 0 };
        struct http_field agent = { SPAN("user-agent"), span_of(rows[i].agent) };
        struct http_head head = { .fields = { agent }, .field_count = 1 };

        buf_printf(&body, "%s&refresh_token=", rows[i].client);
        login_add_placeholder(secret, TOKEN_REFRESH, &body);
        assert_int_equal(oauth_read_wish(secret, &head, SPAN("/token"), buf_span(&body), &wish), 1);
        oauth_write_request(&file, "x.test", &wish, &out);
        check(span_contains(buf_span(&out), SPAN("guests")) == rows[i].is_sent, "%s", buf_string(&out));
    }
}

static void only_a_plain_path_describes_a_token(void **state)
{
    static const char *const paths[] = { "/tokeninfo", "/oauth2/v3/tokeninfo", "/storage/v1/b/guests/o/tokeninfo" };

    for (size_t i = 0; i < COUNT(paths); i++) {
        AUTO_URL_PATH struct url_path path = { 0 };

        assert_int_equal(url_path_parse(span_of(paths[i]), &path), 0);
        check(login_path_describes_token(&path) == (i < 2), "%s", paths[i]);
    }
}

static void a_logout_is_told_by_its_path(void **state)
{
    static const struct {
        const char *method, *path;
        bool logs_out;
    } rows[] = {
        { "POST", "/v1/oauth/token/revoke", true }, { "GET", "/api/auth.revoke", true },
        { "GET", "/Sign_Out.php/", true },          { "POST", "/x/..%2flogout", true },
        { "POST", "/logout;a=b/now", true },        { "DELETE", "/installation/token", true },
        { "DELETE", "/sessions/current", true },    { "DELETE", "/v1/sessions/42", false },
        { "GET", "/contents/logout.ts", false },    { "POST", "/v1/messages/count_tokens", false },
    };

    for (size_t i = 0; i < COUNT(rows); i++) {
        AUTO_URL_PATH struct url_path path = { 0 };

        assert_int_equal(url_path_parse(span_of(rows[i].path), &path), 0);
        check(login_path_logs_out(span_of(rows[i].method), false, &path) == rows[i].logs_out, "%s", rows[i].path);
    }
}

static void the_name_follows_from_the_path(void **state)
{
    static const char *const rows[][3] = {
        { "/h/.claude/.credentials.json@x.test", "/h/.claude/.credentials.json", "LOGIN_CLAUDE_CREDENTIALS" },
        { "/me@corp/a.json@x.test/@scope/*", "/me@corp/a.json", "LOGIN_ME_CORP_A" },
        { "/me@corp/9-\xc3\xa9@x.test/@scope/*", "/me@corp/9-\xc3\xa9", "LOGIN_ME_CORP_9" },
        { "/0123456789abcdef0123.json@x.test", "/0123456789abcdef0123.json", "LOGIN_0123456789ABCDE" },
    };

    for (size_t i = 0; i < COUNT(rows); i++) {
        LOGIN("{" BOTH "}", rows[i][0]);

        assert_string_equal(secret->source_detail, rows[i][1]);
        assert_string_equal(secret->name, rows[i][2]);
        assert_int_equal(spec_set(&spec, OPTION_REVOKE, span_of(secret->name), "/", NULL), 0);
    }
}

static void a_gateway_can_send_only_tokens(void **state)
{
    static const struct span tokens[] = { BYTES("good"), BYTES("a\nb"), BYTES("a b"), BYTES("\xff"), BYTES("a\0") };

    for (size_t i = 0; i < COUNT(tokens); i++) {
        struct login_ask ask = { LOGIN_FINISH, SPAN("LOGIN_X"), { SPAN("old"), { tokens[i] } } };
        AUTO_BUF struct buf body = { 0 };

        login_ask_put(&body, &ask);
        assert_int_equal(login_ask_get(buf_span(&body), &ask) == 0, i == 0);
    }
}

static void damaged_files_keep_the_properties(void **state)
{
    static const char bytes[] = "{}[]\",:\\ 0an_.=";
    unsigned seed = 1;

    for (size_t round = 0; round < 4000; round++) {
        AUTO_BUF struct buf text = { 0 };

        json(&text, files[round % COUNT(files)]);
        for (int left = rand_r(&seed) % 3; left >= 0; left--)
            text.memory[(size_t)rand_r(&seed) % buf_len(&text)] = bytes[(size_t)rand_r(&seed) % strlen(bytes)];
        check(login_properties_hold(buf_span(&text)), "%s", buf_string(&text));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_login_is_told_from_other_credentials),
        cmocka_unit_test(settings_reach_the_guest),
        cmocka_unit_test(a_lone_key_is_the_login_and_two_are_none),
        cmocka_unit_test(an_old_placeholder_is_found_whole),
        cmocka_unit_test(a_time_keeps_its_form),
        cmocka_unit_test(a_refresh_goes_to_its_issuer_as_its_client),
        cmocka_unit_test(an_echo_of_the_guests_text_is_no_grant),
        cmocka_unit_test(only_a_plain_path_describes_a_token),
        cmocka_unit_test(a_logout_is_told_by_its_path),
        cmocka_unit_test(the_name_follows_from_the_path),
        cmocka_unit_test(a_gateway_can_send_only_tokens),
        cmocka_unit_test(damaged_files_keep_the_properties),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
