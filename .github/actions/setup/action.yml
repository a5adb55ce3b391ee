name: Set up pinbump
description: Put pinbump and nox on the PATH, from the commit that this action is called at.
inputs:
  python-version:
    description: The Python that runs pinbump, and the cells of a matrix that names none.
    default: "3.12"
outputs:
  noxfile:
    description: A noxfile with a session for each cell of a plan.
    value: ${{ github.action_path }}/../../../ci/pinbump/cli/github_noxfile.py
runs:
  using: composite
  steps:
    - uses: astral-sh/setup-uv@20cfd1bf945f4377ade1205e4dbc17946fc9a30d # v10.0.1
      with:
        version: ">=0.13,<0.14"
        enable-cache: false
        ignore-empty-workdir: true
        add-problem-matchers: false # they would turn test output into annotations
        tool-dir: ${{ runner.temp }}/pinbump-tool
        tool-bin-dir: ${{ runner.temp }}/pinbump-bin
    # uv's own builds of Python have the headers that AOTInductor needs.
    - run: uv tool install --managed-python --python "$PYTHON" --with-executables-from nox "$SOURCE"
      shell: bash
      env:
        PYTHON: ${{ inputs.python-version }}
        SOURCE: ${{ github.action_path }}/../../..
