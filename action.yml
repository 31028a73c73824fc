name: Build with cukiln
description: Builds, checks and pushes an image, with the inputs of docker/build-push-action.

inputs:
  context:
    description: The folder or Git address to build; the checkout by default
  file:
    description: The recipe or Dockerfile
  target:
    description: The stage to build
  tags:
    description: Names for the image
  labels:
    description: NAME=VALUE, one on each line
  annotations:
    description: NAME=VALUE, one on each line
  platforms:
    description: Such as linux/amd64,linux/arm64
  build-args:
    description: NAME=VALUE, one on each line
  build-contexts:
    description: NAME=PLACE, one on each line
  push:
    description: Push the image, if true
  load:
    description: Load the image into Docker, if true
  pull:
    description: Take bases from their registries, if true
  no-cache:
    description: Run every step again, if true
  no-cache-filters:
    description: Stages to run again
  cache-from:
    description: Caches to read, one on each line
  cache-to:
    description: Caches to write, one on each line
  outputs:
    description: As for --output, one on each line
  provenance:
    description: Attach provenance and the verdict, if true
  sbom:
    description: Attach an SBOM, if true
  attests:
    description: As for --attest, one on each line
  secrets:
    description: ID=VALUE, one on each line; put one that has several lines in double quotes
  secret-envs:
    description: ID=VARIABLE, one on each line
  secret-files:
    description: ID=FILE, one on each line
  ssh:
    description: As for --ssh, one on each line
  network:
    description: host or none
  add-hosts:
    description: NAME:ADDRESS, one on each line
  shm-size:
    description: Such as 2g
  ulimit:
    description: NAME=SOFT[:HARD], one on each line
  allow:
    description: Accepted, and not needed
  builder:
    description: Accepted, and not needed
  github-token:
    description: Logs in to a Git address that is the context
  driver:
    description: The oldest driver that must run the image
  gpus:
    description: The GPUs that must run it
  nodes:
    description: GPU@DRIVER, one on each line, in place of those two
  args:
    description: More flags for cukiln build

outputs:
  digest:
    description: The digest of the image or index
    value: ${{ steps.build.outputs.digest }}
  imageid:
    description: The digest of the image's config, or of the index
    value: ${{ steps.build.outputs.imageid }}
  metadata:
    description: What --metadata-file writes
    value: ${{ steps.build.outputs.metadata }}

runs:
  using: composite
  steps:
    - name: Compile cukiln, unless it is on PATH
      shell: bash
      run: |
        command -v cukiln >/dev/null && exit
        cd "$GITHUB_ACTION_PATH"
        scripts/install-needs build action
        make -s -j"$(nproc)" build/cukiln
        echo "$PWD/build" >> "$GITHUB_PATH"
    - name: Build
      id: build
      shell: bash
      env:
        CUKILN_INPUTS: ${{ toJSON(inputs) }}
      run: python3 "$GITHUB_ACTION_PATH/packaging/action.py"
