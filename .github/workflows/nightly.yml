name: nightly

on:
  schedule: [{cron: "23 13 * * *"}]
  workflow_dispatch:

permissions: {}
concurrency: {group: "nightly-${{ github.ref }}"}

jobs:
  pinbump:
    uses: ./.github/workflows/matrix.yml
    permissions: {contents: read, actions: read, issues: write}
    with: {name: nightly, profile: nightly, issue: true}
