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
indexes:
  pytorch: http://127.0.0.1:45845/whl
  pypi: http://127.0.0.1:45845/simple
python: '3.11'
companions: torchvision
accelerators:
- cpu
- cu130
known:
  test: test_known
  link: https://tracker.example/1
  expires: '2999-01-01'
