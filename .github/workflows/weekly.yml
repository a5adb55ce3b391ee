name: weekly

on:
  schedule: [{cron: "41 14 * * 1"}]
  workflow_dispatch:

permissions: {}
concurrency: {group: weekly}

jobs:
  pinbump:
    uses: ./.github/workflows/bump.yml
    permissions: {contents: write, pull-requests: write}
    with: {channel: nightly, profile: nightly}
