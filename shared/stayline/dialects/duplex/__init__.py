"""The duplex protocol of vllm-omni: its flat dialect, and its projection onto the names of Realtime."""
