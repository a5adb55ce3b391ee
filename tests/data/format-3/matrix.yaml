baseline:
  channel: release
  torch: 2.11.0
candidates:
- channel: release
  torch: 2.12.0
suites:
  unit:
    pytest: .
  smoke:
    command:
    - python
    - -c
    - import torch
checks:
- api
- abi
indexes:
  pytorch: http://127.0.0.1:40627/whl
  pypi: http://127.0.0.1:40627/simple
python: '3.11'
rerun_budget:
  attempts: 4
known:
  test: test_known
  reason: accepted
share:
- data/
compare: true
