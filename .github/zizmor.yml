rules:
  self-repository:
    # With `./`, actionlint checks these calls against the called workflow's inputs.
    ignore: [nightly.yml, pull-request.yml, weekly.yml]
  unpinned-images:
    # The image is the caller's own choice, and so is pinning it.
    ignore: [bump.yml, matrix.yml]
