/* The subcommands. Each takes the words from its own name on, and returns the exit status. Main
 * thread. */
#pragma once

int command_run(int argc, char **argv);
int command_bench(int argc, char **argv);
int command_doctor(int argc, char **argv);
int command_status(int argc, char **argv);
int command_trace(int argc, char **argv);
int command_replay(int argc, char **argv);
