"""WebRTC. `routes` and `addresses` import nothing of the `webrtc` extra; the other modules do."""
