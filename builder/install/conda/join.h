/* Makes one environment of a prefix and its neighbours, or says why there can be none. */
#pragma once

#include "builder/install/conda/neighbours.h"

/* Fails if the pins bring a Python that the neighbours are not for. Changes nothing. */
bool conda_join_check(const CondaSession *session, const CondaNeighbours *neighbours,
                      const json_t *pins, GError **error);

/*
 * Once the pins are linked. Removes what is left of pip's packages that they replace, and fails if
 * one had to stay. Then shows the hidden Python's packages and commands to the prefix's. `first`
 * says whether the prefix should now move to the front of PATH.
 */
bool conda_join(const CondaSession *session, const CondaNeighbours *neighbours, const json_t *pins,
                bool *first, GError **error);
