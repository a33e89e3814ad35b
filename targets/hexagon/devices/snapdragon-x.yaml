# Copy this, put in your own board's figures, and give it with --device.
format: plangate.device
version: 1
target: hexagon
name: Snapdragon X (Hexagon v73)
figures:
  threads:
    value: 4
    source: its four HVX units, as virtio-accel's tracker reports them
  packets_per_second:
    value: 0.7e9
    source: assumed, for one thread; a 1.4 GHz clock, and a packet every second cycle
  bytes_per_second:
    value: 59e9
    source: DMA on a Snapdragon 8 Gen 3, at second hand from T-MAN (arXiv 2511.11248)
  submission_seconds:
    value: 100e-6
    source: third-party profiles of one FastRPC round trip
  launch_seconds:
    value: 1.8e-6
    source: third-party profiles of llama.cpp, for each op in a batch of 535
  host_products_per_second:
    value: 40e9
    source: assumed; float32 on two Arm cores
