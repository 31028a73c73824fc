/* Each is in the file of its name, but logout in login.c and diff in inspect.c. See main.c. */
#pragma once

#include "cmd/cli.h"

bool cmd_init(Cli *cli, GError **error);
bool cmd_emit(Cli *cli, GError **error);
bool cmd_build(Cli *cli, GError **error);
bool cmd_tag(Cli *cli, GError **error);
bool cmd_join(Cli *cli, GError **error);
bool cmd_lock(Cli *cli, GError **error);
bool cmd_check(Cli *cli, GError **error);
bool cmd_run(Cli *cli, GError **error);
bool cmd_resolve(Cli *cli, GError **error);
bool cmd_pull(Cli *cli, GError **error);
bool cmd_push(Cli *cli, GError **error);
bool cmd_login(Cli *cli, GError **error);
bool cmd_logout(Cli *cli, GError **error);
bool cmd_images(Cli *cli, GError **error);
bool cmd_doctor(Cli *cli, GError **error);
bool cmd_inspect(Cli *cli, GError **error);
bool cmd_diff(Cli *cli, GError **error);
bool cmd_gc(Cli *cli, GError **error);
bool cmd_rm(Cli *cli, GError **error);
bool cmd_rehearse(Cli *cli, GError **error);
bool cmd_smoke(Cli *cli, GError **error);

/* cmd_build() under one of Docker's names for it. */
bool build_as_docker(Cli *cli, GError **error);
