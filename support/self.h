/*
 * The running program, which is either installed or relocatable.
 *
 * A relocatable cukiln brings its own loader, glibc and libraries, in SELF_LIBRARY_DIR below any
 * prefix. packaging/bundle lays that out, and packaging/launcher.c starts it. The kernel then takes
 * the loader for the program, so /proc/self/exe alone does not start cukiln again.
 */
#pragma once

#define VERSION "0.2.0"

#define SELF_LAUNCHER "/bin/cukiln"
#define SELF_LIBRARY_DIR "/lib/cukiln"
#define SELF_LOADER SELF_LIBRARY_DIR "/ld.so"

/* Finds out which kind this is, and sets a UTF-8 locale. Comes first in main(). */
void self_init(void);

/* What to execute in place of /proc/self/exe, or NULL if that will do. It passes argv[0] on. */
const char *self_get_launcher(void);

/*
 * For a container whose command is cukiln. The kernel drops the signals that would end process 1,
 * such as Ctrl-C and a pod's SIGTERM, and kills every other one when that one exits. So there this
 * returns in a child, while the parent passes signals on and exits as the child does. No thread may
 * exist yet.
 */
void self_fork_if_pid_1(void);
