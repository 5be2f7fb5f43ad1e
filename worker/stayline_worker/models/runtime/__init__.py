"""What models of every stage need: their files, a thread to run on, and a server to ask."""
