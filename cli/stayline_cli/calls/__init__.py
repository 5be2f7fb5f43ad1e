"""`stayline calls`: a tenant's calls and their records, through a gateway's API."""
