# The matrix as parallel jobs, for any repository to call. See docs/github-actions.md.
name: matrix

on:
  workflow_call:
    inputs:
      name:
        description: Tells this call's jobs, artifacts, history, comment and issue from another's.
        type: string
        default: matrix
      matrix:
        description: The matrix file.
        type: string
        default: matrix.yaml
      profile:
        description: A profile of the matrix.
        type: string
        default: ""
      cell:
        description: A glob. Only the cells that match it run, with their baselines.
        type: string
        default: ""
      base:
        description: A git ref. The checkout's pin is then the one candidate, against the merge base's.
        type: string
        default: ""
      watch:
        description: With `base`, globs of files. Only a change to one of them, the pin or the matrix file is tested.
        type: string
        default: ""
      quick:
        description: Run on the baseline only what the candidate did not pass, in the candidate's own job.
        type: boolean
        default: false
      comment:
        description: "Keep one comment on the pull request. Needs `pull-requests: write`."
        type: boolean
        default: false
      issue:
        description: "Keep one tracking issue. Needs `issues: write`."
        type: boolean
        default: false
      python-version:
        description: The Python that runs pinbump, and the cells of a matrix that names none.
        type: string
        default: "3.12"
      submodules:
        description: Passed to actions/checkout. By default, `recursive` for the cells of a matrix that has `setup`.
        type: string
        default: ""
      timeout-minutes:
        description: For one job of a cell.
        type: number
        default: 180
    secrets:
      env:
        description: NAME=value lines, for the variables that the matrix file uses.
        required: false
      checkout-token:
        description: Reads the repository and its private submodules, in place of the workflow's own token.
        required: false
    outputs:
      verdict:
        description: pass, regression or inconclusive. Empty if `watch` left nothing to test.
        value: ${{ jobs.report.outputs.verdict }}

defaults:
  run:
    shell: bash

jobs:
  plan:
    name: ${{ inputs.name }} plan
    runs-on: ubuntu-latest
    timeout-minutes: 120
    permissions:
      actions: read # the previous report
      contents: read
    outputs:
      jobs: ${{ steps.plan.outputs.jobs }}
      prefix: ${{ steps.plan.outputs.prefix }}
      unrelated: ${{ steps.plan.outputs.unrelated }}
    steps:
      - uses: $/.github/actions/setup
        with:
          python-version: ${{ inputs.python-version }}
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          fetch-depth: ${{ inputs.base && '0' || '1' }}
          submodules: ${{ inputs.submodules }}
          token: ${{ secrets.checkout-token || github.token }}
          persist-credentials: false
      - name: Find the previous report, whose durations balance the shards
        id: previous
        if: ${{ !inputs.base }}
        run: pinbump github previous --name="$NAME"
        env:
          NAME: ${{ inputs.name }}
          GITHUB_TOKEN: ${{ github.token }}
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        if: steps.previous.outputs.run
        continue-on-error: true
        with:
          name: pinbump-${{ inputs.name }}-report
          run-id: ${{ steps.previous.outputs.run }}
          github-token: ${{ github.token }}
          path: ${{ runner.temp }}/previous
      - name: Lock every cell
        id: plan
        run: >-
          pinbump github plan --name="$NAME" --matrix="$MATRIX" --profile="$PROFILE" --cell="$CELL"
          --base="$BASE" --watch="$WATCH" ${QUICK:+--quick} --history "$RUNNER_TEMP/previous"
          --out "$RUNNER_TEMP/plan"
        env:
          NAME: ${{ inputs.name }}
          MATRIX: ${{ inputs.matrix }}
          PROFILE: ${{ inputs.profile }}
          CELL: ${{ inputs.cell }}
          BASE: ${{ inputs.base }}
          WATCH: ${{ inputs.watch }}
          QUICK: ${{ inputs.quick || '' }}
          PINBUMP_ENV: ${{ secrets.env }}
      - uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        if: steps.plan.outputs.prefix
        with:
          name: ${{ steps.plan.outputs.prefix }}-plan
          path: ${{ runner.temp }}/plan
          if-no-files-found: error

  cell:
    name: "${{ inputs.name }}: ${{ matrix.title }}" # the report finds the job by this name
    needs: plan
    if: needs.plan.outputs.jobs != '[]' # GitHub takes an empty matrix for an error
    strategy:
      fail-fast: false
      matrix:
        include: ${{ fromJSON(needs.plan.outputs.jobs) }}
    runs-on: ${{ matrix.runner }}
    container: # with no image, there is none
      image: ${{ matrix.container }}
      options: ${{ matrix.container_options }}
    timeout-minutes: ${{ inputs.timeout-minutes }}
    permissions:
      contents: read
    steps:
      - name: Let git read the checkout, which another user owns in a container
        if: matrix.container
        run: git config --global --add safe.directory '*'
      - uses: $/.github/actions/setup
        id: setup
        with:
          python-version: ${{ inputs.python-version }}
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          fetch-depth: ${{ inputs.base && '0' || '1' }}
          submodules: ${{ inputs.submodules || matrix.submodules }}
          lfs: ${{ matrix.lfs }}
          token: ${{ secrets.checkout-token || github.token }}
          persist-credentials: false
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: ${{ needs.plan.outputs.prefix }}-plan
          path: ${{ runner.temp }}/plan
      - uses: actions/cache/restore@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
        id: restore
        with:
          key: ${{ matrix.cache_key }}
          path: ${{ runner.temp }}/uv
      - name: Run the cell
        id: run
        # A cancel or a timeout signals only the step's own process. With exec, that is pinbump's.
        run: >-
          exec nox -f "$NOXFILE" -s "cell($JOB)" --
          --from "$RUNNER_TEMP/plan" --out "$RUNNER_TEMP/out" --cache-bytes "$CACHE_BYTES"
        env:
          NOXFILE: ${{ steps.setup.outputs.noxfile }}
          JOB: ${{ matrix.id }}
          # A pull request's cache would serve no other run, so it saves none.
          CACHE_BYTES: ${{ !inputs.base && steps.restore.outputs.cache-hit != 'true' && matrix.cache_bytes || 0 }}
          UV_CACHE_DIR: ${{ runner.temp }}/uv
          PINBUMP_ENV: ${{ secrets.env }}
      - uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        if: always()
        with:
          name: ${{ needs.plan.outputs.prefix }}-attempt${{ github.run_attempt }}-${{ matrix.id }}
          path: ${{ runner.temp }}/out/cells
          if-no-files-found: error
      - uses: actions/cache/save@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
        if: steps.run.outputs.cache == 'save'
        with:
          key: ${{ matrix.cache_key }}
          path: ${{ runner.temp }}/uv

  # This is the required check. It runs even with nothing to do, as a skipped job's name is not filled in.
  report:
    name: ${{ inputs.name }} report
    needs: [plan, cell]
    if: always()
    runs-on: ubuntu-latest
    timeout-minutes: 30
    permissions:
      actions: read # the jobs' states, and the previous night's artifact
      contents: read # with `base`, to see which tests the change deleted
    outputs:
      verdict: ${{ steps.report.outputs.verdict }}
    steps:
      - uses: $/.github/actions/setup
        if: ${{ !needs.plan.outputs.unrelated }}
        with:
          python-version: ${{ inputs.python-version }}
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        if: inputs.base && !needs.plan.outputs.unrelated
        with:
          path: checkout
          fetch-depth: 0
          submodules: ${{ inputs.submodules }}
          token: ${{ secrets.checkout-token || github.token }}
          persist-credentials: false
      # What cannot be downloaded is reported as missing.
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        if: needs.plan.outputs.prefix
        continue-on-error: true
        with:
          name: ${{ needs.plan.outputs.prefix }}-plan
          path: plan
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        if: needs.plan.outputs.prefix
        continue-on-error: true
        with:
          # The plan matches too. With only one match, the action would leave out the artifact's folder.
          pattern: ${{ needs.plan.outputs.prefix }}-*
          path: downloads
          skip-decompress: true # pinbump unpacks them, so that a damaged one costs only its own cell
      - name: Find the previous report
        id: previous
        if: ${{ !inputs.base }}
        run: pinbump github previous --name="$NAME"
        env:
          NAME: ${{ inputs.name }}
          GITHUB_TOKEN: ${{ github.token }}
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        if: steps.previous.outputs.run
        continue-on-error: true
        with:
          name: pinbump-${{ inputs.name }}-report
          run-id: ${{ steps.previous.outputs.run }}
          github-token: ${{ github.token }}
          path: previous
      - name: Give the verdict
        id: report
        if: ${{ !needs.plan.outputs.unrelated }}
        run: >-
          pinbump github report --name="$NAME" --prefix="$PREFIX" --profile="$PROFILE" --plan plan
          --downloads downloads --history previous --checkout checkout --out "pinbump-$NAME-report"
        env:
          NAME: ${{ inputs.name }}
          PREFIX: ${{ needs.plan.outputs.prefix }}
          PROFILE: ${{ inputs.profile }}
          GITHUB_TOKEN: ${{ github.token }}
          PINBUMP_ENV: ${{ inputs.base && secrets.env || '' }}
      - uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        if: always() && steps.report.outputs.verdict
        with:
          name: pinbump-${{ inputs.name }}-report
          path: pinbump-${{ inputs.name }}-report
          overwrite: true # an earlier attempt's

  # This job has what the caller grants, and is the only one that can write. It names no permissions,
  # as GitHub refuses to start a called workflow that asks for one which the caller does not give.
  publish:
    name: ${{ inputs.name }} publish
    needs: report
    if: ${{ !cancelled() && needs.report.outputs.verdict && (inputs.comment || inputs.issue) }}
    runs-on: ubuntu-latest
    timeout-minutes: 30
    continue-on-error: true
    steps:
      - uses: $/.github/actions/setup
        with:
          python-version: ${{ inputs.python-version }}
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: pinbump-${{ inputs.name }}-report
          path: report
      - name: Comment on the pull request
        if: inputs.comment
        run: pinbump github comment --name="$NAME" --report report
        env:
          NAME: ${{ inputs.name }}
          GITHUB_TOKEN: ${{ github.token }}
      - name: Keep the tracking issue
        if: inputs.issue
        run: pinbump github issue --name="$NAME" --report report
        env:
          NAME: ${{ inputs.name }}
          GITHUB_TOKEN: ${{ github.token }}
