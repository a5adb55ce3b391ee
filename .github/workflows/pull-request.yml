name: pull request

on:
  pull_request:
    paths: [matrix.yaml]

permissions: {}
concurrency: {group: "pinbump-${{ github.ref }}", cancel-in-progress: true}

jobs:
  pinbump:
    uses: ./.github/workflows/matrix.yml
    permissions: {contents: read, actions: read, pull-requests: write}
    with: {name: pull-request, profile: release, base: "origin/${{ github.base_ref }}", comment: true}
