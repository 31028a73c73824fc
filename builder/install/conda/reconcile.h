/* Makes one environment of a prefix and the existing packages, or says why it cannot. */
#pragma once

#include "builder/install/conda/existing.h"

/* Fails if the pins bring a Python that the existing packages are not for. Changes nothing. */
bool conda_check_python(const CondaSession *session, const ExistingPackages *existing,
                        const json_t *pins, GError **error);

/*
 * Once the pins are linked. Removes what is left of pip's packages that they replace, and fails if
 * one had to stay. Then shows the hidden Python's packages and commands to the prefix's. `first`
 * says whether the prefix should now move to the front of PATH.
 */
bool conda_reconcile(const CondaSession *session, const ExistingPackages *existing,
                     const json_t *pins, bool *first, GError **error);
