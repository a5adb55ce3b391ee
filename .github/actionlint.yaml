paths:
  .github/workflows/*.yml:
    ignore:
      # `uses: $/...` names an action in the workflow's own repository. actionlint 1.7.12 predates it.
      - 'specifying action "\$/\.github/actions/setup" in invalid format'
