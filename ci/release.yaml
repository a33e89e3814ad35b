# What must pass before plangate itself is released. ci/release runs it.
version: 1
models:
- ../fixtures/demo
- ../fixtures/experiments/v1/output
- ../fixtures/graphs/v1
targets:
- cpu
- {target: xdna-model, thresholds: {budget: 0.1}}
- target: hexagon
  gates: [plan, forward, launches]
  thresholds: {budget: 0.02}
