"""`stayline talk`: a conversation from a sound file or the microphone."""
