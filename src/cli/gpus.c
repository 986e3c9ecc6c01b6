#include "cli/gpus.h"

#include "cli/common/say.h"

#include <errno.h>
#include <sys/wait.h>
#include <unistd.h>

struct device_survey gpus_survey_in_child(void)
{
    struct device_survey survey = {0};
    int ends[2];
    pid_t child = pipe(ends) == 0 ? fork() : -1;
    if (child < 0)
        say_fatal("cannot start a process: %s", error_describe(errno));
    if (child == 0) {
        survey = device_survey();
        _exit(write(ends[1], &survey, sizeof survey) == sizeof survey ? 0 : 1);
    }
    close(ends[1]);
    if (read(ends[0], &survey, sizeof survey) != sizeof survey)
        survey = (struct device_survey){.why_not = "the CUDA driver failed to start"};
    close(ends[0]);
    waitpid(child, NULL, 0);
    return survey;
}
