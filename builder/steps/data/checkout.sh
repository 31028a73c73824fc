#!/bin/sh
# Checks out one revision with its submodules, and prints the commit.
# Arguments: FOLDER URL REF PUBLIC_URL. With an empty PUBLIC_URL, no trace of Git stays.
set -eu
unset GIT_DIR GIT_WORK_TREE GIT_INDEX_FILE
cd "$1"
git -c init.defaultBranch=main init -q --template=
git remote add origin -- "$2"
# A server of plain files cannot cut the history short.
git fetch -q --depth 1 origin -- "$3" 2>/dev/null || git fetch -q origin -- "$3"
git -c core.autocrlf=false checkout -q FETCH_HEAD
git -c protocol.file.allow=never submodule -q update --init --recursive --depth 1
git rev-parse HEAD

if [ -n "$4" ]; then
    git remote set-url origin -- "$4"
    # These repeat the address, with any credentials in it, or say who fetched and when.
    rm -rf .git/FETCH_HEAD .git/logs
    find .git -name config -type f -exec sed -i 's|://[^/@]*@|://|' {} +
else
    find . -name .git -prune -exec rm -rf {} +
fi
