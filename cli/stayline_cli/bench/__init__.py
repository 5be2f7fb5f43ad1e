"""`stayline bench latency` and `bench load`. They speak plain OpenAI Realtime, so any server can be measured."""
