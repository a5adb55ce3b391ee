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
  pytorch: http://127.0.0.1:44917/whl
  pypi: http://127.0.0.1:44917/simple
python: '3.11'
rerun_budget:
  attempts: 4
known:
  test: test_known
  link: https://tracker.example/1
  expires: '2999-01-01'
