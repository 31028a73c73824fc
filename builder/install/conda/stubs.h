/*
 * Tells conda's solver about existing packages, so that it neither repeats nor breaks them.
 *
 * A name alone does not identify one: conda's graphviz is not PyPI's. So a solution is made first,
 * and each package of Python code in it that exists already gets a stub: a record that counts as
 * installed. Then the step is solved again.
 */
#pragma once

#include "builder/install/conda/existing.h"

typedef struct {
    const ExistingPackages *existing;
    json_t *records;     /* the stubs */
    json_t *constrained; /* conda's name -> that on an index, for all that the solver must mind */
    bool loose;          /* a stub may give way to a version that suits everyone */
    bool any_python;
} CondaStubs;

CondaStubs conda_stubs_new(const ExistingPackages *existing);
void conda_stubs_clear(CondaStubs *stubs);

/* Learns from a solution. Returns whether the step must be solved again. */
bool conda_stubs_learn(CondaStubs *stubs, const json_t *before, const json_t *after);
/* After no solution was found. Returns whether there is less to try with. */
bool conda_stubs_relax(CondaStubs *stubs);
/* Adds to the solver's complaint what it was held to. */
void conda_stubs_explain(const CondaStubs *stubs, GError **error);

void conda_stubs_add_constraints(const CondaStubs *stubs, const json_t *before, GStrv *constraints);
/* Takes them out of a solution, and puts back any record of `before` that they stood over. */
void conda_stubs_withdraw(const CondaStubs *stubs, const json_t *before, json_t *after);
