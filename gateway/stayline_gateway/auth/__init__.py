"""Authentication and limits: keys, client secrets, origins, rates and quotas."""
