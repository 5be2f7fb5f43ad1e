"""MiniCPM-o 4.5 in native duplex, through a vllm-omni sidecar."""
