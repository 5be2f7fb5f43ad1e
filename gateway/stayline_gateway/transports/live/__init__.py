"""The routes of OpenAI's Live API, as a layer over the other transports."""
