"""Who may come in, and how much they may ask: keys, client secrets, origins, rates and quotas."""
