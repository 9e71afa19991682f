/* What people write to name a store, and where S3's settings come from. */
#include "store/url.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/size.h"
#include "store/aws.h"
#include "store/s3_text.h"
#include "support/suite.h"

static mst_url url;
static mst_aws aws;
static mst_error error;
static char files[2][32];

static void start(void)
{
    setenv("HOME", "/no/home", 1);
}

static void stop(void)
{
    mst_url_free(&url);
    mst_aws_free(&aws);
    unlink(files[0]);
    unlink(files[1]);
}

static const struct {
    const char *text;
    uint64_t bytes; /* UINT64_MAX: it is refused */
} sizes[] = {{"0", 0},
             {" 12 ", 12},
             {"1k", 1024},
             {"1KB", 1000},
             {"100G", UINT64_C(100) << 30},
             {"100 GiB", UINT64_C(100) << 30},
             {"2Gi", UINT64_C(2) << 30},
             {"1.5TB", 1500000000000},
             {".5m", 1 << 19},
             {"7 bytes", 7},
             {"", UINT64_MAX},
             {"G", UINT64_MAX},
             {"-1G", UINT64_MAX},
             {"1,5G", UINT64_MAX},
             {"1.5", UINT64_MAX},
             {"1.2.3M", UINT64_MAX},
             {"1X", UINT64_MAX},
             {"1GBs", UINT64_MAX},
             {"99999P", UINT64_MAX}};

START_TEST(sizes_are_read_as_people_write_them)
{
    uint64_t bytes = UINT64_MAX;
    ck_assert_int_eq(mst_size_parse(sizes[_i].text, &bytes), sizes[_i].bytes != UINT64_MAX);
    ck_assert_uint_eq(bytes, sizes[_i].bytes);
}

static const struct {
    const char *text, *bucket, *path;
    uint64_t max;
} good[] = {
    {"/data/kv", NULL, "/data/kv", 0},
    {" cache\n", NULL, "cache", 0},
    {"~/kv?max=1K", NULL, "/no/home/kv", 1024},
    {"/what?/50%20off", NULL, "/what?/50%20off", 0},
    {"/what??MAX=2k&create=no", NULL, "/what?", 2048},
    {"c:d/e://f", NULL, "c:d/e://f", 0},
    {"file:///a%20b/100%?max=1%20KB", NULL, "/a b/100%", 1000},
    {"FILE://localhost/data", NULL, "/data", 0},
    {"file:/data?readonly", NULL, "/data", 0},
    {"s3://bucket", "bucket", "", 0},
    {"S3://my.bucket/", "my.bucket", "", 0},
    {"s3://b//a b/%41/?region=x", "b", "a b/%41/", 0},
};

START_TEST(urls_are_read_as_people_write_them)
{
    ck_assert_msg(!mst_url_parse(&url, good[_i].text, &error), "%s", error.text);
    ck_assert_pstr_eq(url.bucket, good[_i].bucket);
    ck_assert_str_eq(url.path, good[_i].path);
    ck_assert_uint_eq(url.max, good[_i].max);
}

static const char *const bad[][2] = {
    {" ", "names no directory"},
    {"file://data/kv", "three slashes"},
    {"gs://bucket", "no store of the kind gs://"},
    {"/data?size=1G", "no option \"size\": it takes max, readonly, create"},
    {"/data?max=lots", "max is \"lots\": expected a size"},
    {"/data?max=0", "max is \"0\""},
    {"s3://b?max=1G", "an S3 store has no option \"max\""},
    {"s3://", "a bucket's name"},
    {"s3://host:9000/b", "give a server as ?endpoint="},
    {"s3://id:secret@b", "credentials in the environment"},
    {"s3://b/a/../c", "cannot hold"},
    {"s3://b?connections=0", "expected 1 to 1000"},
    {"s3://b?region=a/b", "the region is"},
    {"s3://b?style=dns", "expected path or virtual"},
    {"s3://b?endpoint=ftp://h", "expected an address"},
    {"s3://b?endpoint=http://h%0d%0aX:y", "expected an address"},
    {"s3://b?endpoint=http://id:secret@h", "holds a user's name"},
    {"s3://b?profile=work", "no profile \"work\" in /no/home/.aws/credentials"},
};

static muster_status resolve(const char *text)
{
    mst_url_free(&url);
    mst_aws_free(&aws);
    aws = (mst_aws){0};
    MST_TRY(mst_url_parse(&url, text, &error));
    return mst_aws_read(&aws, &url, &error);
}

START_TEST(a_bad_url_says_why_and_shows_no_secret)
{
    assert_status(resolve(bad[_i][0]), MUSTER_ERR_INVALID);
    assert_contains(error.text, bad[_i][1]);
    ck_assert_ptr_null(strstr(error.text, "secret"));
}

static const char *const addresses[][2] = {
    {"s3://kv", "https://kv.s3.us-east-1.amazonaws.com"},
    {"s3://k.v?region=eu-west-1", "https://s3.eu-west-1.amazonaws.com/k.v"},
    {"s3://kv?region=cn-north-1&style=path", "https://s3.cn-north-1.amazonaws.com.cn/kv"},
    {"s3://kv?endpoint=HTTP://minio:9000/", "http://minio:9000/kv"},
    {"s3://kv?endpoint=store.example&style=virtual-host", "https://kv.store.example"},
    {"s3://kv?endpoint=http://[::1]:9000", "http://[::1]:9000/kv"},
};

START_TEST(the_bucket_s_address_follows_from_the_url)
{
    assert_status(resolve(addresses[_i][0]), MUSTER_OK);
    ck_assert_str_eq(aws.base, addresses[_i][1]);
    ck_assert_ptr_null(aws.credentials.key_id);
}

static void write_file(int which, const char *text)
{
    snprintf(files[which], sizeof files[which], "/tmp/muster-aws-XXXXXX");
    FILE *file = fdopen(mkstemp(files[which]), "w");
    ck_assert(file && fputs(text, file) >= 0 && fclose(file) == 0);
    setenv(which ? "AWS_CONFIG_FILE" : "AWS_SHARED_CREDENTIALS_FILE", files[which], 1);
}

START_TEST(the_url_outranks_the_variables_and_those_the_files)
{
    write_file(0,
               "\xef\xbb\xbf[default]\r\n# aws_access_key_id = OLD\r\nAWS_ACCESS_KEY_ID = ID \r\n"
               "aws_secret_access_key=a/b#c=;d ; mine\r\n\r\n[ work ] # at the office\n"
               "  aws_access_key_id: \"WORK\"\naws_secret_access_key = w\naws_session_token = t==");
    write_file(1, "[default]\nregion = eu-west-1\n[profile  work]\nregion=us-west-2\n"
                  "endpoint_url = http://files:1\ns3 =\n  addressing_style = virtual\n");
    assert_status(resolve("s3://b"), MUSTER_OK);
    ck_assert_str_eq(aws.credentials.key_id, "ID");
    ck_assert_str_eq(aws.credentials.secret, "a/b#c=;d");
    ck_assert_ptr_null(aws.credentials.token);
    ck_assert_str_eq(aws.region, "eu-west-1");

    setenv("AWS_PROFILE", "work", 1);
    assert_status(resolve("s3://b"), MUSTER_OK);
    ck_assert_str_eq(aws.credentials.key_id, "WORK");
    ck_assert_str_eq(aws.credentials.token, "t==");
    ck_assert_str_eq(aws.base, "http://b.files:1");

    setenv("AWS_ACCESS_KEY_ID", "ENV\n", 1);
    assert_status(resolve("s3://b"), MUSTER_ERR_INVALID);
    assert_contains(error.text, "lack their AWS_SECRET_ACCESS_KEY");
    setenv("AWS_SECRET_ACCESS_KEY", "e", 1);
    setenv("AWS_DEFAULT_REGION", "ap-south-1", 1);
    setenv("AWS_ENDPOINT_URL", "http://all:1", 1);
    setenv("AWS_ENDPOINT_URL_S3", "http://s3:1", 1);
    assert_status(resolve("s3://b?style=path"), MUSTER_OK);
    ck_assert(strcmp(aws.credentials.key_id, "ENV") == 0 && !aws.credentials.token);
    ck_assert_str_eq(aws.region, "ap-south-1");
    ck_assert_str_eq(aws.base, "http://s3:1/b");

    assert_status(resolve("s3://b?profile=default&endpoint=http://url:1"), MUSTER_OK);
    ck_assert_str_eq(aws.credentials.key_id, "ID");
    ck_assert_str_eq(aws.base, "http://url:1/b");

    setenv("AWS_SESSION_TOKEN", "t\r\nHost: elsewhere", 1);
    assert_status(resolve("s3://b"), MUSTER_ERR_INVALID);
}

START_TEST(a_listing_is_read_page_by_page)
{
    mst_errand errand = {.verb = MST_LIST, .name = "0123456789abcdef/rank0of1"};
    const char *page =
        "<ListBucketResult><IsTruncated>true</IsTruncated><NextContinuationToken>a+b&amp;=</"
        "NextContinuationToken><Contents><Key>p/notes</Key><Size>1</Size></Contents><Contents>"
        "<Key>p&lt;/x/000102030405060708090a0b0c0d0e0f</Key><LastModified>2001-09-09T01:46:40.250Z"
        "</LastModified><Size>5000000000</Size></Contents></ListBucketResult>";
    ck_assert(mst_s3_read_page(page, &errand));
    size_t count;
    const mst_listed_name *entry = mst_errand_entries(&errand, &count);
    ck_assert(count == 1 && entry->bytes == 5000000000);
    ck_assert_int_eq(entry->used_ns, 1000000000250000000);
    mst_buffer text = {0};
    mst_put_s3_url(&text, "http://h/b", "p <\xc3\xa9/", &errand);
    ck_assert_str_eq(text.data,
                     "http://h/b/?continuation-token=a%2Bb%26%3D&delimiter=%2F&list-type=2&"
                     "prefix=p%20%3C%C3%A9%2F0123456789abcdef%2Frank0of1%2F");
    ck_assert_msg(!mst_s3_read_page(page, &errand), "the same token again would never end");
    mst_buffer_free(&text);
    mst_errand_free(&errand);
}

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, start, stop);
    tcase_add_loop_test(tests, sizes_are_read_as_people_write_them, 0, MST_COUNT(sizes));
    tcase_add_loop_test(tests, urls_are_read_as_people_write_them, 0, MST_COUNT(good));
    tcase_add_loop_test(tests, a_bad_url_says_why_and_shows_no_secret, 0, MST_COUNT(bad));
    tcase_add_loop_test(tests, the_bucket_s_address_follows_from_the_url, 0, MST_COUNT(addresses));
    tcase_add_test(tests, the_url_outranks_the_variables_and_those_the_files);
    tcase_add_test(tests, a_listing_is_read_page_by_page);
}
