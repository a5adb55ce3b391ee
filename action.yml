name: pinbump
description: Find out, in one job, whether it is safe to move this repository's PyTorch pin.
branding: {icon: arrow-up-circle, color: orange}
inputs:
  matrix:
    description: The matrix file.
    default: matrix.yaml
  profile:
    description: A profile of the matrix.
    default: ""
  cell:
    description: A glob. Only the cells that match it run, with their baselines.
    default: ""
  base:
    description: A git ref. The checkout's pin is then the one candidate, against the merge base's.
    default: ""
  quick:
    description: Run on the baseline only what the candidate did not pass.
    default: "false"
  python-version:
    description: The Python that runs pinbump, and the cells of a matrix that names none.
    default: "3.12"
outputs:
  verdict:
    description: pass, regression or inconclusive. The step fails unless it is pass.
    value: ${{ steps.run.outputs.verdict }}
  report:
    description: The folder that holds triage.html, triage.md and triage.json.
    value: ${{ runner.temp }}/pinbump-report
runs:
  using: composite
  steps:
    - uses: $/.github/actions/setup
      with:
        python-version: ${{ inputs.python-version }}
    - id: run
      run: >-
        exec pinbump github run --matrix="$MATRIX" --profile="$PROFILE" --cell="$CELL" --base="$BASE"
        ${QUICK:+--quick} --out "$RUNNER_TEMP/pinbump-report"
      shell: bash
      env:
        MATRIX: ${{ inputs.matrix }}
        PROFILE: ${{ inputs.profile }}
        CELL: ${{ inputs.cell }}
        BASE: ${{ inputs.base }}
        QUICK: ${{ inputs.quick == 'true' || '' }}
