"""What goes out: responses, their messages, and how much of them was heard."""
