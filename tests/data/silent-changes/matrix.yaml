baseline: {channel: pypi, torch: "2.11.0"}
candidates: [{channel: pypi, torch: "2.16.0"}]
checks: []
suites: {unit: {pytest: test_model.py, workers: 0}}
