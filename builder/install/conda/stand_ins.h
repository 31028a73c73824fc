/*
 * Tells conda's solver about the neighbours, so that it neither brings them again nor breaks them.
 *
 * A name alone does not say that a conda package is a neighbour: conda's graphviz is not PyPI's. So
 * a solution is made first, and each package of Python code in it that is a neighbour gets a
 * stand-in: a record that poses as installed. Then the step is solved again.
 */
#pragma once

#include "builder/install/conda/neighbours.h"

typedef struct {
    const CondaNeighbours *neighbours;
    json_t *records;   /* the stand-ins */
    json_t *contested; /* conda's name -> the neighbour's, for all that the solver must mind */
    bool loose;        /* a stand-in may give way to a version that suits everyone */
    bool any_python;
} CondaStandIns;

CondaStandIns conda_stand_ins_new(const CondaNeighbours *neighbours);
void conda_stand_ins_clear(CondaStandIns *stand_ins);

/* Learns from a solution. Returns whether the step must be solved again. */
bool conda_stand_ins_learn(CondaStandIns *stand_ins, const json_t *before, const json_t *after);
/* After no solution was found. Returns whether there is less to try with. */
bool conda_stand_ins_relax(CondaStandIns *stand_ins);
/* Adds to the solver's complaint what it was held to. */
void conda_stand_ins_explain(const CondaStandIns *stand_ins, GError **error);

void conda_stand_ins_add_constraints(const CondaStandIns *stand_ins, const json_t *before,
                                     GStrv *constraints);
/* Takes them out of a solution, and puts back any record of `before` that they stood over. */
void conda_stand_ins_withdraw(const CondaStandIns *stand_ins, const json_t *before, json_t *after);
