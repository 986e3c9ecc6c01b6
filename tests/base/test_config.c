#include "base/clock.h"
#include "base/util.h"
#include "config/setting.h"
#include "load.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

Test(config, the_defaults_ignore_the_real_environment)
{
    setenv("GYRE_LOOP", "epoll", 1);
    struct config config = load_quietly(NULL, NULL);
    cr_expect(config.rank == -1 && config.size == -1 && config.local_size == -1);
    cr_expect(!config.address[0] && !config.key[0] && !config.hostid[0]);
    cr_expect(config.loop == LOOP_AUTO && config.transport == TRANSPORT_AUTO);
    cr_expect(config.log == LOG_WARN && config.shm && config.gpu_peer);
    cr_expect(config.spin == 200 * MICROSECOND && config.create_timeout == 300 * SECOND);
    cr_expect(config.deadline == NEVER && config.liveness == 10 * SECOND);
    cr_expect(config.scratch == 9 * MIB && config.gpu_scratch == 48 * MIB);
}

Test(config, every_variable_reaches_its_field)
{
    struct config config = load_quietly(
        ENVIRONMENT("GYRE_RANK=2\r", "GYRE_SIZE= 8 ", "GYRE_LOCAL_SIZE='4'",
                    "GYRE_ADDRESS=\"[::1]:99\"\r", "GYRE_KEY=Ab c==", "GYRE_HOSTID=Box",
                    "GYRE_LOOP=io_uring", "GYRE_TRANSPORT=TCP", "GYRE_LOG=Error", "GYRE_SHM=no",
                    "GYRE_GPU_PEER=0", "GYRE_SPIN=0", "GYRE_CREATE_TIMEOUT=1.5s",
                    "GYRE_DEADLINE=500ms", "GYRE_LIVENESS=forever", "GYRE_SCRATCH=4 MB",
                    "GYRE_GPU_SCRATCH=1G"),
        NULL);
    cr_expect(config.rank == 2 && config.size == 8 && config.local_size == 4);
    cr_expect_str_eq(config.address, "[::1]:99");
    cr_expect_str_eq(config.key, "Ab c==");
    cr_expect_str_eq(config.hostid, "Box");
    cr_expect(config.loop == LOOP_URING && config.transport == TRANSPORT_TCP);
    cr_expect(config.log == LOG_ERROR && !config.shm && !config.gpu_peer);
    cr_expect(config.spin == 0 && config.create_timeout == 1500 * MILLISECOND);
    cr_expect(config.deadline == 500 * MILLISECOND && config.liveness == NEVER);
    cr_expect(config.scratch == 4 * MIB && config.gpu_scratch == 1024 * MIB);
}

Test(config, the_strongest_source_wins_and_is_remembered)
{
    char *const *environment = ENVIRONMENT("NCCL_HOSTID=nccl", "GYRE_HOSTID=gyre");
    struct config config = load_quietly(environment, "hostid=string");
    cr_expect_str_eq(config.hostid, "string");
    cr_expect_str_eq(setting_origin(&config, SETTING_HOSTID), "the settings string");
    config = load_quietly(environment, "hostid=");
    cr_expect_str_eq(config.hostid, "gyre");
    cr_expect_str_eq(setting_origin(&config, SETTING_HOSTID), "GYRE_HOSTID");
    config = load_quietly(ENVIRONMENT("NCCL_HOSTID=nccl", "GYRE_HOSTID= \r", "GYRE_SPIN=''"), "");
    cr_expect_str_eq(config.hostid, "nccl");
    cr_expect_str_eq(setting_origin(&config, SETTING_HOSTID), "NCCL_HOSTID");
    cr_expect_str_eq(setting_origin(&config, SETTING_SPIN), "the defaults");
}

Test(config, the_settings_string_forgives_spacing_case_and_quotes)
{
    const char *const texts[] = {
        "liveness=5s loop=epoll",
        "  liveness = 5s\tloop =epoll\r\n",
        "liveness=5 s loop= epoll",
        "loop=epoll liveness = 5 s",
        "GYRE_LIVENESS=5S gyre_Loop=EPOLL",
        "liveness=\"5 s\" loop='epoll'",
        "liveness=5s,loop=epoll",
        "liveness=5 s; loop=epoll;\n",
        "spin=0 liveness=1s key= loop=epoll liveness=5s",
        "\"liveness=5s loop=epoll\"",
    };
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        struct config config = load_quietly(NULL, texts[i]);
        cr_expect(config.liveness == 5 * SECOND && config.loop == LOOP_EPOLL && !config.key[0],
                  "%s", texts[i]);
    }
}

Test(config, a_key_arrives_whole)
{
    cr_expect_str_eq(load_quietly(NULL, "key=YWJj+/== rank=1").key, "YWJj+/==");
    cr_expect_str_eq(load_quietly(NULL, "key=a,b;c, rank=1").key, "a,b;c");
    cr_expect_str_eq(load_quietly(NULL, "key = \"it's rank=1\"").key, "it's rank=1");

    char text[CONFIG_TEXT_BYTES + 8];
    (void)snprintf(text, sizeof text, "key=%0*d", CONFIG_TEXT_BYTES - 1, 7);
    cr_expect_str_eq(load_quietly(NULL, text).key, text + 4);
    (void)snprintf(text, sizeof text, "key=%0*d", CONFIG_TEXT_BYTES, 7);
    cr_expect_str_eq(load_error(NULL, text).text,
                     "bad key in the settings string: the value is too long; "
                     "it accepts text of up to 319 bytes");
}

Test(config, no_message_shows_the_key)
{
    const char *const texts[] = {"key=my sesame",  "key=my sesame=", "key = sesame=",
                                 "key='sesame",    "key sesame",     "key:sesame",
                                 "kye=sesame",     "=sesame",        "log='info key=sesame'",
                                 "key='my'sesame", "log=key=sesame"};
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        cr_expect_null(strstr(load_error(NULL, texts[i]).text, "sesame"), "%s", texts[i]);
    cr_expect_null(strstr(load(ENVIRONMENT("GYRE_KYE=sesame"), NULL).log.text, "sesame"));

    struct config config = load_quietly(NULL, "key=sesame1");
    struct error error;
    cr_assert_eq(config_check(&config, "key=sesame2", &error), GYRE_ERR_INVALID);
    cr_expect_null(strstr(error.text, "sesame"));
}

Test(config, a_bad_value_names_the_setting_its_origin_and_what_it_accepts)
{
    cr_expect_str_eq(load_error(ENVIRONMENT("GYRE_LOOP=kqueue"), NULL).text,
                     "bad loop in GYRE_LOOP: \"kqueue\" is not understood; "
                     "it accepts auto, uring or epoll");
    cr_expect_str_eq(load_error(NULL, "liveness=5 loop=epoll").text,
                     "bad liveness in the settings string: \"5\" needs a unit, as in 5s or 5ms; "
                     "it accepts 100ms or more, or none");
    cr_expect_str_eq(load_error(ENVIRONMENT("GYRE_SCRATCH=2G"), NULL).text,
                     "bad scratch in GYRE_SCRATCH: \"2G\" is out of range; "
                     "it accepts 256KiB to 1GiB");
    expect_contains(load_error(NULL, "address=node").text, "host:port");
    expect_contains(load_error(NULL, "shm=maybe").text, "on or off");
    expect_contains(load_error(NULL, "loop epoll").text, "no \"=\" after \"loop\"");
    expect_contains(load_error(NULL, "loop='epoll").text, "no closing quote");
}

Test(config, ranges_include_their_ends)
{
    load_quietly(NULL, "rank=0 size=1 liveness=100ms scratch=256K gpu_scratch=4M deadline=1ms");
    load_quietly(NULL, "rank=4095 size=4096 local_size=4096 scratch=1G spin=1min");
    const char *const beyond[] = {
        "rank=-1",         "rank=4096",          "rank=4294967296",     "size=0",
        "size=4097",       "liveness=99.999ms",  "liveness=0",          "scratch=262143",
        "spin=forever",    "scratch=1073741825", "gpu_scratch=4194303", "deadline=0",
        "create_timeout=0"};
    for (size_t i = 0; i < COUNT_OF(beyond); i++)
        expect_contains(load_error(NULL, beyond[i]).text, "it accepts");
}

Test(config, settings_that_contradict_each_other_are_refused)
{
    cr_expect_str_eq(load_error(ENVIRONMENT("RANK=0", "WORLD_SIZE=4", "GYRE_RANK=4"), NULL).text,
                     "rank=4 (from GYRE_RANK) must be below size=4 (from WORLD_SIZE)");
    expect_contains(load_error(NULL, "size=2 local_size=3").text, "local_size=3");
    expect_contains(load_error(ENVIRONMENT("GYRE_SHM=off"), "transport=shm").text, "GYRE_SHM");
}

Test(config, an_unknown_name_gets_the_nearest_one)
{
    const char *const slips[][2] = {
        {"GYRE_TRANSPROT=tcp", "GYRE_TRANSPORT?"}, {"GYRE_LOG_LEVEL=info", "GYRE_LOG?"},
        {"GYRE_HOST_ID=a", "GYRE_HOSTID?"},        {"GYRE_TIMEOUT=1s", "GYRE_CREATE_TIMEOUT?"},
        {"GYRE_ADDR=a:1", "GYRE_ADDRESS?"},        {"GYRE_GPU_SCRATH=4M", "GYRE_GPU_SCRATCH?"},
        {"GYRE_WORLD_SIZE=2", "GYRE_SIZE?"},       {"gyre_loop=epoll", "GYRE_LOOP?"}};
    for (size_t i = 0; i < COUNT_OF(slips); i++) {
        struct loaded loaded = load(ENVIRONMENT((char *)slips[i][0]), NULL);
        cr_expect_eq(loaded.log.writes, 1);
        expect_contains(loaded.log.text, slips[i][1]);
    }
    cr_expect_str_eq(load_error(NULL, "livenes=5s").text,
                     "unknown setting \"livenes\" in the settings string; did you mean liveness?");
}

Test(config, the_log_level_covers_warnings_from_loading)
{
    load_quietly(ENVIRONMENT("GYRE_TYPO=1", "NCCL_DEBUG=loud", "NCCL_COMM_ID=x"), "log=error");
    load_quietly(ENVIRONMENT("GYRE_TYPO=1", "NCCL_DEBUG=NONE", "NCCL_COMM_ID=x"), NULL);
}

Test(config, a_later_settings_string_may_only_repeat)
{
    struct config config = load_quietly(ENVIRONMENT("GYRE_LIVENESS=5s"), "key=a");
    struct error error;
    cr_expect_eq(config_check(&config, NULL, &error), GYRE_OK);
    cr_expect_eq(config_check(&config, "liveness=5000ms key=a shm=1 rank=", &error), GYRE_OK);
    cr_expect_eq(config_check(&config, "rank=0", &error), GYRE_ERR_INVALID);
    cr_expect_eq(config_check(&config, "nonsense=1", &error), GYRE_ERR_INVALID);
    cr_assert_eq(config_check(&config, "liveness=6s", &error), GYRE_ERR_INVALID);
    expect_contains(error.text, "liveness=6s conflicts with 5s from GYRE_LIVENESS");
}

/* The kernel tries the store, so a refusal is an error code and not a crash. */
Test(config, the_snapshot_cannot_be_written)
{
    const struct config *config;
    struct error error;
    int ends[2];
    cr_assert_eq(config_load(NULL, "rank=1", &config, &error), GYRE_OK);
    cr_assert_eq(pipe(ends), 0);
    cr_assert_eq(write(ends[1], "xx", 2), 2);
    cr_expect(read(ends[0], (char *)config, 1) == -1 && errno == EFAULT);
    cr_expect(read(ends[0], (char *)(config + 1) - 1, 1) == -1 && errno == EFAULT);
    cr_expect_eq(config->rank, 1);
    config_free(config);
}

Test(config, every_prefix_of_a_string_loads_or_is_explained)
{
    const char text[] = "key='a b' liveness = 1.5 s,address=\"[::1]:9\";GYRE_SCRATCH=4 MiB =, ;'";
    for (size_t length = 0; length < sizeof text; length++) {
        char *prefix = strndup(text, length); /* exactly sized, for the address sanitizer */
        const struct config *config = NULL;
        struct error error = {0};
        if (config_load(NULL, prefix, &config, &error) != GYRE_OK)
            expect_contains(error.text, "the settings string");
        config_free(config);
        free(prefix);
    }
}
