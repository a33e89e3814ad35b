# What must pass. The build copies this file to its own folder, from which these paths are taken.
version: 1
models:
- fixture:tiny
targets:
- {target: ./lib@NAME@.so, name: "@NAME@"}
gates: [plan, kernels, forward, invariance, launches]
thresholds: {budget: 1}
