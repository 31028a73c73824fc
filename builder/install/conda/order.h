/*
 * The order in which packages are linked, which decides who wins a path that several own.
 *
 * A package wins over what it depends on. Otherwise the newer build wins: when a library is split
 * off, as libsqlite was from sqlite, the old builds that still hold it can be installed beside it.
 */
#pragma once

#include "builder/install/conda/session.h"

/*
 * `fetched` is what conda_fetch() gave for some of the pins in `all`. The cached rest are among the
 * records returned, since dependencies lead through them.
 */
json_t *conda_order_packages(const CondaSession *session, const json_t *all, const json_t *fetched);
