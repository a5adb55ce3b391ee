version: 2
updates:
  - package-ecosystem: github-actions
    directories: [/, /.github/actions/setup]
    schedule: {interval: monthly}
    cooldown: {default-days: 7}
