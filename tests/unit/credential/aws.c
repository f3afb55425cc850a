#include "aws_properties.h"
#include "unit.h"

#define CREDENTIAL "Credential=ID/" EXAMPLE_SCOPE
#define DATED "\nx-amz-date:" EXAMPLE_STAMP
#define IN_HEADER "\nauthorization:AWS4-HMAC-SHA256 " CREDENTIAL ", SignedHeaders=host;x-amz-date, Signature=00" DATED
#define IN_QUERY \
    "/?X-Amz-Algorithm=AWS4-HMAC-SHA256&X-Amz-Credential=ID%2F20130524%2Fus-east-1%2Fs3%2Faws4_request&X-Amz-" \
    "Date=" EXAMPLE_STAMP "&X-Amz-SignedHeaders=host&X-Amz-Signature=00"

static const struct {
    const char *request;
    enum aws_scheme scheme;
} claims[] = {
    { "/?a=b\nauthorization:Bearer AWS4-", AWS_UNSIGNED },
    { "/" IN_HEADER, AWS_SIGV4 },
    { "/\nAuthorization:AWS4-HMAC-SHA256 " CREDENTIAL
      ",SignedHeaders=:authority,Signature=00\ndate:Fri, 24 May 2013 00:00:00 GMT",
      AWS_SIGV4 },
    { IN_QUERY, AWS_SIGV4 },
    { IN_QUERY "&X-Amz-Expires=60", AWS_SIGV4 },
    { "/\nauthorization:AWS ID:AA==\ndate:Fri, 24 May 2013 00:00:00 +0000", AWS_SIGV2 },
    { "/?AWSAccessKeyId=ID&Signature=AA&Expires=1&x-amz-acl=a&acl", AWS_SIGV2 },
    { "/?AWSAccessKeyId=ID&Signature=AA&SignatureVersion=2", AWS_OTHER },
    { "/\nauthorization:AWS4-ECDSA-P256-SHA256 Credential=ID/20130524/s3/aws4_request", AWS_OTHER },
    { "/?AWSAccessKeyId=ID&Signature=AA", AWS_UNREADABLE },
    { "/?AWSAccessKeyId=ID&Signature=AA&Expires=1&content-type=a%0A9999999999", AWS_UNREADABLE },
    { IN_QUERY "&X-Amz-Expires=60&x-amz-expires=604800", AWS_UNREADABLE },
    { IN_QUERY "&X-Amz-Expires=+604800", AWS_UNREADABLE },
    { IN_QUERY "&X-Amz-%43redential=OTHER", AWS_UNREADABLE },
    { IN_QUERY IN_HEADER, AWS_UNREADABLE },
    { "/?a=b;c=d", AWS_UNSIGNED },
    { "/?a=b;X-Amz-Credential=OTHER", AWS_UNREADABLE },
    { IN_QUERY "&a=;;AWSAccessKeyId=OTHER", AWS_UNREADABLE },
    { "/\nauthorization:AWS their-key ID:AA==" DATED, AWS_UNREADABLE },
    { "/\nauthorization:AWS ID:AA== their-key" DATED, AWS_UNREADABLE },
    { "/\nauthorization:AWS4-HMAC-SHA256 " CREDENTIAL ", SignedHeaders=host, Signature=00\ttheir-key" DATED,
      AWS_UNREADABLE },
    { "/\nauthorization:Basic AA" IN_HEADER, AWS_UNREADABLE },
    { "/\nauthorization:aws4-hmac-sha256 x", AWS_UNREADABLE },
    { "/\nauthorization:AWS4-HMAC-SHA256 " CREDENTIAL ", " CREDENTIAL ", SignedHeaders=host, Signature=00" DATED,
      AWS_UNREADABLE },
    { "/\nauthorization:AWS4-HMAC-SHA256 " CREDENTIAL ", SignedHeaders=host;a;a, Signature=00" DATED, AWS_UNREADABLE },
    { "/\nauthorization:AWS4-HMAC-SHA256 " CREDENTIAL ", SignedHeaders=x-amz-date, Signature=00" DATED,
      AWS_UNREADABLE },
    { "/\nauthorization:AWS4-HMAC-SHA256 " CREDENTIAL ", SignedHeaders=host, Signature=00", AWS_UNREADABLE },
};

static void a_claim_is_read_from_either_place(void **state)
{
    for (size_t i = 0; i < COUNT(claims); i++) {
        AUTO_HEAD struct http_head head;
        AUTO_AWS_CLAIM struct aws_claim claim = { 0 };

        read_request(span_of(claims[i].request), &head);
        aws_claim_read(&head, &claim);
        check(claim.scheme == claims[i].scheme, "row %zu", i);
        check(claim.scheme == AWS_UNSIGNED || claim.scheme == AWS_UNREADABLE || span_is(buf_span(&claim.id), "ID"),
              "row %zu", i);
        check(claim.scheme != AWS_SIGV4 || (claim.signed_at == 1369353600 && aws_claim_is_for_s3(&claim)), "row %zu",
              i);
    }
}

static void add_example_body(struct buf *out)
{
    buf_add_string(out, "10000;chunk-signature=ad80c730a21e5b8d04586a2213dd63b9a0e99e0e2307b0ade35a65485a288648\r\n");
    add_repeated(out, "a", 65536);
    buf_add_string(out, "\r\n400;chunk-signature=0055627c9e194cb4542bae2aa5492e3c1575bbb81b612b7d234b86a503ef5497\r\n");
    add_repeated(out, "a", 1024);
    buf_add_string(out,
                   "\r\n0;chunk-signature=b6c6ea8a5354eaf15b3cb7646744f4275b71ea724fed81ceb9323e279d449df9\r\n\r\n");
}

static void the_manuals_example_is_signed_as_it_says(void **state)
{
    AUTO_HEAD struct http_head head;
    AUTO_AWS_CLAIM struct aws_claim claim = { 0 };
    AUTO_BUF struct buf text = { 0 };
    AUTO_BUF struct buf signature = { 0 };
    struct sigv4_key key;

    read_request(
        SPAN("/examplebucket/chunkObject.txt" DATED "\nx-amz-storage-class:REDUCED_REDUNDANCY\n"
             "x-amz-content-sha256:" AWS_SIGNED_CHUNKS "\nContent-Encoding:aws-chunked\n"
             "x-amz-decoded-content-length:66560\nContent-Length:66824\nAuthorization:AWS4-HMAC-SHA256 " CREDENTIAL
             ",SignedHeaders=content-encoding;content-length;host;x-amz-content-sha256;x-amz-date;"
             "x-amz-decoded-content-length;x-amz-storage-class,Signature=00"),
        &head);
    aws_claim_read(&head, &claim);
    sigv4_add_text(&text, &head, &claim, 0, SPAN(AWS_SIGNED_CHUNKS));
    sigv4_key_derive(&key, SPAN(EXAMPLE_SECRET), &claim);
    sigv4_add_signature(&signature, &key, &text);
    assert_holds(&signature, SPAN(EXAMPLE_SEED));
}

static void chunks_are_checked_and_keep_their_length(void **state)
{
    AUTO_BUF struct buf body = { 0 };
    AUTO_BUF struct buf out = { 0 };

    add_example_body(&body);
    assert_null(pass_chunks(buf_span(&body), false, "another key", 1000, &out));
    assert_true(buf_len(&out) == buf_len(&body) && !span_contains(buf_span(&out), SPAN("ad80c730a21e")));
    for (size_t step = 1; step < 200; step += 33)
        assert_true(chunks_are_sound(buf_span(&body), false, step));
    assert_non_null(pass_chunks(buf_span(&body), true, EXAMPLE_SECRET, 1000, &out));
    assert_non_null(pass_chunks(span_head(buf_span(&body), 66000), false, EXAMPLE_SECRET, 1000, &out));
    assert_non_null(
        strstr(pass_chunks(SPAN("1000001;chunk-signature=" EXAMPLE_SEED "\r\n"), false, "", 9, &out), "16 MiB"));

    buf_clear(&out);
    body.memory[1000] = 'b';
    assert_non_null(pass_chunks(buf_span(&body), false, EXAMPLE_SECRET, 1000, &out));
    assert_int_equal(buf_len(&out), 0);
}

static void the_chunks_that_are_held_are_limited_together(void **state)
{
    static const struct span line = BYTES("1000000;chunk-signature=" EXAMPLE_SEED "\r\n");
    struct aws_chunks uploads[LIMIT_AWS_CHUNKS_BYTES / LIMIT_AWS_CHUNK_BYTES + 1] = { 0 };
    AUTO_BUF struct buf out = { 0 };

    for (int round = 0; round < 2; round++) {
        for (size_t i = 0; i < COUNT(uploads); i++)
            assert_int_equal(!!aws_chunks_pass(&uploads[i], line, false, &out), i + 1 == COUNT(uploads));
        for (size_t i = 0; i < COUNT(uploads); i++)
            aws_chunks_free(&uploads[i]);
        memset(uploads, 0, sizeof(uploads));
    }
}

static void damage(struct buf *text, unsigned *seed)
{
    static const char bytes[] = "\n\r;:,=&%/?<\"\\ 0a";

    for (int left = rand_r(seed) % 4; left; left--) {
        size_t at = (size_t)rand_r(seed) % (rand_r(seed) % 2 ? buf_len(text) : MIN(buf_len(text), 200));

        text->memory[rand_r(seed) % 2 ? at : buf_len(text) - 1 - at] = bytes[(size_t)rand_r(seed) % sizeof(bytes)];
    }
}

static void damaged_inputs_break_no_property(void **state)
{
    static const char *const others[] = {
        "{\"Credentials\":{\"AccessKeyId\":\"a\",\"SecretAccessKey\":\"b\\/\\u00e9\",\"SessionToken\":null}}",
        "<a><CanonicalRequestBytes>41 57</CanonicalRequestBytes><CanonicalRequestBytes>53",
    };
    unsigned seed = 1;

    for (unsigned i = 0; i < 4000; i++) {
        AUTO_BUF struct buf text = { 0 };

        if (i % 40 == 0)
            add_example_body(&text);
        else
            buf_add_string(&text, i % 4 ? claims[(size_t)rand_r(&seed) % COUNT(claims)].request : others[i / 4 % 2]);
        damage(&text, &seed);
        check(request_is_sound(buf_span(&text), i) && chunks_are_sound(buf_span(&text), false, 1 + i % 97) &&
                  export_is_sound(buf_span(&text)) && error_is_sound(buf_span(&text)),
              "case %u", i);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_claim_is_read_from_either_place),
        cmocka_unit_test(the_manuals_example_is_signed_as_it_says),
        cmocka_unit_test(chunks_are_checked_and_keep_their_length),
        cmocka_unit_test(the_chunks_that_are_held_are_limited_together),
        cmocka_unit_test(damaged_inputs_break_no_property),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
