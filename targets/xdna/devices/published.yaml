format: plangate.device
version: 1
target: xdna
name: XDNA2, as an earlier engine measured it
figures:
  columns: {value: 8, source: "amdnpu.rst in the xdna-driver"}
  l1_bytes: {value: 65536, source: "for each core; amdnpu.rst"}
  l2_bytes: {value: 524288, source: "for each column; amdnpu.rst"}
  submission_seconds: {value: 3.65e-3, source: "that engine's published fit on ZR1-1.5B, one launch to a submission"}
  switch_seconds: {value: 0, source: "within the fit"}
  launch_seconds: {value: 0, source: "within the fit"}
  row_seconds: {value: 0.285e-3, source: "the same fit, for each row of a kernel"}
  bytes_per_second: {value: 1e18, source: "no limit; within the fit"}
  products_per_second: {value: 1e18, source: "no limit; within the fit"}
