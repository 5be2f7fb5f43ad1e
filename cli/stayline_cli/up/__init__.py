"""`stayline up`: a whole server on one machine."""
