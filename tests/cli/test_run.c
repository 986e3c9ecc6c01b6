/* gyre run. A rank that outlived it would hold the output open, and the test would time out. */
#include "base/util.h"
#include "tests/cli/command.h"

#include <criterion/criterion.h>
#include <errno.h>
#include <netinet/in.h>
#include <signal.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

TestSuite(run, .timeout = 60);

Test(run, gives_each_rank_its_place_in_the_job)
{
    struct outcome outcome =
        command_run("GYRE_RANK=9 GYRE_LOCAL_RANK=8 GYRE_SIZE=9 OTHER=kept gyre run -n 3 "
                    "sh -c 'echo $GYRE_RANK $GYRE_LOCAL_RANK $GYRE_SIZE $GYRE_LOCAL_SIZE $OTHER "
                    "${GYRE_ADDRESS%%:*}' | sort");
    cr_assert_str_eq(outcome.out, "0 0 3 3 kept 127.0.0.1\n"
                                  "1 1 3 3 kept 127.0.0.1\n"
                                  "2 2 3 3 kept 127.0.0.1\n");
}

Test(run, gives_each_rank_what_torch_reads_whatever_was_set)
{
    struct outcome outcome = command_run(
        "RANK=9 WORLD_SIZE=10 MASTER_ADDR=other TORCHELASTIC_USE_AGENT_STORE=True gyre run -n 2 "
        "sh -c 'echo $RANK $LOCAL_RANK $WORLD_SIZE $LOCAL_WORLD_SIZE $MASTER_ADDR "
        "$TORCHELASTIC_USE_AGENT_STORE' | sort");
    cr_assert_str_eq(outcome.out, "0 0 2 2 127.0.0.1\n1 1 2 2 127.0.0.1\n");
}

Test(run, gives_two_jobs_at_once_four_ports)
{
    struct outcome outcome =
        command_run("export SHOW='echo $MASTER_PORT; echo ${GYRE_ADDRESS#*:}'; gyre run -n 1 "
                    "sh -c \"$SHOW\"'; gyre run -n 2 sh -c \"$SHOW\"' | sort -u");
    cr_assert_eq(count_in(outcome.out, "\n"), 4, "%s", outcome.out);
}

Test(run, does_not_set_torchs_variables_against_a_scripts_own_numbering)
{
    struct outcome outcome =
        command_run("gyre run -n 2 env GYRE_LOCAL_SIZE=1 GYRE_LOCAL_RANK=0 gyre bench barrier "
                    "--memory host --time 1ms");
    ASSERT_STATUS(outcome, 0);
    cr_assert_eq(count_in(outcome.err, "ignoring"), 0, "%s", outcome.err);
}

Test(run, gives_each_job_one_new_key)
{
    struct outcome outcome = command_run(
        "for job in 1 2; do GYRE_KEY=old gyre run -n 2 printenv GYRE_KEY; done | sort -u");
    cr_assert_eq(count_in(outcome.out, "\n"), 2, "%s", outcome.out);
    cr_assert_eq(strspn(outcome.out, "0123456789abcdef"), 64, "%s", outcome.out);
}

static int try_to_listen(long port, int reuse)
{
    struct sockaddr_in address = {.sin_family = AF_INET,
                                  .sin_port = htons((uint16_t)port),
                                  .sin_addr = {htonl(INADDR_LOOPBACK)}};
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &reuse, sizeof reuse);
    int code = bind(fd, (struct sockaddr *)&address, sizeof address) || listen(fd, 1) ? errno : 0;
    close(fd);
    return code;
}

Test(run, holds_the_ports_for_a_rank_that_reuses_the_address)
{
    struct command command = command_start(
        "exec gyre run -n 1 sh -c 'echo ${GYRE_ADDRESS#*:}; echo $MASTER_PORT; exec sleep 100'");
    for (int i = 0; i < 2; i++) {
        long port = command_read_number(&command);
        cr_expect_eq(try_to_listen(port, 0), EADDRINUSE);
        cr_expect_eq(try_to_listen(port, 1), 0);
    }
    kill(command.pid, SIGTERM);
    command_finish(&command);
}

Test(run, leaves_the_programs_arguments_alone)
{
    struct outcome outcome = command_run("gyre run -n 1 printf '[%%s]' -n 'a b' --help");
    ASSERT_STATUS(outcome, 0);
    cr_assert_str_eq(outcome.out, "[-n][a b][--help]");
}

Test(run, gives_its_input_to_rank_0_alone)
{
    struct outcome outcome = command_run(
        "printf 'a\\nb\\nc\\n' | gyre run -n 3 sh -c 'read line; echo $GYRE_RANK=$line' | sort");
    cr_assert_str_eq(outcome.out, "0=a\n1=\n2=\n");
}

Test(run, stops_the_others_and_passes_on_a_failed_ranks_status)
{
    struct outcome outcome =
        command_run("gyre run -n 3 -- sh -c '[ $GYRE_RANK = 1 ] && exit 7; exec sleep 100'");
    ASSERT_STATUS(outcome, 7);
    cr_assert_str_eq(outcome.err, "gyre run: rank 1 exited with status 7; stopping the others\n");
}

Test(run, reports_a_killed_rank_as_128_plus_the_signal)
{
    struct outcome outcome =
        command_run("gyre run -n 2 sh -c '[ $GYRE_RANK = 0 ] && kill -KILL $$; exec sleep 100'");
    ASSERT_STATUS(outcome, 128 + SIGKILL);
    ASSERT_HAS(outcome.err, "rank 0 was ended by signal 9");
}

/* Starts two ranks that run `setup` and then wait, and stores their process ids. */
static struct command start_pair(const char *flags, const char *setup, pid_t ranks[2])
{
    char script[256];
    (void)snprintf(script, sizeof script,
                   "exec gyre run -n 2 %s sh -c '%s; echo $$; while :; do sleep 0.01; done'", flags,
                   setup);
    struct command command = command_start(script);
    for (int i = 0; i < 2; i++) {
        ranks[i] = (pid_t)command_read_number(&command);
        cr_assert_gt(ranks[i], 1);
    }
    return command;
}

Test(run, asks_the_others_to_stop_before_it_kills)
{
    pid_t ranks[2];
    struct command command = start_pair("--grace 50s", "trap \"echo asked; exit 3\" TERM", ranks);
    kill(ranks[0], SIGUSR1);
    struct outcome outcome = command_finish(&command);
    ASSERT_STATUS(outcome, 128 + SIGUSR1);
    cr_assert_str_eq(outcome.out, "asked\n");
}

Test(run, kills_a_rank_that_ignores_the_request)
{
    pid_t ranks[2];
    struct command command = start_pair("--grace 20ms", "trap \"\" TERM", ranks);
    kill(ranks[0], SIGUSR1);
    struct outcome outcome = command_finish(&command);
    ASSERT_STATUS(outcome, 128 + SIGUSR1);
}

Test(run, keeps_going_if_asked_and_still_reports_the_first_failure)
{
    pid_t ranks[2];
    struct command command = start_pair("--keep-going", "trap \"exit 4\" USR2", ranks);
    kill(ranks[0], SIGKILL);
    /* The id lives on until the launcher has collected the rank. */
    while (kill(ranks[0], 0) == 0)
        usleep(1000);
    kill(command.pid, SIGUSR2);
    struct outcome outcome = command_finish(&command);
    ASSERT_STATUS(outcome, 128 + SIGKILL);
    ASSERT_HAS(outcome.err, "exited with status 4\n");
}

Test(run, forwards_signals_to_every_rank)
{
    static const int forwarded[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
    for (size_t i = 0; i < COUNT_OF(forwarded); i++) {
        char trap[64];
        (void)snprintf(trap, sizeof trap, "trap \"echo heard; exit 0\" %d", forwarded[i]);
        pid_t ranks[2];
        struct command command = start_pair("", trap, ranks);
        kill(command.pid, forwarded[i]);
        struct outcome outcome = command_finish(&command);
        ASSERT_STATUS(outcome, 0);
        cr_assert_str_eq(outcome.out, "heard\nheard\n");
    }
}

Test(run, takes_its_ranks_along_when_it_is_killed)
{
    pid_t ranks[2];
    struct command command = start_pair("", ":", ranks);
    kill(command.pid, SIGKILL);
    struct outcome outcome = command_finish(&command);
    ASSERT_STATUS(outcome, -SIGKILL);
}

Test(run, ends_what_its_ranks_leave_behind)
{
    struct command command = command_start(
        "gyre run -n 1 --grace 20ms sh -c 'trap \"\" TERM; setsid sleep 100 >&- & echo $!'");
    pid_t orphan = (pid_t)command_read_number(&command);
    struct outcome outcome = command_finish(&command);
    ASSERT_STATUS(outcome, 0);
    cr_assert(kill(orphan, 0) != 0 && errno == ESRCH);
}

Test(run, spares_a_child_that_its_shell_left_it)
{
    struct command command = command_start("sleep 100 >&- & echo $!; exec gyre run -n 1 true");
    pid_t bystander = (pid_t)command_read_number(&command);
    struct outcome outcome = command_finish(&command);
    ASSERT_STATUS(outcome, 0);
    cr_assert_gt(bystander, 1);
    cr_assert_eq(kill(bystander, SIGKILL), 0);
}

Test(run, says_once_that_a_program_cannot_run)
{
    struct outcome outcome = command_run("gyre run -n 3 no-such-program");
    ASSERT_STATUS(outcome, 127);
    cr_assert_str_eq(outcome.err,
                     "gyre run: cannot run \"no-such-program\": No such file or directory\n");
    outcome = command_run("gyre run -n 3 /dev/null");
    ASSERT_STATUS(outcome, 126);
    ASSERT_HAS(outcome.err, "Permission denied");
}

Test(run, restarts_a_rank_in_the_same_place_only_so_often)
{
    struct outcome outcome =
        command_run("gyre run -n 2 --restart=2 sh -c '[ $GYRE_RANK = 0 ] && exec sleep 100; "
                    "echo $GYRE_RANK $GYRE_ADDRESS $GYRE_KEY; exit 7' | uniq -c");
    cr_assert_eq(count_in(outcome.out, "\n"), 1, "%s", outcome.out);
    ASSERT_HAS(outcome.out, " 3 1 127.0.0.1:");
    cr_assert_eq(count_in(outcome.err, "status 7; starting it again"), 2, "%s", outcome.err);
    ASSERT_HAS(outcome.err, "status 7; stopping the others");
}

Test(run, restarts_no_rank_once_the_job_was_told_to_end)
{
    struct outcome outcome =
        command_run("exec gyre run -n 1 --restart sh -c 'kill $PPID; exec sleep 100'");
    ASSERT_STATUS(outcome, 128 + SIGTERM);
    cr_assert_eq(count_in(outcome.err, "again"), 0, "%s", outcome.err);
}
