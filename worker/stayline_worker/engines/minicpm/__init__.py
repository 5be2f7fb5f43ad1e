"""What only MiniCPM-o 4.5 has among the sidecar's models: cloned voices, a sliding window, and its tokenizer."""
