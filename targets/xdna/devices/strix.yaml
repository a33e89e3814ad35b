# Copy this, put in your own board's figures, and give it with --device. `gate --only cost` on the
# board fits submission_seconds (fixed) and row_seconds (per row).
format: plangate.device
version: 1
target: xdna
name: Strix (XDNA2), from data sheets
figures:
  columns: {value: 8, source: "amdnpu.rst in the xdna-driver"}
  l1_bytes: {value: 65536, source: "for each core; amdnpu.rst"}
  l2_bytes: {value: 524288, source: "for each column; amdnpu.rst"}
  submission_seconds: {value: 120e-6, source: "an empty launch took 110 to 127 us; XRT pull requests 8075 and 8319"}
  switch_seconds: {value: 4.9e-3, source: "between designs; arXiv 2512.13282"}
  launch_seconds: {value: 0, source: "for each run in a list; unknown, so assumed free"}
  row_seconds: {value: 0, source: "none, beyond the two rates below"}
  bytes_per_second: {value: 50e9, source: "Krackan with DDR5-5600; arXiv 2512.13282"}
  products_per_second: {value: 12.5e12, source: "25 TOPS in int8 with int32 outputs; arXiv 2512.13282"}
