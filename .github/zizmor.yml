rules:
  self-repository:
    # With `./`, actionlint checks these calls against the called workflow's inputs.
    ignore: [nightly.yml, pull-request.yml, weekly.yml]
