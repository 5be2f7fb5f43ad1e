"""What the bridge does with the sound and the video of a phone or a peer connection, which come apart from events."""
