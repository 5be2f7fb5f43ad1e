"""Any duplex model behind a vllm-omni server, the sidecar. Begin at `engine`."""
