# Triages a pull request's own CI jobs when one of its workflows ends. See docs/own-ci.md.
name: triage

on:
  workflow_call:
    inputs:
      matrix:
        description: The file on the default branch that holds `known`, if there is one.
        type: string
        default: matrix.yaml

defaults:
  run:
    shell: bash

jobs:
  triage:
    name: triage
    runs-on: ubuntu-latest
    timeout-minutes: 30
    permissions:
      actions: read # the jobs and their logs
      contents: read # trunk's commits
      pull-requests: write # the comment
    steps:
      - uses: $/.github/actions/setup
      # One file of the default branch. Nothing of the pull request is checked out, unpacked or run.
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          sparse-checkout: ${{ inputs.matrix }}
          sparse-checkout-cone-mode: false
          persist-credentials: false
      - name: Triage the jobs, and keep the comment
        id: triage
        run: pinbump github triage --matrix="$MATRIX" --out "$RUNNER_TEMP/report"
        env:
          MATRIX: ${{ inputs.matrix }}
          GITHUB_TOKEN: ${{ github.token }}
      - uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        if: steps.triage.outputs.verdict
        with:
          name: pinbump-triage-report
          path: ${{ runner.temp }}/report
          overwrite: true # an earlier attempt's
