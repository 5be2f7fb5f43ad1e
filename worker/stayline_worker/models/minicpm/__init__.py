"""MiniCPM-o, a speech model that listens while it speaks, behind a vllm-omni sidecar."""
