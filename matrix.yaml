# Is it safe for a project on ExecuTorch 1.6.0 to move from torch 2.15.0 to 2.16.0?
# Every key is described in docs/matrix.md.
baseline: {channel: pypi, torch: "2.15.0"}
candidates:
  - {channel: pypi, torch: "2.16.0"}
accelerators: [cpu]
install:
  - executorch==1.6.0
  - torchao==0.18.0
  - tosa-tools==2026.11.0
pins: {ignore: [ci, docs, reports, tests]} # their pins are examples

profiles:
  # The same question on the release channel, whose CPU wheels are far smaller than PyPI's.
  release:
    baseline: {channel: release, torch: "2.15.0"}
    candidates:
      - {channel: release, torch: "2.16.0"}

  # The newest complete nightly against the current release.
  nightly:
    baseline: {channel: release, torch: "2.15.0"}
    candidates:
      - {channel: nightly, torch: latest}

  # A real regression: torch 2.12 checks bmm's dtypes, which broke ExecuTorch's INT lowering.
  replay-2.12:
    baseline: {channel: pypi, torch: "2.11.0"}
    candidates:
      - {channel: pypi, torch: "2.12.0"}
    install:
      - executorch==1.2.0
      - torchao==0.17.0
      - tosa-tools==2026.2.1
