#!/bin/sh
# Usage: activate.sh ENV SCRIPT..., where ENV is the path of the program env.
# Prints the variables before and after sourcing the scripts, each list ending with an empty entry.
# shellcheck disable=SC1090
cukiln_env=$1
shift
"$cukiln_env" -0 && printf '\0' || exit
cukiln_source() {
    cukiln_script=$1
    shift
    . "$cukiln_script"
}
for cukiln_next do
    cukiln_source "$cukiln_next" >&2
done
"$cukiln_env" -0 && printf '\0'
