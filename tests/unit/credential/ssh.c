#include "ssh_properties.h"
#include "unit.h"

#include <openssl/evp.h>

#define KEY "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIK9I09TPThBUha27eMuFHdKW7aghrgDXj/KGT3xt58c7"
/* What ssh-keygen -H makes of [a.test]:2222. */
#define HASHED "|1|6YlEXuD97GxUGsPcXdTTlNRUUUk=|hjrgFXv5v2hrQB/k31xgUigxGZc="
#define NOW 1000
#define SESSION "0123456789abcdef0123456789abcdef"
#define HOSTBOUND "publickey-hostbound-v00@openssh.com"

static void test_servers(void **state)
{
    static const char *const rows[][2] = {
        { "git@GitHub.com", "GitHub.com git github.com:22" },
        { "a.test:2222", "a.test  a.test:2222" },
        { "me@corp@192.0.2.1", "192.0.2.1 me@corp 192.0.2.1:22" },
        { "[2001:db8::1]:23", "2001:db8::1  [2001:db8::1]:23" },
        { "work=git@a.test:443", "work git a.test:443" },
        { "host:2222", "localhost  host:2222" },
        { "127.0.0.1:2222", "127.0.0.1  host:2222" },
        { "public" },
        { "*.a.test" },
        { "10.0.0.0/8" },
        { "a.test,b.test" },
        { "a.test:1-100" },
        { "a.test:0" },
        { "@a.test" },
        { "-oProxyCommand@a.test" },
        { "a b@a.test" },
        { "=a.test" },
    };

    for (size_t i = 0; i < COUNT(rows); i++) {
        AUTO_BUF struct buf got = { 0 };
        struct ssh_server server;

        if (ssh_server_parse(span_of(rows[i][0]), &server)) {
            buf_printf(&got, "%s %s ", server.alias, server.user);
            ssh_server_add_rule(&got, &server);
        }
        assert_holds(&got, span_of(rows[i][1]));
    }
}

static void test_config(void **state)
{
    static const char *const rows[][2] = {
        { "Port 1\nPort 2\nCiphers none", "port=1" },
        { "Host b.test\n Port 1\nHOST *.test\n\tPORT = 2 # two\r\n", "port=2" },
        { "Host * !a.*\n Port 1", "" },
        { "Host b.test a.tes?\n User \"a b\"", "user=a b" },
        { "UserKnownHostsFile /a '/b c' /d\\ e\nUserKnownHostsFile /f",
          "userknownhostsfile=/a|userknownhostsfile=/b c|userknownhostsfile=/d e" },
        { "IdentityFile /a\nHost *\nIdentityFile /b", "identityfile=/a|identityfile=/b" },
        { "HostName %h.example\nMatch host a.test\nPort 1\nMatch host x,*.example originalhost a.test\nPort 2",
          "hostname=%h.example|port=2" },
        { "Match !host a.test\nPort 1\nMatch exec true\nPort 2\nMatch !exec false\nPort 3\nMatch all\nPort 4",
          "port=4" },
        { "#Port 1\n# Port 2\n\n", "" },
    };

    for (size_t i = 0; i < COUNT(rows); i++) {
        AUTO(ssh_config_free) struct ssh_config config = { .host = "a.test", .include = skip_include };
        AUTO_BUF struct buf got = { 0 };

        assert_int_equal(ssh_config_scan(&config, span_of(rows[i][0]), NULL), 0);
        strv_join(&config.settings, "|", &got);
        assert_holds(&got, span_of(rows[i][1]));
    }
}

static void test_known_hosts(void **state)
{
    static const struct {
        const char *line;
        uint16_t port;
        const char *fact;
        size_t fault;
    } rows[] = {
        { "a.test " KEY " comment", 22, SSH_FACT_HOST_KEY },
        { "  b.test,A.Test\t" KEY, 22, SSH_FACT_HOST_KEY },
        { "*.tes? " KEY, 22, SSH_FACT_HOST_KEY },
        { "*.test,!a.test " KEY, 22 },
        { "aa.test,a.test.b " KEY, 22 },
        { "#,a.test " KEY, 22 },
        { "a.test " KEY, 2222 },
        { "[a.test]:2222 " KEY, 22 },
        { "[a.test]:2222 " KEY, 2222, SSH_FACT_HOST_KEY },
        { HASHED " " KEY, 2222, SSH_FACT_HOST_KEY },
        { HASHED " " KEY, 2223 },
        { "|1|| " KEY, 22 },
        { "@cert-authority *.test " KEY, 2222, SSH_FACT_AUTHORITY },
        { "@cert-authority *.example " KEY, 22 },
        { "@Revoked * " KEY, 22, SSH_FACT_REVOKED },
        { "@other a.test " KEY, 22 },
        { "a.test ssh-ed25519 AAAA", 22 },
        { "@revoked b.test ssh-ed25519 AAAA", 22 },
        { "\n@revoked a.test ssh-ed25519 AAAA", 22, NULL, 2 },
    };

    for (size_t i = 0; i < COUNT(rows); i++) {
        AUTO_STRV struct strv facts = { 0 };

        check(known_hosts_find(span_of(rows[i].line), "a.test", rows[i].port, &facts, 7) == rows[i].fault, "%zu", i);
        check(facts.count == (rows[i].fact != NULL), "row %zu", i);
        check(!rows[i].fact || ssh_fact_has(&facts, 7, rows[i].fact, SPAN(KEY)), "row %zu", i);
    }
}

/* Made-up keys, each from one letter: Host, Authority, User, and Stranger. */
static EVP_PKEY *private_key(char name)
{
    uint8_t seed[32] = { (uint8_t)name };

    return EVP_PKEY_new_raw_private_key(EVP_PKEY_ED25519, NULL, seed, sizeof(seed));
}

static void put_point(struct buf *out, char name)
{
    EVP_PKEY *key = private_key(name);
    uint8_t point[32];

    assert_int_equal(EVP_PKEY_get_raw_public_key(key, point, &(size_t){ sizeof(point) }), 1);
    wire_put_blob(out, span_make(point, sizeof(point)));
    EVP_PKEY_free(key);
}

static void add_key(struct buf *out, char name)
{
    wire_put_blob(out, SPAN("ssh-ed25519"));
    put_point(out, name);
}

static void put_key(struct buf *out, char name)
{
    AUTO_BUF struct buf blob = { 0 };

    add_key(&blob, name);
    wire_put_blob(out, buf_span(&blob));
}

static void put_signature(struct buf *out, char name, struct span data)
{
    AUTO_BUF struct buf blob = { 0 };
    EVP_MD_CTX *context = EVP_MD_CTX_new();
    EVP_PKEY *key = private_key(name);
    uint8_t bytes[64];

    assert_int_equal(EVP_DigestSignInit(context, NULL, NULL, NULL, key), 1);
    assert_int_equal(EVP_DigestSign(context, bytes, &(size_t){ sizeof(bytes) }, (const uint8_t *)data.data, data.len),
                     1);
    wire_put_blob(&blob, SPAN("ssh-ed25519"));
    wire_put_blob(&blob, span_make(bytes, sizeof(bytes)));
    wire_put_blob(out, buf_span(&blob));
    EVP_MD_CTX_free(context);
    EVP_PKEY_free(key);
}

/* A zeroed field is as in a sound login of git@a.test. */
struct attempt {
    const char *refusal;
    char host, session_signer, named_host, login_key, revoked, only_identity;
    bool is_unbound, is_forwarded;
    const char *session, *user, *service, *method, *algorithm, *extra;

    const char *principal; /* with one, the host has a certificate, and known_hosts has only the authority */
    char authority, certificate_signer;
    uint32_t purpose;
    uint64_t after, before;
    const char *critical;
};

#define OR(value, otherwise) ((value) ? (value) : (otherwise))

static void add_host_key(struct buf *out, const struct attempt *attempt)
{
    AUTO_BUF struct buf principals = { 0 };

    if (!attempt->principal) {
        add_key(out, OR(attempt->host, 'H'));
        return;
    }
    FOR_EACH_PART (name, span_of(attempt->principal), ',')
        wire_put_blob(&principals, name);
    wire_put_blob(out, SPAN("ssh-ed25519-cert-v01@openssh.com"));
    wire_put_blob(out, SPAN("nonce"));
    put_point(out, 'H');
    wire_put_u64(out, 1);
    wire_put_u32(out, OR(attempt->purpose, SSH_CERTIFICATE_FOR_HOST));
    wire_put_blob(out, SPAN("id"));
    wire_put_blob(out, buf_span(&principals));
    wire_put_u64(out, attempt->after);
    wire_put_u64(out, OR(attempt->before, UINT64_MAX));
    wire_put_blob(out, span_of(attempt->critical));
    wire_put_u64(out, 0); /* no extensions, and nothing reserved */
    put_key(out, OR(attempt->authority, 'A'));
    put_signature(out, OR(attempt->certificate_signer, OR(attempt->authority, 'A')), buf_span(out));
}

struct scene {
    struct spec spec;
    struct buf binding, request;
};

static void scene_free(struct scene *scene)
{
    spec_free(&scene->spec);
    buf_free(&scene->binding);
    buf_free(&scene->request);
}

static void add_key_fact(struct strv *facts, const char *prefix, const char *fact, char name)
{
    AUTO_BUF struct buf blob = { 0 };
    AUTO_BUF struct buf text = { 0 };

    add_key(&blob, name);
    ssh_key_add_text(&text, buf_span(&blob));
    strv_printf(facts, "%s%s=%s", prefix, fact, buf_string(&text));
}

static void add_request(struct buf *out, char key, const struct buf *data)
{
    wire_put_u8(out, SSH_AGENT_SIGN);
    put_key(out, key);
    wire_put_blob(out, buf_span(data));
    wire_put_u32(out, 0);
}

/* Both options are on, and the server that matters is the second. */
static void set_up(struct scene *scene, const struct attempt *attempt)
{
    AUTO_BUF struct buf host = { 0 };
    AUTO_BUF struct buf data = { 0 };
    struct spec *spec = &scene->spec;

    assert_int_equal(spec_set(spec, OPTION_SSH_AGENT, SPAN("b.test"), "/", NULL), 0);
    assert_int_equal(spec_set(spec, OPTION_SSH_AGENT, SPAN("git@a.test"), "/", NULL), 0);
    assert_int_equal(spec_set(spec, OPTION_SIGN_COMMITS, SPAN("true"), "/", NULL), 0);
    assert_int_equal(spec_compile(spec, NULL), 0);
    assert_false(spec->policy.has_had_secret);

    struct strv *facts = &spec->secrets[0].facts;
    strv_add(facts, SPAN(SSH_FACT_SOCKET "=/a"));
    strv_add(&spec->secrets[1].facts, SPAN(SSH_FACT_SOCKET "=/a"));
    add_key_fact(&spec->secrets[1].facts, "", SSH_FACT_SIGNING_KEY, 'U');
    add_key_fact(facts, "1.", attempt->principal ? SSH_FACT_AUTHORITY : SSH_FACT_HOST_KEY,
                 attempt->principal ? 'A' : 'H');
    if (attempt->revoked)
        add_key_fact(facts, "1.", SSH_FACT_REVOKED, attempt->revoked);
    if (attempt->only_identity) {
        add_key_fact(facts, "1.", SSH_FACT_IDENTITY, attempt->only_identity);
        ssh_fact_add(facts, 1, SSH_FACT_IDENTITIES_ONLY, SPAN(""));
    }

    add_host_key(&host, attempt);
    if (!attempt->is_unbound) {
        wire_put_u8(&scene->binding, SSH_AGENT_EXTENSION);
        wire_put_blob(&scene->binding, SPAN(SSH_BIND_EXTENSION));
        wire_put_blob(&scene->binding, buf_span(&host));
        wire_put_blob(&scene->binding, SPAN(SESSION));
        put_signature(&scene->binding, OR(attempt->session_signer, OR(attempt->host, 'H')), SPAN(SESSION));
        wire_put_u8(&scene->binding, attempt->is_forwarded);
    }

    wire_put_blob(&data, span_of(OR(attempt->session, SESSION)));
    wire_put_u8(&data, 50);
    wire_put_blob(&data, span_of(OR(attempt->user, "git")));
    wire_put_blob(&data, span_of(OR(attempt->service, "ssh-connection")));
    wire_put_blob(&data, span_of(OR(attempt->method, HOSTBOUND)));
    wire_put_u8(&data, 1);
    wire_put_blob(&data, span_of(OR(attempt->algorithm, "ssh-ed25519")));
    put_key(&data, OR(attempt->login_key, 'U'));
    if (attempt->named_host)
        put_key(&data, attempt->named_host);
    else if (!attempt->method)
        wire_put_blob(&data, buf_span(&host));
    buf_add_string(&data, attempt->extra);
    add_request(&scene->request, 'U', &data);
}

static bool judge(const struct scene *scene, struct ssh_verdict *verdict)
{
    return ssh_judge_request(&(struct ssh_question){ &scene->spec, buf_span(&scene->binding), NOW },
                             buf_span(&scene->request), verdict);
}

static void test_logins(void **state)
{
    static const struct attempt rows[] = {
        { NULL },
        { .method = "publickey" },
        { .only_identity = 'U', .revoked = 'S' },
        { "did not say", .is_unbound = true },
        { "forwarded", .is_forwarded = true },
        { "not that of a server", .host = 'S' },
        { "not valid", .session_signer = 'S' },
        { "revokes", .revoked = 'H' },
        { "another session", .session = "fedcba9876543210fedcba9876543210" },
        { "another session", .named_host = 'S' },
        { "another session", .login_key = 'S' },
        { "not 'root'", .user = "root" },
        { "not 'git\\x1b'", .user = "git\033" },
        { "IdentitiesOnly", .only_identity = 'S' },
        { "neither", .service = "ssh-userauth" },
        { "neither", .method = "hostbased" },
        { "neither", .method = HOSTBOUND },
        { "neither", .method = "publickey", .named_host = 'H' },
        { "neither", .algorithm = "rsa-sha2-512" },
        { "neither", .extra = "x" },
        { .principal = "c.test,a.test", .after = NOW, .before = NOW + 1 },
        { .principal = "*.test" },
        { "does not name", .principal = "b.test" },
        { "does not name", .principal = "" },
        { "a user's", .principal = "a.test", .purpose = 1 },
        { "expired", .principal = "a.test", .before = NOW },
        { "not yet valid", .principal = "a.test", .after = NOW + 1 },
        { "critical", .principal = "a.test", .critical = "x" },
        { "not that of a server", .principal = "a.test", .authority = 'S' },
        { "not that of a server", .principal = "a.test", .certificate_signer = 'S' },
        { "not valid", .principal = "a.test", .session_signer = 'A' },
        { "revokes", .principal = "a.test", .revoked = 'A' },
        { "revokes", .principal = "a.test", .revoked = 'H' },
    };

    for (size_t i = 0; i < COUNT(rows); i++) {
        AUTO(scene_free) struct scene scene = { 0 };
        struct ssh_verdict verdict;

        set_up(&scene, &rows[i]);
        check(judge(&scene, &verdict) == !rows[i].refusal, "row %zu: %s", i, verdict.refusal.message);
        check(rows[i].refusal ? strstr(verdict.refusal.message, rows[i].refusal) != NULL
                              : strcmp(verdict.server.host, "a.test") == 0,
              "row %zu: %s", i, verdict.refusal.message);
    }
}

static void test_file_signatures(void **state)
{
    static const struct {
        const char *refusal, *name_space, *reserved, *algorithm;
        size_t hash_len;
        char key;
        bool is_bound;
    } rows[] = {
        { NULL, "git", "", "sha512", 64, 'U' },
        { NULL, "git", "", "sha256", 32, 'U' },
        { "namespace 'file'", "file", "", "sha512", 64, 'U' },
        { "namespace 'git2'", "git2", "", "sha512", 64, 'U' },
        { "neither", "git", "x", "sha512", 64, 'U' },
        { "neither", "git", "", "sha512", 32, 'U' },
        { "not your signing key", "git", "", "sha512", 64, 'S' },
        { "through a login", "git", "", "sha512", 64, 'U', true },
    };

    for (size_t i = 0; i < COUNT(rows); i++) {
        AUTO(scene_free) struct scene scene = { 0 };
        AUTO_BUF struct buf data = { 0 };
        struct ssh_verdict verdict;

        set_up(&scene, &(struct attempt){ .is_unbound = !rows[i].is_bound });
        buf_add_string(&data, "SSHSIG");
        wire_put_blob(&data, span_of(rows[i].name_space));
        wire_put_blob(&data, span_of(rows[i].reserved));
        wire_put_blob(&data, span_of(rows[i].algorithm));
        wire_put_blob(&data, span_head(SPAN(SESSION SESSION), rows[i].hash_len));
        buf_clear(&scene.request);
        add_request(&scene.request, rows[i].key, &data);
        check(judge(&scene, &verdict) == !rows[i].refusal, "row %zu: %s", i, verdict.refusal.message);
        check(strstr(verdict.refusal.message, OR(rows[i].refusal, "")), "row %zu: %s", i, verdict.refusal.message);
    }
}

/* The lowest bit is changed, which no valid flag has. */
static void test_every_byte_of_a_login_matters(void **state)
{
    AUTO(scene_free) struct scene scene = { 0 };
    struct buf *parts[] = { &scene.binding, &scene.request };
    struct ssh_verdict verdict;

    set_up(&scene, &(struct attempt){ .principal = "a.test" });
    for (size_t p = 0; p < COUNT(parts); p++) {
        for (size_t i = 0; i < buf_len(parts[p]); i++) {
            parts[p]->memory[i] ^= 1;
            check(!judge(&scene, &verdict), "part %zu, byte %zu", p, i);
            parts[p]->memory[i] ^= 1;
        }
    }
    assert_true(judge(&scene, &verdict));
}

static void test_random_input(void **state)
{
    static const char *const pieces[] = { "a",         "A",   "*", "?",  ".",  " ",     "a.test", "@",
                                          ":",         "22",  "=", "\n", "\"", "Host ", "Match ", "User ",
                                          "@revoked ", "|1|", KEY, "[",  "]",  "!",     "\\",     "::1" };
    unsigned seed = 1;

    for (int round = 0; round < 20000; round++) {
        AUTO_BUF struct buf input = { 0 };

        for (int left = rand_r(&seed) % 12; left > 0; left--)
            buf_add_string(&input, pieces[(size_t)rand_r(&seed) % (round % 2 ? COUNT(pieces) : 6)]);
        check(ssh_properties_hold(buf_span(&input)), "'%s'", buf_string(&input));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_servers),         cmocka_unit_test(test_config),
        cmocka_unit_test(test_known_hosts),     cmocka_unit_test(test_logins),
        cmocka_unit_test(test_file_signatures), cmocka_unit_test(test_every_byte_of_a_login_matters),
        cmocka_unit_test(test_random_input),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
