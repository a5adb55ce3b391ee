name: pull request

on: [pull_request, merge_group]

permissions: {}
concurrency: {group: "pinbump-${{ github.ref }}", cancel-in-progress: true}

jobs:
  pinbump:
    uses: ./.github/workflows/matrix.yml
    permissions: {contents: read, actions: read, pull-requests: write}
    with:
      name: pull-request
      profile: release
      base: ${{ github.event.merge_group.base_sha || format('origin/{0}', github.base_ref) }}
      watch: .github/workflows/matrix.yml
      quick: true
      comment: true
