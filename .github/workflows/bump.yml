# Validates the newest torch and opens a pull request if it passed. See docs/github-actions.md.
name: bump

on:
  workflow_call:
    inputs:
      name:
        description: The pull request's branch is pinbump/<name>.
        type: string
        default: bump
      channel:
        description: release, test, nightly or pypi.
        type: string
        default: nightly
      matrix:
        description: The matrix file.
        type: string
        default: matrix.yaml
      profile:
        description: A profile of the matrix. One runner must be able to run all of its cells.
        type: string
        default: ""
      runs-on:
        description: That runner's label.
        type: string
        default: ubuntu-latest
      container:
        description: An image to validate in, on that runner.
        type: string
        default: ""
      python-version:
        description: The Python that runs pinbump, and the cells of a matrix that names none.
        type: string
        default: "3.12"
      submodules:
        description: Passed to actions/checkout. By default, `recursive` for the cells of a matrix that has `setup`.
        type: string
        default: ""
    secrets:
      env:
        description: NAME=value lines, for the variables that the matrix file uses.
        required: false
      checkout-token:
        description: Reads the repository and its private submodules, in place of the workflow's own token.
        required: false
      token:
        description: Pushes the branch and opens the pull request, in place of the workflow's own token.
        required: false

permissions: {}

defaults:
  run:
    shell: bash

jobs:
  validate:
    name: ${{ inputs.name }} validate
    runs-on: ${{ inputs.runs-on }}
    container: ${{ inputs.container }}
    permissions:
      contents: read
    outputs:
      changed: ${{ steps.bump.outputs.changed }}
    steps:
      - name: Let git read the checkout, which another user owns in a container
        if: inputs.container
        run: git config --global --add safe.directory '*'
      - uses: $/.github/actions/setup
        with:
          python-version: ${{ inputs.python-version }}
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          submodules: ${{ inputs.submodules }}
          token: ${{ secrets.checkout-token || github.token }}
          persist-credentials: false
      - name: See whether the matrix needs submodules, and the project Git LFS
        id: needs
        run: pinbump github submodules --matrix="$MATRIX" --profile="$PROFILE"
        env:
          MATRIX: ${{ inputs.matrix }}
          PROFILE: ${{ inputs.profile }}
          PINBUMP_ENV: ${{ secrets.env }}
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        if: steps.needs.outputs.submodules || steps.needs.outputs.lfs
        with:
          submodules: ${{ inputs.submodules || steps.needs.outputs.submodules }}
          lfs: ${{ steps.needs.outputs.lfs == 'true' }}
          token: ${{ secrets.checkout-token || github.token }}
          persist-credentials: false
      - name: Validate the bump and write it
        id: bump
        run: exec pinbump github bump --channel="$CHANNEL" --matrix="$MATRIX" --profile="$PROFILE" --out "$RUNNER_TEMP/bump"
        env:
          CHANNEL: ${{ inputs.channel }}
          MATRIX: ${{ inputs.matrix }}
          PROFILE: ${{ inputs.profile }}
          PINBUMP_ENV: ${{ secrets.env }}
      - uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        if: always()
        with:
          name: pinbump-${{ inputs.name }}-evidence
          path: ${{ runner.temp }}/bump
          if-no-files-found: ignore
          overwrite: true # an earlier attempt's

  propose:
    name: ${{ inputs.name }} propose
    needs: validate
    if: needs.validate.outputs.changed == 'true'
    runs-on: ubuntu-latest
    timeout-minutes: 30
    permissions:
      contents: write # the branch
      pull-requests: write # its pull request
    steps:
      - uses: $/.github/actions/setup
        with:
          python-version: ${{ inputs.python-version }}
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          token: ${{ secrets.token || github.token }}
          persist-credentials: true # to push; none of the project's code runs in this job
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: pinbump-${{ inputs.name }}-evidence
          path: ${{ runner.temp }}/bump
      - name: Open or update the pull request
        run: pinbump github propose --name="$NAME" --bump "$RUNNER_TEMP/bump"
        env:
          NAME: ${{ inputs.name }}
          GITHUB_TOKEN: ${{ secrets.token || github.token }}
