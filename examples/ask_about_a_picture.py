"""Asks about a picture over the Realtime API: `python examples/ask_about_a_picture.py photo.jpg "What is this?"`."""

import base64
import os
import sys
from pathlib import Path

from openai import OpenAI

client = OpenAI(api_key="any", websocket_base_url=os.environ.get("STAYLINE_URL", "ws://127.0.0.1:8000") + "/v1")
image_url = "data:image/jpeg;base64," + base64.b64encode(Path(sys.argv[1]).read_bytes()).decode()
content = [{"type": "input_image", "image_url": image_url}, {"type": "input_text", "text": sys.argv[2]}]

with client.realtime.connect(model="gpt-realtime") as connection:
    connection.conversation.item.create(item={"type": "message", "role": "user", "content": content})
    connection.response.create()
    for event in connection:
        if event.type == "error":
            sys.exit(event.error.message)
        if event.type == "response.output_audio_transcript.done":
            print(event.transcript)
        if event.type == "response.done":
            break
